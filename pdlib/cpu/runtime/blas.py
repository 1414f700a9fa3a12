"""Peace with the threads of NumPy and SciPy.

After a product, OpenBLAS's idle threads spin for about 100 ms and keep oneDNN's off the cores. Restarted with a short
timeout they sleep instead. Their number and NumPy's results stay the same.
"""

import ctypes
import os
import sys
from importlib import import_module

from pdlib.cffi_build.environment import seen_by_c
from pdlib.cffi_build.openmp import function_address
from pdlib.cpu.runtime.idle import while_others_sleep

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"
_LOG_CYCLES = 4
# Extension modules that link each package's BLAS. Wheels carry an OpenBLAS each.
_NUMPY, _SCIPY = "numpy._core._multiarray_umath", "scipy.linalg._fblas"


def calm_blas() -> str:
    """Shorten the timeout if that is safe and wanted, and say what was done. Call it once."""
    for name in ("PDLIB_KEEP_BLAS", _TIMEOUT):
        if os.environ.get(name):
            return f"left alone: {name} is set"
    import_module(_NUMPY)
    if _SCIPY not in sys.modules:
        sys.meta_path.insert(0, _SciPyWatcher())
    return _calm(_NUMPY, _SCIPY)


def _calm(*modules: str) -> str:
    # `PyDLL` keeps the GIL during a call.
    linked = [ctypes.PyDLL(file) for name in modules if (file := getattr(sys.modules.get(name), "__file__", None))]
    pools = {function_address(blas, "blas_thread_shutdown_"): blas for blas in linked}
    libraries = [blas for address, blas in pools.items() if address and hasattr(blas, "openblas_read_env")]
    if not libraries:
        return "left alone: NumPy does not use OpenBLAS's threads"

    def restart() -> None:
        with seen_by_c(_TIMEOUT, _LOG_CYCLES):
            for blas in libraries:
                blas.openblas_read_env()
                blas.blas_thread_shutdown_()  # the next product starts the threads again

    if not while_others_sleep(restart):  # one that is inside OpenBLAS would crash if the pool went away
        return f"left alone: other threads were at work. Set {_TIMEOUT}={_LOG_CYCLES} before NumPy loads"
    return "OpenBLAS's idle threads sleep at once"


class _SciPyWatcher:
    """Finds no module. It waits for the first import after the one that loads SciPy's BLAS, and calms that too."""

    def __init__(self) -> None:
        self._is_waiting = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._is_waiting and name.startswith("scipy.") and _SCIPY in sys.modules:
            self._is_waiting = False  # leaving `sys.meta_path` now would make this import skip the next finder
            if _TIMEOUT not in os.environ:
                _calm(_SCIPY)
