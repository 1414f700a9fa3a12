"""What descriptors need from the machine that runs them. `pdlib.cpu` provides it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pdlib.desc.dtypes import Array
    from pdlib.desc.memory_desc import MemoryDesc
    from pdlib.desc.request import Request


class OpaqueLayout(Protocol):
    """A hashable layout that only its implementation understands."""

    @property
    def name(self) -> str:
        """What tables show as the format."""

    @property
    def nbytes(self) -> int:
        """The size of a buffer in this layout."""


class Choice(Protocol):
    """An implementation's answer to a request."""

    name: str
    mds: Mapping[str, MemoryDesc]
    is_slow: bool


class Memory(Protocol):
    """A buffer with its descriptor. See `pdlib.Memory`."""

    @property
    def md(self) -> MemoryDesc:
        """The buffer's layout."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape."""

    def reorder(self, md: MemoryDesc) -> Memory:
        """A copy in another layout or type."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array: ...


class BoundStep(Protocol):
    """A primitive with its arguments."""

    outputs: dict[str, Any]

    def __call__(self) -> None:
        """Run on what the buffers hold now."""


class Primitive(Protocol):
    """A runnable descriptor. See `pdlib.Primitive`."""

    def execute(self, /, **arguments: Any) -> Mapping[str, Memory]:
        """Run once, on arguments in any layout."""

    def bind(self, /, **arguments: Any) -> BoundStep:
        """Check the arguments once and return a step that runs on them."""


class Engine(Protocol):
    """Resolves requests and makes them runnable."""

    def choose(self, request: Request) -> Choice:
        """The preferred answer, or `UnimplementedError` with each implementation's reason."""

    def choices(self, request: Request) -> Iterator[Choice]:
        """Every answer, in the order of the implementation list."""

    def create_primitive(self, request: Request, choice: Any) -> Primitive:
        """A primitive for one of this engine's answers."""

    def pack(self, request: Request, choice: Any, name: str, value: Any) -> Memory:
        """A read-only copy of `value` in the layout chosen for the argument `name`."""

    def expect_known_blocks(self, md: MemoryDesc) -> None:
        """Raise `LayoutError` for a blocked layout that no kernel or reorder could take."""


_default: list[Engine] = []


def set_default_engine(engine: Engine) -> None:
    """Name the engine that descriptors ask."""
    _default[:] = [engine]


def default_engine() -> Engine:
    """The engine that descriptors ask."""
    return _default[0]
