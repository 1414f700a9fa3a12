"""The axes of an expression's space: in the order of memory, and merged where every operand allows it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pdlib.desc.checks import Shape
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.tags import Tag


class Axis(NamedTuple):
    """`strides` has one for each operand: 0 where it is broadcast, and for an index what the index grows by."""

    size: int
    strides: Shape


def memory_order(md: MemoryDesc) -> list[int]:
    """The axes, outermost first. Those of size 1 stay where C order has them."""
    own = [axis for axis, size in enumerate(md.shape) if size > 1]
    order, strides = list(range(len(md.shape))), md.element_strides
    for position, axis in zip(own, sorted(own, key=strides.__getitem__, reverse=True), strict=True):
        order[position] = axis
    return order


def resolved(mds: Sequence[MemoryDesc]) -> tuple[Sequence[MemoryDesc], list[int]]:
    """Plain layouts, and the order of the axes. Both follow the largest plain tensor, or the last of the largest."""
    plain = [md for md in mds if md.is_plain]
    order = memory_order(max(reversed(plain), key=lambda md: md.size)) if plain else list(range(mds[0].ndim))
    if len(plain) < len(mds):
        mds = [md if md.is_plain else md.with_format(Tag(md.letters, tuple(order))) for md in mds]
    return mds, order


def merged(axes: Iterable[tuple[int, Shape]]) -> list[Axis]:
    """Sizes and strides, innermost first, as the fewest axes."""
    found: list[Axis] = []
    for size, strides in axes:
        if found and strides == tuple([stride * found[-1].size for stride in found[-1].strides]):
            found[-1] = Axis(found[-1].size * size, found[-1].strides)
        else:
            found.append(Axis(size, strides))
    return found


def table(vector_axis: Axis, *nests: Sequence[Axis]) -> list[int]:
    """The words that `walk.Arguments` reads."""
    words = [vector_axis.size, *vector_axis.strides]
    for axes in nests:
        rows, entries = 1, []
        for size, strides in axes or [Axis(1, (0,) * len(vector_axis.strides))]:
            rows *= size
            entries += [size, *strides]
        words += [len(axes) or 1, rows, *entries]
    return words
