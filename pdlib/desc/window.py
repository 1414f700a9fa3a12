"""Sliding-window geometry, for every kind and rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from pdlib.desc.checks import MAX_DIM, Shape, integer, one_of
from pdlib.desc.dtypes import Array
from pdlib.errors import ShapeError

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


def per_axis(name: str, value: Any, rank: int, low: int = 1) -> Shape:
    """One integer for each spatial axis, from one for all or a sequence."""
    values = value if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank:
        raise ShapeError(f"{name}: expected one integer, or one for each of {rank} spatial axes, got {value!r}")
    return tuple(integer(name, item, low) for item in values)


@frozen
class Window:
    """A kernel's size, steps and padding along each spatial axis. Dilation 1 means none."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape

    @classmethod
    def over(cls, sizes: Shape, kernel: PerAxis, strides: PerAxis, dilations: PerAxis, padding: Padding) -> "Window":
        """The window for an input of spatial `sizes`, which "same" padding depends on."""
        rank, zeros = len(sizes), (0,) * len(sizes)
        steps = per_axis("kernel", kernel, rank), per_axis("strides", strides, rank)
        bare = cls(*steps, per_axis("dilations", dilations, rank), zeros, zeros)
        before, after = zip(*bare._padding_pairs(sizes, padding), strict=True)
        return cls(bare.kernel, bare.strides, bare.dilations, before, after)

    def _padding_pairs(self, sizes: Shape, padding: Any) -> list[Shape]:
        if not isinstance(padding, str):
            pairs = padding if isinstance(padding, tuple | list) else (padding,) * len(sizes)
            if len(pairs) != len(sizes) or any(isinstance(pair, tuple | list) and len(pair) != 2 for pair in pairs):
                raise ShapeError(
                    f"padding: expected an integer or a (before, after) pair for each of {len(sizes)} spatial axes, "
                    f"got {padding!r}"
                )
            return [per_axis("padding", pair, 2, low=0) for pair in pairs]
        if one_of("padding", padding, ("same", "valid", "causal")) != "same":
            return [(extent - 1 if padding == "causal" else 0, 0) for extent in self.extents]
        axes = zip(sizes, self.strides, self.extents, strict=True)
        totals = [max(extent - (int(size % stride) or stride), 0) for size, stride, extent in axes]
        return [(total // 2, total - total // 2) for total in totals]

    @property
    def extents(self) -> Shape:
        """How far the dilated kernel reaches."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    def padded(self, sizes: Shape) -> Shape:
        """`sizes` with the padding added."""
        return tuple(map(sum, zip(sizes, self.before, self.after, strict=True)))

    def output_sizes(self, sizes: Shape, name: str = "src") -> Shape:
        """The number of positions that the window takes along each axis of the argument `name`."""
        axes = list(zip(self.padded(sizes), self.extents, self.strides, strict=True))
        if 0 in sizes or any(size < extent for size, extent, _ in axes):
            raise ShapeError(
                f"{name}: expected room for the kernel {self.kernel}, which spans {self.extents} with dilations "
                f"{self.dilations}, got spatial sizes {sizes}, padded to {self.padded(sizes)}"
            )
        if any(size > MAX_DIM for size, _, _ in axes):
            raise ShapeError(f"padding: expected padded sizes of at most {MAX_DIM}, got {self.padded(sizes)}")
        return tuple((size - extent) // stride + 1 for size, extent, stride in axes)

    def taps(self, sizes: Shape) -> list[Array]:
        """For each axis, the index into the input of each (position, tap). Those outside it lie in the padding."""
        axes = zip(self.output_sizes(sizes), self.strides, self.kernel, self.dilations, self.before, strict=True)
        return [
            np.add.outer(np.arange(count) * stride, np.arange(kernel) * dilation) - before
            for count, stride, kernel, dilation, before in axes
        ]

    def c_scalars(self) -> dict[str, Shape]:
        """The geometry as oneDNN takes it, with dilation counted from 0."""
        dilates = tuple(dilation - 1 for dilation in self.dilations)
        return {"kernel": self.kernel, "strides": self.strides, "dilates": dilates, "l": self.before, "r": self.after}
