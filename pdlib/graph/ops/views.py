"""Other ways to look at a value."""

import math
from collections.abc import Sequence
from typing import Any

from pdlib.desc.array_ops.views import Detach, Reshape, Slice, Transpose
from pdlib.desc.checks import axis_index, integer, with_ndim
from pdlib.errors import ShapeError
from pdlib.graph.node import Value
from pdlib.graph.ops.core import add
from pdlib.graph.sizes import is_fixed, same, settled


def checked_size(name: str, size: Any, low: int = 0) -> int:
    """An int from `low` on, or a symbolic size that is not negative."""
    checked: int = settled(size)
    if is_fixed([checked]):
        return integer(name, checked, low)
    return checked if checked >= 0 else integer(name, int(checked), low)


def reshape(value: Value, shape: Sequence[int]) -> Value:
    """`np.reshape`."""
    sizes, total = [checked_size("shape", size, -1) for size in shape], math.prod(value.shape)
    free = [axis for axis, size in enumerate(sizes) if same(size, -1)]
    if len(free) == 1 and (known := -math.prod(sizes)):
        sizes[free.pop()] = total // known
    if free or math.prod(sizes) != total:
        raise ShapeError(f"shape: expected {total} elements as in {value.shape}, got {tuple(shape)}")
    return add(Reshape(settled(tuple(sizes))), value)


def with_axes(value: Value, ndim: int) -> Value:
    """`value` with leading axes of one element, as broadcasting reads it."""
    return value if value.ndim >= ndim else add(Reshape(with_ndim(value.shape, ndim)), value)


def transpose(value: Value, axes: Sequence[int]) -> Value:
    """`np.transpose`."""
    order = tuple(axis_index("axes", axis, value.ndim) for axis in axes)
    if sorted(order) != list(range(value.ndim)):
        raise ShapeError(f"axes: expected each of the {value.ndim} axes of {value.shape} once, got {tuple(axes)}")
    return value if order == tuple(range(value.ndim)) else add(Transpose(order), value)


def swap_axes(value: Value, first: int = -1, second: int = -2) -> Value:
    """`np.swapaxes`."""
    axes = list(range(value.ndim))
    first, second = (axis_index("axis", axis, value.ndim) for axis in (first, second))
    axes[first], axes[second] = second, first
    return transpose(value, axes)


def narrow(value: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    """`count` elements along `axis` from `start` on, all of which lie within `value`."""

    def along(size: int, otherwise: Sequence[int]) -> tuple[int, ...]:
        return (*otherwise[:axis], size, *otherwise[axis + 1 :])

    shape, ndim = along(count, value.shape), value.ndim
    return (
        value
        if same(shape, value.shape)
        else add(Slice(along(start, [0] * ndim), shape, along(step, [1] * ndim)), value)
    )


def detach(value: Value) -> Value:
    """The same values, through which no gradient flows."""
    return add(Detach(), value)
