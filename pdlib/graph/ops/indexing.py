"""Picking, joining and padding."""

import math
from collections.abc import Callable, Sequence

from pdlib.desc.array_ops.indexing import Gather, RunningSum, WholeNumbers
from pdlib.desc.array_ops.terms import Term, call
from pdlib.desc.array_ops.views import Assemble
from pdlib.desc.checks import Shape, axis_index, broadcast, expect_ndim
from pdlib.desc.kinds.variadic import MAX_SOURCES, Concat
from pdlib.errors import ShapeError
from pdlib.graph.node import Value
from pdlib.graph.ops.arithmetic import broadcast_to, cast, common_type, compute, elementwise, iota
from pdlib.graph.ops.core import add, extent, primitive
from pdlib.graph.ops.views import reshape
from pdlib.graph.sizes import same


def as_indices(value: Value, name: str) -> Value:
    """`value` as s64. Floats are checked at each call to be whole numbers."""
    return add(WholeNumbers(name), cast(value, "f32")) if common_type(value) == "f32" else cast(value, "s64")


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def take(value: Value, indices: Value, axis: int = 0, name: str = "indices", wraps: bool = True) -> Value:
    """`np.take`. Without `wraps`, a negative index is an error."""
    flat = reshape(as_indices(indices, name), (1, math.prod(indices.shape), 1))
    taken = add(Gather(wraps, name), reshape(value, _around(value.shape, axis)), flat)
    return reshape(taken, (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :]))


def take_along_axis(value: Value, indices: Value, axis: int, name: str = "indices", wraps: bool = True) -> Value:
    """`np.take_along_axis`."""
    expect_ndim(name, indices.shape, value.ndim, value.ndim)

    def along(shape: Shape, size: int) -> Shape:
        return (*shape[:axis], size, *shape[axis + 1 :])

    others = broadcast(name, along(value.shape, 1), along(indices.shape, 1))
    shape = along(others, indices.shape[axis])
    value, indices = (
        broadcast_to(value, along(others, value.shape[axis])),
        broadcast_to(as_indices(indices, name), shape),
    )
    taken = add(Gather(wraps, name), reshape(value, _around(value.shape, axis)), reshape(indices, _around(shape, axis)))
    return reshape(taken, shape)


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    """`np.concatenate`."""
    if not values:
        raise ShapeError("arrays: expected at least one to join, got none")
    if len(values) > MAX_SOURCES:
        starts = range(0, len(values), MAX_SOURCES)
        return concatenate([concatenate(values[start : start + MAX_SOURCES], axis) for start in starts], axis)
    op, data_type = Concat(len(values), axis_index("axis", axis, values[0].ndim)), common_type(*values)
    sources = {name: cast(value, data_type) for name, value in zip(op.sources, values, strict=True)}
    return values[0] if len(values) == 1 else primitive(op, sources)["dst"]


def pad(value: Value, widths: Sequence[tuple[int, int]]) -> Value:
    """Zeros before and after each axis."""
    shape = tuple(before + size + after for size, (before, after) in zip(value.shape, widths, strict=True))
    return add(Assemble((tuple(before for before, _ in widths),), ((1,) * value.ndim,)), value, shape=shape)


def running_sum(value: Value, axis: int) -> Value:
    """`np.cumsum`."""
    value = cast(value, common_type(value, 0))
    return reshape(add(RunningSum(), reshape(value, _around(value.shape, axis))), value.shape)


def _reflected(position: Term, size: Term) -> Term:
    folded = call("mod", position, call("maximum", 2 * size - 2, 1))
    return call("minimum", folded, 2 * size - 2 - folded)


def _mirrored(position: Term, size: Term) -> Term:
    folded = call("mod", position, 2 * size)
    return call("minimum", folded, 2 * size - 1 - folded)


# For NumPy's modes, the element that a position outside an axis repeats.
PADDING_MODES: dict[str, Callable[[Term, Term], Term]] = {
    "edge": lambda position, size: call("clip", position, 0, size - 1),
    "wrap": lambda position, size: call("mod", position, size),
    "reflect": _reflected,
    "symmetric": _mirrored,
}


def pad_with_own(value: Value, widths: Sequence[tuple[int, int]], mode: str, name: str = "array") -> Value:
    """`np.pad` in one of `PADDING_MODES`."""
    for axis, (before, after) in enumerate(widths):
        if same((before, after), (0, 0)):
            continue
        if not (size := value.shape[axis]):
            raise ShapeError(f"{name}: expected elements to repeat along axis {axis}, got shape {value.shape}")
        positions = elementwise("sub", iota((before + size + after,)), before)
        value = take(value, compute(PADDING_MODES[mode], positions, extent(size)), axis)
    return value
