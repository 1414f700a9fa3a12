"""Indexing: by integers, slices, `...` and None, and by arrays of integers."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from pdlib.desc.checks import axis_index, integer
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value
from pdlib.graph.sizes import Symbolic
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.size import size_of
from pdlib.tracing.traced import Traced, value_of, view_of


class _MaskAxis(NamedTuple):
    """One axis of a constant mask: its size, and the positions that it picks."""

    size: int
    picks: Value


def _is_integer(part: Any) -> bool:
    return type(part) in (int, Symbolic)


def sliced(value: Value, axis: int, part: slice) -> Value:
    """`value` with the slice `part` along `axis`."""
    size, bounds = value.shape[axis], [size_of(bound) for bound in (part.start, part.stop, part.step)]
    if not all(bound is None or _is_integer(bound) for bound in bounds) or (bounds[2] is not None and bounds[2] == 0):
        raise ArgumentError(f"index: expected a slice of integers with a step other than 0, got {part}")
    step = 1 if bounds[2] is None else int(bounds[2])
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        return max(bound + size, low) if bound < 0 else min(bound, high)

    start, stop = clamped(bounds[0], low if step > 0 else high), clamped(bounds[1], high if step > 0 else low)
    count = -(-max((stop - start) * (1 if step > 0 else -1), 0) // abs(step))
    if step > 0:
        return ops.narrow(value, axis, start, count, step)
    return ops.take(value, ops.elementwise("add", ops.elementwise("mul", ops.iota((count,)), step), start), axis)


def _picked(value: Value, axis: int, index: Any) -> Value:
    size = value.shape[axis]
    if not -size <= index < size:
        integer("index", int(index), -int(size), int(size) - 1)
    return ops.narrow(value, axis, index + size if index < 0 else index, 1)


def _parts(key: Any) -> list[Any]:
    """The key as None, `...`, integers, slices, values and the axes of masks."""
    parts: list[Any] = []
    for part in map(size_of, key if isinstance(key, tuple) else [key]):
        if part is None or part is ... or _is_integer(part) or isinstance(part, slice):
            parts.append(part)
        elif not isinstance(part, Traced | Stored) and (mask := np.asarray(part)).dtype == bool and mask.ndim:
            parts += [_MaskAxis(mask.shape[axis], value_of(picks)) for axis, picks in enumerate(np.nonzero(mask))]
        elif (indices := value_of(part, "index")).data_type == "bool":
            raise untraceable(
                "an index that is a traced mask, since the result's size would depend on values. Use np.where"
            )
        else:
            parts.append(indices)
    return parts


def _index(array: Any, key: Any) -> Traced:
    value = value_of(array)
    parts = _parts(key)
    dots = [position for position, part in enumerate(parts) if part is ...]
    free = value.ndim - sum(part is not None and part is not ... for part in parts)
    if free < 0 or len(dots) > 1:
        raise ShapeError(f"index: expected at most {value.ndim} axes for shape {value.shape}, got {len(parts)} indices")
    picking = [at for at, part in enumerate(parts) if _is_integer(part) or isinstance(part, Value | _MaskAxis)]
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * free
    shape, arrays, axis = list[int](), dict[int, Value](), 0
    for part in parts:
        if isinstance(part, _MaskAxis):
            if part.size != value.shape[axis]:
                raise ShapeError(f"index: expected a mask of {value.shape[axis]} along axis {axis}, got {part.size}")
            part = part.picks
        if isinstance(part, Value):
            arrays[len(shape)] = part
        elif part is not None:
            value = sliced(value, axis, part) if isinstance(part, slice) else _picked(value, axis, part)
        if not _is_integer(part):
            shape.append(1 if part is None else value.shape[axis])
        axis += part is not None
    value = ops.reshape(value, shape)
    if not arrays:
        return view_of(array, value)
    # As in NumPy, the indices' axes come first unless the integers and arrays stand next to each other.
    return Traced(_gathered(value, arrays, min(arrays) if picking[-1] - picking[0] < len(picking) else 0))


def _gathered(value: Value, arrays: dict[int, Value], place: int) -> Value:
    """Merges the indexed axes into one at `place`, and takes from that."""
    others = [axis for axis in range(value.ndim) if axis not in arrays]
    sizes = [value.shape[axis] for axis in arrays]
    moved = ops.transpose(value, [*others[:place], *arrays, *others[place:]])
    merged = ops.reshape(moved, (*moved.shape[:place], math.prod(sizes), *moved.shape[place + len(sizes) :]))
    if len(arrays) == 1:
        return ops.take(merged, next(iter(arrays.values())), place, "index")
    # Taking from the positions checks each index against its own axis, and counts a negative one from the end.
    offsets = [
        ops.elementwise("mul", ops.take(ops.iota((sizes[at],)), indices, 0, "index"), math.prod(sizes[at + 1 :]))
        for at, indices in enumerate(arrays.values())
    ]
    return ops.take(merged, reduce(partial(ops.elementwise, "add"), offsets), place, "index")


def along(a: Any, axis: int | None) -> tuple[Value, int]:
    """The value and its axis. Without one, it is flattened."""
    value = value_of(a)
    return (ops.reshape(value, (-1,)), 0) if axis is None else (value, axis_index("axis", axis, value.ndim))


def _take(a: Any, indices: Any, axis: int | None = None) -> Value:
    value, axis = along(a, axis)
    return ops.take(value, value_of(indices, "indices"), axis)


def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    value, axis = along(arr, axis)
    return ops.take_along_axis(value, value_of(indices, "indices"), axis)


RULES: dict[Any, Callable[..., Any]] = {"index": _index, np.take: _take, np.take_along_axis: _take_along_axis}
