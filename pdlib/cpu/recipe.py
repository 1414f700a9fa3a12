"""A way to write a kernel as a sequence of steps on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from pdlib.cpu.kernel import Kernel, Places, choose, constant, inference_kernel
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Op
from pdlib.desc.request import Request, backward_request, forward_request
from pdlib.desc.tags import Tag


@frozen(eq=False)
class Value:
    """A tensor in a recipe. Its `home` is an argument's name, the number of a temporary, or a constant's place."""

    md: MemoryDesc
    home: str | int | Ref
    offset: int = 0  # bytes from the start of the home

    def part(self, start: int, shape: Shape, strides: Shape | None = None) -> Value:
        """The tensor that begins `start` elements further on. Without `strides` it is dense, in C order."""
        md = MemoryDesc(shape, self.md.data_type, strides=strides)
        return Value(md if strides else md.plain(), self.home, self.offset + start * md.dtype.itemsize)

    def view(self, *shape: int) -> Value:
        """The same dense bytes, read as `shape` in C order."""
        return evolve(self, md=MemoryDesc(shape, self.md.data_type).plain())

    def transposed(self, *axes: int) -> Value:
        """The same bytes with the axes in another order."""
        return evolve(self, md=self.md.transposed(axes))


def leading_tag(request: Request) -> Tag:
    """The axis order of the largest tensor that is pinned to a plain layout, or else C order."""
    largest = max(request.mds.values(), key=lambda md: (md.size, md.ndim, md.is_plain))
    return (largest if largest.is_plain else largest.plain()).tag


class Recipe:
    """Collects the steps that answer `request`. Data arguments are dense in the order `tag`, and the rest in C order.

    The engine adds reorders for arguments that are pinned otherwise.
    """

    def __init__(self, request: Request, tag: Tag | None = None) -> None:
        self.request = request
        self.mds = {
            name: md.with_format(tag) if tag and md.ndim == len(tag.order) and self._is_data(name) else md.plain()
            for name, md in request.mds.items()
        }
        if request.hint and "workspace" in request.hint.mds:
            self.mds["workspace"] = request.hint.mds["workspace"]
        self._steps: list[tuple[Callable[[Program, Places], None], Mapping[str, Value]]] = []
        self._temporaries: list[int] = []
        self._is_slow = False

    def _is_data(self, name: str) -> bool:
        declared = self.request.op.tensor(name)
        return declared is None or declared.role == "data"

    def __getitem__(self, name: str) -> Value:
        return Value(self.mds[name], name)

    def __contains__(self, name: str) -> bool:
        return name in self.mds

    def argument(self, name: str, md: MemoryDesc) -> Value:
        """The argument `name`, which the kernel takes in the layout `md`."""
        self.mds[name] = md
        return self[name]

    def temporary(self, md: MemoryDesc) -> Value:
        """Uninitialised room."""
        self._temporaries.append(md.nbytes)
        return Value(md, len(self._temporaries) - 1)

    def constant(self, values: Any) -> Value:
        """Fixed f32 values."""
        array = np.asarray(values, np.float32)
        return Value(MemoryDesc(array.shape).plain(), constant(array))

    def add(self, kernel: Kernel, /, **values: Value) -> None:
        """Run `kernel` on values that have its layouts."""
        self._is_slow |= kernel.is_slow
        self._steps.append((lambda program, at: program.add(kernel, at), values))

    def run(self, op: Op, prop_kind: str = "forward_inference", /, **values: Value) -> None:
        """Run the forward pass of `op`."""
        self.add(choose(forward_request(op, prop_kind, _mds(values))), **values)

    def run_backward(self, op: Op, forward_tensors: Mapping[str, Any], /, **values: Value) -> None:
        """Run the backward pass of an `op` that needs no workspace."""
        forward = forward_request(op, "forward_training", forward_tensors)
        self.add(choose(backward_request(forward, choose(forward), "backward", _mds(values))), **values)

    def copy(self, src: Value, dst: Value) -> Value:
        """Copy to another layout or type, and return `dst`."""
        self.add(inference_kernel(Reorder(), src=src.md, dst=dst.md), src=src, dst=dst)
        return dst

    def converted(self, value: Value, md: MemoryDesc) -> Value:
        """`value` in the layout and type of `md`: a copy only if it has others."""
        return evolve(value, md=md) if value.md == md else self.copy(value, self.temporary(md))

    def numpy(self, function: Callable[..., object], /, **values: Value) -> None:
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


def _place(value: Value, homes: Mapping[object, Ref]) -> Ref:
    return (value.home if isinstance(value.home, Ref) else homes[value.home]).after(value.offset)


def _mds(values: Mapping[str, Value]) -> dict[str, MemoryDesc]:
    return {name: value.md for name, value in values.items()}
