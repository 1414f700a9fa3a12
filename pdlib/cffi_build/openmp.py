"""The OpenMP runtime that libdnnl really calls, and how long its idle threads spin."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pdlib.cffi_build.environment import seen_by_c

# Turns of libgomp's loop before an idle thread sleeps. Its own 300,000 keep other work off the cores for milliseconds.
SPIN_COUNT = 2_000

_USERS_SETTINGS = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
_IN_EVERY_RUNTIME = "omp_get_max_threads"
_IS_LINUX = sys.platform == "linux"


def function_address(scope: ctypes.CDLL, symbol: str) -> int:
    """Where the loader finds `symbol` when it starts from `scope`, or 0."""
    function = getattr(scope, symbol, None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


class OpenMp:
    """The runtime behind the libdnnl at `path`, which has just been loaded. `waiting` is for `pdlib.info()`.

    Linux binds a library's calls to whatever was preloaded or loaded globally, ahead of the runtime that it links.
    """

    def __init__(self, path: str, waiting: str) -> None:
        is_global = _IS_LINUX and function_address(ctypes.CDLL(None), _IN_EVERY_RUNTIME)
        self._scope = ctypes.CDLL(None if is_global else path)
        self.file = _file_at(function_address(self._scope, _IN_EVERY_RUNTIME))
        self.is_gnu = not self.address("__kmpc_fork_call")  # LLVM's and Intel's have GNU's entry points and their own
        self.waiting = waiting if self.is_gnu else "left alone: it is not GNU's"

    def address(self, symbol: str) -> int:
        """A function of this runtime, or 0 if it has none such, even where another runtime in the process has."""
        address = function_address(self._scope, symbol)
        return address if address and _file_at(address) == self.file else 0


class _DlInfo(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


def _file_at(address: int) -> str:
    found = _DlInfo()
    if _IS_LINUX and ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(found)):
        return os.fsdecode(found.file)
    return "OpenMP"


@contextmanager
def spinning_briefly() -> Iterator[str]:
    """Give `SPIN_COUNT` to a libgomp that loads inside the block, and say what was done. It reads that only once."""
    if chosen := next((name for name in _USERS_SETTINGS if name in os.environ), None):
        yield f"left alone: {chosen} is set"
    elif _is_loaded():
        yield f"left alone: it was loaded before. Set GOMP_SPINCOUNT={SPIN_COUNT} before Python starts"
    else:
        with seen_by_c("GOMP_SPINCOUNT", SPIN_COUNT):
            yield "idle threads sleep soon"


def _is_loaded() -> bool:
    if not _IS_LINUX:
        return False
    try:
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return bool(function_address(ctypes.CDLL(None), _IN_EVERY_RUNTIME))
    return True
