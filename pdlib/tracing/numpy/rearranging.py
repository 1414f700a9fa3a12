"""Functions that move elements and compute nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pdlib.desc.array_ops import terms
from pdlib.desc.checks import axis_index, integer, one_of, with_ndim
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import same
from pdlib.tracing.numpy.indexing import along, sliced
from pdlib.tracing.size import size_of, sizes_of
from pdlib.tracing.traced import Traced, operand_of, value_of, view_of


def _reshape(a: Any, shape: Any) -> Traced:
    return view_of(a, ops.reshape(value_of(a), sizes_of(shape)))


def _transpose(a: Any, axes: Any = None) -> Traced:
    value = value_of(a)
    return view_of(a, ops.transpose(value, range(value.ndim)[::-1] if axes is None else sizes_of(axes)))


def _moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    ndim = value_of(a).ndim
    moved, places = ([axis_index("axis", axis, ndim) for axis in sizes_of(axes)] for axes in (source, destination))
    if not len(set(moved)) == len(moved) == len(places) == len(set(places)):
        raise ShapeError(f"destination: expected a place of its own for each of the axes {source}, got {destination}")
    order = [axis for axis in range(ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _transpose(a, order)


def _squeeze(a: Any, axis: Any = None) -> Traced:
    shape = value_of(a).shape
    axes = axis_tuple(axis, len(shape))
    if axis is not None and any(shape[item] != 1 for item in axes):
        raise ShapeError(f"axis: expected axes of size 1, got {axis} for shape {shape}")
    return _reshape(a, [size for item, size in enumerate(shape) if item not in axes or size != 1])


def _expand_dims(a: Any, axis: Any) -> Traced:
    sizes = iter(value_of(a).shape)
    ndim = value_of(a).ndim + len(sizes_of(axis))
    added = axis_tuple(sizes_of(axis), ndim)
    return _reshape(a, [1 if item in added else next(sizes) for item in range(ndim)])


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Value:
    return ops.concatenate([along(array, axis)[0] for array in arrays], axis or 0)


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    value, axis = along(ary, axis)
    size, cuts = value.shape[axis], indices_or_sections
    if not isinstance(cuts, Sequence | np.ndarray):
        if size % (count := integer("sections", cuts, 1)):
            raise ShapeError(f"sections: expected a divisor of {size}, got {cuts}")
        return [view_of(ary, ops.narrow(value, axis, size // count * at, size // count)) for at in range(count)]
    return [view_of(ary, sliced(value, axis, slice(*ends))) for ends in itertools.pairwise([0, *cuts, None])]


def _flip(m: Any, axis: Any = None) -> Traced:
    value = value_of(m)
    for item in axis_tuple(axis, value.ndim):
        value = sliced(value, item, slice(None, None, -1))
    return view_of(m, value)


def _roll(a: Any, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return ops.reshape(_roll(_reshape(a, -1), sum(sizes_of(shift)), 0), value_of(a).shape)
    value, shifts, axes = value_of(a), sizes_of(shift), sizes_of(axis)
    shifts, axes = (items * max(len(shifts), len(axes)) if len(items) == 1 else items for items in (shifts, axes))
    if len(shifts) != len(axes):
        raise ShapeError(f"shift: expected one for each of the axes {axis}, got {shift}")
    for steps, item in zip(shifts, axes, strict=True):
        item = axis_index("axis", item, value.ndim)
        if size := value.shape[item]:
            cut = size - steps % size
            value = ops.concatenate([ops.narrow(value, item, cut, size - cut), ops.narrow(value, item, 0, cut)], item)
    return value


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    value, axis = along(a, axis)
    before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if isinstance(repeats, Sequence | np.ndarray):
        return ops.take(value, value_of(np.repeat(np.arange(int(size)), repeats)), axis)
    count = checked_size("repeats", size_of(repeats))
    stretched = ops.broadcast_to(ops.reshape(value, (*before, size, 1, *after)), (*before, size, count, *after))
    return ops.reshape(stretched, (*before, size * count, *after))


def _tile(A: Any, reps: Any) -> Value:
    counts = tuple(checked_size("reps", count) for count in sizes_of(reps))
    value = ops.with_axes(value_of(A), len(counts))
    for axis, count in enumerate(with_ndim(counts, value.ndim)):
        before, rest = value.shape[:axis], value.shape[axis:]
        stretched = ops.broadcast_to(ops.reshape(value, (*before, 1, *rest)), (*before, count, *rest))
        value = ops.reshape(stretched, (*before, count * rest[0], *rest[1:]))
    return value


def _pairs(name: str, given: Any, ndim: int) -> list[tuple[Any, ...]]:
    """A (before, after) pair for each axis, from any of NumPy's short forms."""
    rows = [sizes_of(row) for row in (given if isinstance(given, tuple | list | np.ndarray) else [given])]
    if len(rows) == 2 and not isinstance(given[0], tuple | list | np.ndarray):
        rows = [rows[0] + rows[1]]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{name}: expected a (before, after) pair for each of {ndim} axes, got {given!r}")
    return [(row[0], row[-1]) for row in (rows * ndim)[:ndim]]


