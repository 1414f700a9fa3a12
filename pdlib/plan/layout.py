"""Where a value's elements lie, for every size: strides that may be symbolic."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from attrs import frozen

from pdlib.desc.array_ops.views import Slice
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import ITEMSIZES
from pdlib.desc.memory_desc import MemoryDesc, strided_md
from pdlib.graph.sizes import map_sizes, same

Order = tuple[int, ...]  # the axes from the outermost to the innermost


def c_order(ndim: int) -> Order:
    """The last axis innermost."""
    return tuple(range(ndim))


def channels_last(ndim: int) -> Order:
    """Axis 1 innermost."""
    return (0, *range(2, ndim), 1)[:ndim]


@frozen(cache_hash=True)
class Layout:
    """A plain layout. Its methods decide by the form of the sizes, so their answers hold for all of them."""

    shape: Shape
    data_type: str
    strides: Shape
    order: Order

    @staticmethod
    @lru_cache(maxsize=1024)  # a network has few, and each then works out its properties once
    def dense(shape: Shape, data_type: str, order: Order | None = None) -> Layout:
        """Without gaps, in C order unless another is given."""
        order, strides, step = order or c_order(len(shape)), [1] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return Layout(shape, data_type, tuple(strides), order)

    @cached_property
    def nbytes(self) -> int:
        """The bytes of its elements."""
        return math.prod(self.shape) * ITEMSIZES[self.data_type]

    @cached_property
    def long_axes(self) -> list[int]:
        """The axes that may have several elements."""
        return [axis for axis, size in enumerate(self.shape) if not same(size, 1)]

    def is_dense_in(self, order: Order) -> bool:
        """Whether it places every element as the dense layout of that order does."""
        wanted = Layout.dense(self.shape, self.data_type, order).strides
        return self.strides is wanted or all(same(self.strides[axis], wanted[axis]) for axis in self.long_axes)

    def transposed(self, axes: Shape) -> Layout:
        """See `np.transpose`."""
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return Layout(shape, self.data_type, strides, tuple(map(axes.index, self.order)))

    def sliced(self, op: Slice, shape: Shape) -> tuple[Layout, int]:
        """The slice, and how many bytes further on it starts."""
        offset = sum(map(operator.mul, op.starts, self.strides)) * ITEMSIZES[self.data_type]
        return Layout(shape, self.data_type, tuple(map(operator.mul, self.strides, op.steps)), self.order), offset

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same memory under another shape, or None if that may take a copy."""
        if self.is_dense_in(c_order(len(self.shape))) or any(same(size, 0) for size in shape):
            return Layout.dense(shape, self.data_type)
        strides, ranks = [1] * len(shape), [-1] * len(shape)
        for old, new in _matching_runs(self.shape, shape):
            if not all(same(self.strides[a], self.strides[b] * self.shape[b]) for a, b in itertools.pairwise(old)):
                return None
            step = self.strides[old[-1]]
            for axis in reversed(new):
                strides[axis], ranks[axis], step = step, self.order.index(old[0]), step * shape[axis]
        # An axis of one element goes with the axis before it.
        for axis in range(1, len(shape)):
            ranks[axis] = ranks[axis - 1] if ranks[axis] < 0 else ranks[axis]
        return Layout(shape, self.data_type, tuple(strides), tuple(sorted(range(len(shape)), key=ranks.__getitem__)))

    def md(self, value_of: Callable[[Any], int]) -> MemoryDesc:
        """The descriptor for one set of sizes. oneDNN has no scalars, so those get one axis."""
        shape, strides = map_sizes(value_of, self.shape) or (1,), map_sizes(value_of, self.strides) or (1,)
        if 0 in shape:
            return MemoryDesc.from_layout(shape, self.data_type).plain()
        return strided_md(shape, self.data_type, strides)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Cuts the long axes of both shapes into the shortest runs that hold equally many elements."""
    old_axes, new_axes = ([axis for axis, size in enumerate(shape) if not same(size, 1)] for shape in (old, new))
    old_totals = list(itertools.accumulate((old[axis] for axis in old_axes[:-1]), operator.mul))
    new_totals = itertools.accumulate((new[axis] for axis in new_axes[:-1]), operator.mul)
    cuts = [(0, 0)]
    for new_cut, total in enumerate(new_totals, 1):
        for old_cut, other in enumerate(old_totals, 1):
            if old_cut > cuts[-1][0] and same(other, total):
                cuts.append((old_cut, new_cut))
                break
    cuts.append((len(old_axes), len(new_axes)))
    return [(old_axes[a:b], new_axes[c:d]) for (a, c), (b, d) in itertools.pairwise(cuts)]
