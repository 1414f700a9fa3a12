"""`python -m benchmarks`."""

import os

# This would hold NumPy to an older CPU's kernels while the others use the newest. OpenBLAS reads it as NumPy loads.
os.environ.pop("OPENBLAS_CORETYPE", None)

from benchmarks.command import main

raise SystemExit(main())
