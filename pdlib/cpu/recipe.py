"""A way to write a kernel as a sequence of steps on tensors."""

from __future__ import annotations

from collections.abc import Mapping
from operator import mul
from typing import NamedTuple

from pdlib.cpu.kernel import Kernel, Places, inference_kernel
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import ITEMSIZES
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc, strided_md
from pdlib.desc.op import Op
from pdlib.desc.request import Request
from pdlib.desc.tags import Tag


class Placed(NamedTuple):
    """A tensor in a recipe. Its `home` is an argument's name, the number of a temporary, or a constant's place."""

    md: MemoryDesc
    home: str | int | Ref
    offset: int = 0  # bytes from the start of the home

    def part(self, start: int, shape: Shape, strides: Shape | None = None) -> Placed:
        """The tensor that begins `start` elements further on. Without `strides` it is dense, in C order."""
        md = strided_md(shape, self.md.data_type, strides)
        return Placed(md if strides else md.plain(), self.home, self.offset + start * ITEMSIZES[md.data_type])

    def view(self, *shape: int) -> Placed:
        """The same dense bytes, read as `shape` in C order."""
        return self.part(0, shape)

    def transposed(self, *axes: int) -> Placed:
        """The same bytes with the axes in another order."""
        return self._replace(md=self.md.transposed(axes))

    def spread(self, first: int, ndim: int) -> Placed:
        """With axes of size 1 around its own, which come to begin at `first` among `ndim`."""
        before, after = (1,) * first, (1,) * (ndim - first - self.md.ndim)
        return self.part(0, before + self.md.shape + after, before + self.md.element_strides + after)

    def box(self, starts: Shape, shape: Shape, steps: Shape | None = None) -> Placed:
        """The slice of `shape` that begins at `starts`."""
        strides = self.md.element_strides
        return self.part(sum(map(mul, starts, strides)), shape, tuple(map(mul, steps, strides)) if steps else strides)


def leading_tag(request: Request) -> Tag:
    """The axis order of the largest tensor that is pinned to a plain layout, or else C order."""
    largest = max(request.mds.values(), key=lambda md: (md.size, md.ndim, md.is_plain))
    return (largest if largest.is_plain else largest.plain()).tag


class Recipe:
    """Collects the steps that answer `request`. Data arguments are dense in the order `tag`, and the rest in C order.

    With `takes_strides`, an argument that is pinned to a plain layout stays in it, and `tag` follows the largest one.
    The engine adds reorders for arguments that are pinned otherwise.
    """

    def __init__(self, request: Request, tag: Tag | None = None, takes_strides: bool = False) -> None:
        self.request, self.mds = request, dict(request.mds)
        for name, md in request.mds.items():
            if not (takes_strides and md.is_plain):
                tag = tag or (leading_tag(request) if takes_strides else None)
                self.mds[name] = md.with_format(tag) if tag and self._follows(name, tag) else md.plain()
        if request.hint and "workspace" in request.hint.mds:
            self.mds["workspace"] = request.hint.mds["workspace"]
        self._steps: list[tuple[Kernel, Mapping[str, Placed]]] = []
        self._temporaries: list[int] = []

    def _follows(self, name: str, tag: Tag) -> bool:
        declared = self.request.op.tensor(name)
        return self.mds[name].ndim == len(tag.order) and (declared is None or declared.role == "data")

    def __getitem__(self, name: str) -> Placed:
        return Placed(self.mds[name], name)

    def __contains__(self, name: str) -> bool:
        return name in self.mds

    def argument(self, name: str, md: MemoryDesc) -> Placed:
        """The argument `name`, which the kernel takes in the layout `md`."""
        self.mds[name] = md
        return self[name]

    def temporary(self, md: MemoryDesc) -> Placed:
        """Uninitialised room."""
        self._temporaries.append(md.nbytes)
        return Placed(md, len(self._temporaries) - 1)

    def add(self, kernel: Kernel, /, **values: Placed) -> None:
        """Run `kernel` on values that have its layouts."""
        self._steps.append((kernel, values))

    def run(self, op: Op, /, **values: Placed) -> None:
        """Run the forward pass of `op`."""
        self.add(inference_kernel(op, None, **{name: value.md for name, value in values.items()}), **values)

    def copy(self, src: Placed, dst: Placed) -> Placed:
        """Copy to another layout or type, and return `dst`."""
        self.add(inference_kernel(Reorder(), src=src.md, dst=dst.md), src=src, dst=dst)
        return dst

    def converted(self, value: Placed, md: MemoryDesc) -> Placed:
        """`value` in the layout and type of `md`: a copy only if it has others."""
        return value._replace(md=md) if value.md == md else self.copy(value, self.temporary(md))

    def kernel(self, name: str = "") -> Kernel:
        """The finished kernel, which is slow if a step is."""

        def emit(program: Program, at: Places) -> None:
            homes: dict[object, Ref] = dict(enumerate(map(program.scratch, self._temporaries)))
            homes.update(at.items())
            for step, values in self._steps:
                program.add(step, {key: _place(value, homes) for key, value in values.items()})

        return Kernel(
            name or f"pdlib:{self.request.kind}", self.mds, emit, any(step.is_slow for step, _ in self._steps)
        )


def _place(value: Placed, homes: Mapping[object, Ref]) -> Ref:
    return (value.home if isinstance(value.home, Ref) else homes[value.home]).after(value.offset)
