"""The owner of every C object."""

from collections.abc import Callable
from typing import Any, NoReturn

from pdlib.cffi_build.library import ffi, library
from pdlib.errors import ArgumentError, LibraryError

_live: set[int] = set()


class Handle:
    """Owns one oneDNN object, such as a "primitive" or a "memory_desc", and keeps what it depends on alive."""

    __slots__ = ("_destroy", "_pins", "pointer")
    _forget = _live.discard  # module globals may be gone when the last handles die

    def __init__(self, type_name: str, pointer: Any, pins: object = None) -> None:
        self.pointer, self._pins = pointer, pins
        self._destroy: Callable[[Any], object] | None = getattr(library().c, f"dnnl_{type_name}_destroy")
        _live.add(id(self))

    @classmethod
    def create(cls, type_name: str, function: str, *arguments: Any, pins: object = None) -> "Handle":
        """Call `dnnl_<type_name>_<function>`, whose first argument receives the new object."""
        name, result = f"dnnl_{type_name}_{function}", ffi.new(f"dnnl_{type_name}_t *")
        check(getattr(library().c, name)(result, *arguments), name)
        return cls(type_name, result[0], pins)

    def for_life(self) -> Any:
        """The pointer of an object that stays until the process ends, and so is not counted as live."""
        self._destroy = None
        _live.discard(id(self))
        return self.pointer

    def __del__(self) -> None:
        if self._destroy:
            self._destroy(self.pointer)
        self._forget(id(self))

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a oneDNN object cannot be copied or pickled: keep its arguments and create it again")


def live_handles() -> int:
    """The number of oneDNN objects that pdlib holds, the engine and its stream aside."""
    return len(_live)


def check(status: int, doing: str) -> None:
    """Raise for a status other than success."""
    c = library().c
    if status == c.dnnl_out_of_memory:
        raise MemoryError(f"oneDNN ran out of memory in {doing}")
    if status:
        raise LibraryError(f"{doing} failed: {ffi.string(c.dnnl_status2str(status)).decode()}")
