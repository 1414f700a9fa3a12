"""A way to write a kernel as a sequence of steps on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from pdlib.cpu.kernel import Kernel, Places, choose, constant, inference_kernel
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Op
from pdlib.desc.request import Request, backward_request, forward_request
from pdlib.desc.tags import Tag

_strided = lru_cache(maxsize=1024)(MemoryDesc.from_layout)  # the views of weights recur at every shape


class Placed(NamedTuple):
    """A tensor in a recipe. Its `home` is an argument's name, the number of a temporary, or a constant's place."""

    md: MemoryDesc
    home: str | int | Ref
    offset: int = 0  # bytes from the start of the home

    def part(self, start: int, shape: Shape, strides: Shape | None = None) -> Placed:
        """The tensor that begins `start` elements further on. Without `strides` it is dense, in C order."""
        md = _strided(shape, self.md.data_type, strides)
        return Placed(md if strides else md.plain(), self.home, self.offset + start * md.dtype.itemsize)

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


Value = Placed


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
                follows_tag = tag and md.ndim == len(tag.order) and self._is_data(name)
                self.mds[name] = md.with_format(tag) if tag and follows_tag else md.plain()
        if request.hint and "workspace" in request.hint.mds:
            self.mds["workspace"] = request.hint.mds["workspace"]
        self._steps: list[tuple[Callable[[Program, Places], None], Mapping[str, Placed]]] = []
        self._temporaries: list[int] = []
        self._is_slow = False

    def _is_data(self, name: str) -> bool:
        declared = self.request.op.tensor(name)
        return declared is None or declared.role == "data"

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

    def constant(self, values: Any) -> Placed:
        """Fixed f32 values."""
        array = np.asarray(values, np.float32)
        return Placed(MemoryDesc.from_layout(array.shape, "f32").plain(), constant(array))

    def add(self, kernel: Kernel, /, **values: Placed) -> None:
        """Run `kernel` on values that have its layouts."""
        self._is_slow |= kernel.is_slow
        self._steps.append((lambda program, at: program.add(kernel, at), values))

    def run(self, op: Op, prop_kind: str = "forward_inference", /, **values: Placed) -> None:
        """Run the forward pass of `op`."""
        self.add(choose(forward_request(op, prop_kind, _mds(values))), **values)

    def run_backward(self, op: Op, forward_tensors: Mapping[str, Any], /, **values: Placed) -> None:
        """Run the backward pass of an `op` that needs no workspace."""
        forward = forward_request(op, "forward_training", forward_tensors)
        self.add(choose(backward_request(forward, choose(forward), "backward", _mds(values))), **values)

    def copy(self, src: Placed, dst: Placed) -> Placed:
        """Copy to another layout or type, and return `dst`."""
        self.add(inference_kernel(Reorder(), src=src.md, dst=dst.md), src=src, dst=dst)
        return dst

    def converted(self, value: Placed, md: MemoryDesc) -> Placed:
        """`value` in the layout and type of `md`: a copy only if it has others."""
        return value._replace(md=md) if value.md == md else self.copy(value, self.temporary(md))

    def numpy(self, function: Callable[..., object], /, **values: Placed) -> None:
        """Call `function` with the values as arrays. As in oneDNN, inf and NaN arise without a warning."""

        def call(at: Places) -> None:
            with np.errstate(all="ignore"):
                function(**{name: at[name].view(value.md) for name, value in values.items()})

        self._steps.append((lambda program, at: program.add_python(partial(call, at)), values))

    def kernel(self, name: str = "") -> Kernel:
        """The finished kernel, which is slow if a step is."""

        def emit(program: Program, at: Places) -> None:
            homes: dict[object, Ref] = dict(enumerate(map(program.scratch, self._temporaries)))
            homes.update(at.items())
            for step, values in self._steps:
                step(program, {key: _place(value, homes) for key, value in values.items()})

        return Kernel(name or f"pdlib:{self.request.kind}", self.mds, emit, self._is_slow)


def _place(value: Placed, homes: Mapping[object, Ref]) -> Ref:
    return (value.home if isinstance(value.home, Ref) else homes[value.home]).after(value.offset)


def _mds(values: Mapping[str, Placed]) -> dict[str, MemoryDesc]:
    return {name: value.md for name, value in values.items()}
