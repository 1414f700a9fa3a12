"""Layouts that strides and blocks cannot describe."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable

from attrs import field, frozen

from pdlib.cpu.kernel import Kernel, Places, choose
from pdlib.cpu.runtime.program import Program, Ref, aligned
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


@frozen
class Workspace:
    """What a forward pass leaves for its backward pass. It fits only kernels of the same `origin`."""

    nbytes: int
    origin: Hashable = field(repr=False)
    name = "workspace"


def workspace_md(request: Request, kernel_name: str, mds: dict[str, MemoryDesc], nbytes: int) -> MemoryDesc:
    """The descriptor of the workspace that a forward kernel writes."""
    layout = Workspace(nbytes, (request.op, kernel_name, tuple(mds.items())))
    return MemoryDesc.from_layout((nbytes,), "u8", opaque=layout)


class Transformed(ABC):
    """Weights in a form that cannot be read back. The buffer holds that form and then the plain values."""

    __slots__ = ()

    @property
    @abstractmethod
    def name(self) -> str:
        """What tables show as the format."""

    @property
    @abstractmethod
    def plain(self) -> MemoryDesc:
        """The layout of the plain values."""

    @property
    @abstractmethod
    def form_nbytes(self) -> int:
        """The size of the transformed part."""

    @abstractmethod
    def emit_transform(self, program: Program, plain: Ref, form: Ref) -> None:
        """Append the calls that derive the transformed part."""

    @property
    def nbytes(self) -> int:
        """The size of both parts."""
        return aligned(self.form_nbytes) + self.plain.nbytes

    @property
    def md(self) -> MemoryDesc:
        """The descriptor of weights in this layout."""
        return MemoryDesc.from_layout(self.plain.shape, self.plain.data_type, opaque=self)

    def plain_place(self, start: Ref) -> Ref:
        """Where the plain values are, in a buffer that begins at `start`."""
        return start.after(aligned(self.form_nbytes))


def reorder_transformed(request: Request) -> Kernel:
    """The implementation of reorders into and out of transformed weights, by way of their plain values."""
    layouts = {name: md.opaque for name, md in request.mds.items() if isinstance(md.opaque, Transformed)}
    if not layouts:
        raise UnimplementedError("neither side holds transformed weights")
    copy = choose(request.with_mds({name: layout.plain for name, layout in layouts.items()}))

    def emit(program: Program, at: Places) -> None:
        places = {**at, **{name: layout.plain_place(at[name]) for name, layout in layouts.items()}}
        program.add(copy, places)
        if "dst" in layouts:
            layouts["dst"].emit_transform(program, places["dst"], at["dst"])

    return Kernel("pdlib:transform", {**copy.mds, **{name: request.mds[name] for name in layouts}}, emit)
