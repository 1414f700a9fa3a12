"""Ops that look at the same memory in another way, and the one that puts slices together again.

A field marked "sizes" may hold symbolic sizes while the op is in a graph.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from attrs import field, frozen

from pdlib.desc.array_ops.base import Apply, ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Shapes, Tensor


class View(ArrayOp):
    """Costs a plan no step, as long as strides can describe the result."""

    __slots__ = ()
    tensors = {"src": Tensor(), "dst": Tensor()}

    def of(self, array: Array) -> Array:
        """NumPy's view."""
        return array

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def reference(self, **arrays: Array) -> None:
        arrays["dst"][...] = self.of(arrays["src"])


@frozen
class Detach(View):
    """The same values, through which no gradient flows."""

    kind = "detach"


@frozen
class Reshape(View):
    """The same elements under another shape."""

    shape: Shape = field(metadata={"sizes": True})

    kind = "reshape"

    def of(self, array: Array) -> Array:
        return array.reshape(self.shape)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": self.shape}

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {"src": apply(Reshape(tensors["src"].shape), tensors["diff_dst"])}


@frozen
class Transpose(View):
    """The axes in another order."""

    axes: Shape

    kind = "transpose"

    def of(self, array: Array) -> Array:
        return array.transpose(self.axes)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": tuple(shapes["src"][axis] for axis in self.axes)}

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {"src": apply(Transpose(tuple(np.argsort(self.axes).tolist())), tensors["diff_dst"])}


@frozen
class Slice(View):
    """The box of `shape` that begins at `starts` and takes positive `steps`."""

    starts: Shape = field(metadata={"sizes": True})
    shape: Shape = field(metadata={"sizes": True})
    steps: Shape

    kind = "slice"

    def of(self, array: Array) -> Array:
        return array[box(self.starts, self.shape, self.steps)]

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": self.shape}

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {"src": apply(Assemble((self.starts,), (self.steps,)), tensors["diff_dst"], shape=tensors["src"].shape)}


@frozen
class Assemble(ArrayOp):
    """Zeros, to which each source is added at a place of its own: padding, and the gradient of slices.

    Source `i` begins at `starts[i]` and takes `steps[i]` along each axis.
    """

    starts: tuple[Shape, ...] = field(metadata={"sizes": True})
    steps: tuple[Shape, ...]

    kind = "assemble"

    @cached_property
    def sources(self) -> list[str]:
        """The names of the inputs."""
        return [f"src_{position}" for position in range(len(self.starts))]

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return dict.fromkeys((*self.sources, "dst"), Tensor())

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["dst"]}

    def reference(self, **arrays: Array) -> None:
        arrays["dst"][...] = 0
        for name, starts, steps in zip(self.sources, self.starts, self.steps, strict=True):
            arrays["dst"][box(starts, arrays[name].shape, steps)] += arrays[name]

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: apply(Slice(starts, tensors[name].shape, steps), tensors["diff_dst"])
            for name, starts, steps in zip(self.sources, self.starts, self.steps, strict=True)
        }


def box(starts: Shape, shape: Shape, steps: Shape) -> tuple[slice, ...]:
    """The index of `shape` elements from `starts` on."""
    return tuple(
        slice(start, start + size * step, step) for start, size, step in zip(starts, shape, steps, strict=True)
    )
