"""Finds and loads libdnnl, on first use."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pdlib.cffi_build._dnnl import ffi as _ffi
from pdlib.errors import LibraryError

ffi: Any = _ffi

_FILE_NAME = {"darwin": "libdnnl.3.dylib", "win32": "dnnl.dll"}.get(sys.platform, "libdnnl.so.3")
_INSTALL = (
    "Install one with `pip install onednn-cpu-gomp` (Linux x86-64) or "
    "`conda install -c conda-forge 'onednn=*=omp*'`, or set PDLIB_DNNL to the path of a 3.x library."
)
_OLD_LIBSTDCXX = "it needs a newer libstdc++ than this process has: run the Python of the library's own environment"
_CURES = {
    "libgomp": "install GNU OpenMP: `apt install libgomp1` or `dnf install libgomp`",
    "CXXABI": _OLD_LIBSTDCXX,
    "GLIBCXX": _OLD_LIBSTDCXX,
}


class Library(NamedTuple):
    """A loaded libdnnl. `c` holds its functions and constants."""

    c: Any
    path: str
    version: tuple[int, int, int]
    has_openmp: bool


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
    raise LibraryError("\n".join(["No oneDNN 3.x library could be loaded. Tried:", *failures.values(), _INSTALL]))


def _candidates() -> Iterator[str]:
    if named := os.environ.get("PDLIB_DNNL"):
        yield named
        return
    yield str(Path(sys.prefix, "Library/bin" if sys.platform == "win32" else "lib", _FILE_NAME))
    # Imported late because it takes longer than loading the library; it finds --user and system-wide installs.
    from importlib import metadata

    for wheel in metadata.distributions(name="onednn-cpu-gomp"):
        yield from (str(file.locate()) for file in wheel.files or () if file.name == _FILE_NAME)
    yield _FILE_NAME


def _open(path: str) -> Library:
    # cffi closes the library as Python exits, while handles and OpenMP's workers may still need its code.
    c = ffi.dlopen(path, getattr(os, "RTLD_NODELETE", 0))
    found = c.dnnl_version()
    if found.major != 3:
        raise LibraryError(f"this is oneDNN {found.major}.{found.minor}, whose C API differs: pdlib needs 3.x")
    return Library(c, path, (found.major, found.minor, found.patch), found.cpu_runtime == c.DNNL_RUNTIME_OMP)
