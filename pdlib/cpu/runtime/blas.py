"""Peace with NumPy's threads.

After a product, OpenBLAS's idle threads spin for about 100 ms and keep oneDNN's off the cores. Restarted with a short
timeout they sleep instead. Their number and NumPy's results stay the same.
"""

import ctypes
import os
import sys
from importlib import import_module

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"


def calm_blas() -> str:
    """Shorten the timeout if that is safe and wanted, and say what was done. Call it once."""
    if os.environ.get("PDLIB_KEEP_BLAS"):
        return "left alone: PDLIB_KEEP_BLAS is set"
    blas = ctypes.CDLL(import_module("numpy._core._multiarray_umath").__file__)  # it links NumPy's BLAS
    if not hasattr(blas, "openblas_read_env") or not hasattr(blas, "blas_thread_shutdown_"):
        return "left alone: NumPy does not use OpenBLAS's threads"
    if _TIMEOUT in os.environ:
        return f"left alone: {_TIMEOUT} is set"
    if len(sys._current_frames()) > 1:  # one of them may be inside OpenBLAS, and would crash if its pool went away
        return f"left alone: other threads were running. Set {_TIMEOUT}=4 before NumPy loads"
    os.environ[_TIMEOUT] = "4"  # 2**4 cycles
    blas.openblas_read_env()
    del os.environ[_TIMEOUT]
    blas.blas_thread_shutdown_()  # the next product starts the threads again
    return "OpenBLAS's idle threads sleep at once"