def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    value = value_of(array)
    widths = [
        (checked_size("pad_width", a), checked_size("pad_width", b))
        for a, b in _pairs("pad_width", pad_width, value.ndim)
    ]
    if one_of("mode", mode, ("constant", *ops.PADDING_MODES)) != "constant":
        return ops.pad_with_own(value, widths, mode)
    fills = _pairs("constant_values", constant_values, value.ndim)
    padded = ops.pad(value, widths)
    for axis, ((before, after), numbers) in enumerate(zip(widths, fills, strict=True)):
        if same((before, after), (0, 0)) or not any(number for pair in fills for number in pair):
            continue
        position = ops.iota(tuple(size if item == axis else 1 for item, size in enumerate(padded.shape)), axis)
        first, last = (ops.cast(value_of(number), value.data_type) for number in numbers)
        padded = ops.select(ops.elementwise("lt", position, before), first, padded)
        padded = ops.select(ops.elementwise("ge", position, before + value.shape[axis]), last, padded)
    return padded


def _triangle(relation: str, m: Any, k: Any) -> Value:
    value = value_of(m)
    value = ops.broadcast_to(value, value.shape * 2) if value.ndim == 1 else value
    diagonals = ops.compute(lambda: terms.index(value.ndim - 1) - terms.index(value.ndim - 2), shape=value.shape)
    return ops.select(ops.elementwise(relation, diagonals, operand_of(k)), value, False)


def _diff(a: Any, n: int = 1, axis: int = -1) -> Value:
    value, axis = along(a, axis)
    for _ in range(integer("n", n)):
        parts = sliced(value, axis, slice(1, None)), sliced(value, axis, slice(None, -1))
        value = ops.elementwise("ne" if value.data_type == "bool" else "sub", *parts)
    return value


RULES: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.reshape: _reshape,
    np.ravel: lambda a: _reshape(a, math.prod(value_of(a).shape)),
    np.transpose: _transpose,
    np.swapaxes: lambda a, axis1, axis2: view_of(a, ops.swap_axes(value_of(a), axis1, axis2)),
    np.moveaxis: _moveaxis,
    np.squeeze: _squeeze,
    np.expand_dims: _expand_dims,
    np.broadcast_to: lambda array, shape: ops.broadcast_to(
        value_of(array), tuple(checked_size("shape", size) for size in sizes_of(shape))
    ),
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: _concatenate([_expand_dims(array, axis) for array in arrays], axis),
    np.hstack: lambda tup: _concatenate(tup, None if value_of(tup[0]).ndim < 2 else 1),
    np.vstack: lambda tup: ops.concatenate([ops.with_axes(value_of(array), 2) for array in tup]),
    np.split: _split,
    np.flip: _flip,
    np.roll: _roll,
    np.repeat: _repeat,
    np.tile: _tile,
    np.pad: _pad,
    np.triu: lambda m, k=0: _triangle("ge", m, k),
    np.tril: lambda m, k=0: _triangle("le", m, k),
    np.diff: _diff,
}
