"""Compiled kernels on disk, so that later processes need not compile them again.

A file's name is a hash of everything that LLVM was given, so no file can be out of date. It holds a hash of its machine
code and then that code. The store is only ever a shortcut: whatever is wrong with it, the kernel is compiled afresh.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MOST_FILES = 4096  # of about 6 kB each; beyond that, the older half goes
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
_WRITABLE_BY_OTHERS = 0o022


def stored(source: str, make: Callable[[], bytes]) -> bytes:
    """The machine code for `source`, which `make` compiles unless an earlier call has left it."""
    if (folder := _folder()) is None:
        return make()
    file = folder / (sha256(source.encode()).hexdigest() + _SUFFIX)
    with suppress(OSError):
        content = file.read_bytes()
        if content[:_DIGEST_BYTES] == sha256(content[_DIGEST_BYTES:]).digest():  # or it is cut short, or being written
            return content[_DIGEST_BYTES:]
    code = make()
    with suppress(OSError):
        _prune(folder)
        file.write_bytes(sha256(code).digest() + code)
    return code


def _folder() -> Path | None:
    """The store, unless it is turned off, cannot be made, or is a place where another user could plant code."""
    from platformdirs import user_cache_dir  # imported late, like LLVM, since descriptors may never need it

    if (name := os.environ.get("PDLIB_CACHE")) == "":
        return None
    try:
        folder = Path(name or user_cache_dir("pdlib")).expanduser()
        os.makedirs(folder, 0o700, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second is for a user without a home, as in many containers
        return None
    is_private = os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS)
    return folder if is_private else None


def _prune(folder: Path) -> None:
    names = [name for name in os.listdir(folder) if name.endswith(_SUFFIX)]
    if len(names) >= MOST_FILES:
        for file in sorted((folder / name for name in names), key=os.path.getmtime)[: -MOST_FILES // 2]:
            file.unlink(missing_ok=True)
