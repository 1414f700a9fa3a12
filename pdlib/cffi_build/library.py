"""Finds and loads libdnnl, on first use."""

import ctypes
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pdlib.cffi_build._dnnl import ffi as _ffi
from pdlib.cffi_build.openmp import OpenMp, function_address, spinning_briefly
from pdlib.errors import LibraryError

ffi: Any = _ffi

_FILE_NAME = {"darwin": "libdnnl.3.dylib", "win32": "dnnl.dll"}.get(sys.platform, "libdnnl.so.3")
_WHEEL = "onednn-cpu-gomp"
_OLDEST = (3, 2)  # 3.0 adds RNN gradients to the old ones, and the list of faults does not cover 3.1
_UNSUPPORTED_RUNTIMES = {0: "no CPU engine", 8: "the threadpool runtime", 512: "the SYCL runtime"}
_INSTALL = (
    f"Install one with `pip install {_WHEEL}==2023.2.0` (Linux x86-64) or "
    "`conda install -c conda-forge 'onednn=3.*=omp*'`, or set PDLIB_DNNL to the path of a library."
)
_OLD_LIBSTDCXX = "it needs a newer libstdc++ than this process has: run the Python of the library's own environment"
_CURES = {
    "libgomp": "install GNU OpenMP: `apt install libgomp1` or `dnf install libgomp`",
    "CXXABI": _OLD_LIBSTDCXX,
    "GLIBCXX": _OLD_LIBSTDCXX,
    "GLIBC_": "it needs a newer glibc than this system has: use conda-forge's oneDNN",
}


class Library(NamedTuple):
    """A loaded libdnnl. `c` holds its functions and constants."""

    c: Any
    path: str
    version: tuple[int, int, int]
    openmp: OpenMp | None

    @property
    def has_openmp(self) -> bool:
        """Whether its threads are OpenMP's."""
        return self.openmp is not None

    def address(self, symbol: str) -> int:
        """A function of the library, or of the OpenMP runtime that it calls; 0 if there is none."""
        if symbol.startswith(("omp_", "GOMP_")):
            return self.openmp.address(symbol) if self.openmp else 0
        return function_address(ctypes.CDLL(self.path), symbol)


@cache
def library() -> Library:
    """The process's oneDNN: the first candidate that loads."""
    failures = {}
    for path in _candidates():
        try:
            return _open(path)
        except (OSError, ffi.error, LibraryError) as error:
            cure = next((f"\n    Cure: {cure}" for symptom, cure in _CURES.items() if symptom in str(error)), "")
            failures[os.path.normpath(path)] = f"  {path}: {error}{cure}"
    raise LibraryError("\n".join(["No supported oneDNN could be loaded. Tried:", *failures.values(), _advice()]))


def _candidates() -> Iterator[str]:
    if named := os.environ.get("PDLIB_DNNL"):
        yield named
        return
    yield str(Path(sys.prefix, "Library/bin" if sys.platform == "win32" else "lib", _FILE_NAME))
    for wheel in _wheels():
        yield from _libraries_of(wheel)
    yield _FILE_NAME


def _wheels() -> Iterable[Any]:
    # Imported late because it takes longer than loading the library; it finds --user and system-wide installs.
    from importlib import metadata

    return metadata.distributions(name=_WHEEL)


def _libraries_of(wheel: Any) -> list[str]:
    """Where the wheel's record says that its library is, or else in the `lib` of a folder given to `--target`."""
    recorded = [file.locate() for file in wheel.files or () if file.name == _FILE_NAME]
    return [str(path) for path in (*recorded, wheel.locate_file(f"lib/{_FILE_NAME}")) if os.path.exists(path)]


def _advice() -> str:
    hollow = next((wheel for wheel in _wheels() if not _libraries_of(wheel)), None)
    if hollow is None or os.environ.get("PDLIB_DNNL"):
        return _INSTALL
    folder = shlex.quote(str(hollow.locate_file("")))
    return (
        f"{_WHEEL} is in {folder} without its library, which `pip install --target` leaves out. Add it with "
        f"`pip install --prefix {folder} --no-deps --ignore-installed {_WHEEL}=={hollow.version}`."
    )


def _open(path: str) -> Library:
    with spinning_briefly() as waiting:
        # cffi closes the library as Python exits, while handles and OpenMP's workers may still need its code.
        c = ffi.dlopen(path, getattr(os, "RTLD_NODELETE", 0))
    found = c.dnnl_version()
    if found.major != 3 or (found.major, found.minor) < _OLDEST:
        raise LibraryError(f"this is oneDNN {found.major}.{found.minor}, and pdlib needs 3.{_OLDEST[1]} or a later 3.x")
    if build := _UNSUPPORTED_RUNTIMES.get(found.cpu_runtime):
        raise LibraryError(f"this oneDNN was built with {build}, and pdlib needs OpenMP, TBB or a sequential build")
    openmp = OpenMp(path, waiting) if found.cpu_runtime == c.DNNL_RUNTIME_OMP else None
    return Library(c, path, (found.major, found.minor, found.patch), openmp)
