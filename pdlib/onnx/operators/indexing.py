"""Slicing, gathering, scattering and padding."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdlib.desc.array_ops.writers import LastWriters
from pdlib.desc.checks import axis_index
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import is_fixed, same
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import Tensor
from pdlib.tracing.numpy.indexing import sliced

_ENDLESS = 2**31 - 1  # exporters write this or more for "to the end"


def _sliced(x: Tensor, axis: int, start: Any, stop: Any, step: int = 1) -> Tensor:
    if step < 0 and start < -x.shape[axis]:
        start = 0  # ONNX clamps it to the first element, where Python gives nothing
    if type(stop) is int and (stop >= _ENDLESS if step > 0 else stop <= -_ENDLESS):
        stop = None
    if x.is_known and is_fixed([start, stop or 0]):
        return x.like(x.array[(slice(None),) * axis + (slice(start, stop, step),)])
    return x.like(sliced(x.value, axis, slice(start, stop, step)))


@rule("Slice")
def slice_of(
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    along: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] | None = None,
) -> Tensor:
    if first and last:
        starts, ends, axes = first.items(), last.items(), along.ints() if along else None
    strides = steps.ints() if steps else [1] * len(starts)
    for axis, start, stop, step in zip(axes or range(len(starts)), starts, ends, strides, strict=True):
        x = _sliced(x, axis_index("axes", axis, x.ndim), start, stop, step)
    return x


@rule("Split")
def split_up(
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
    outputs: int,
) -> list[Tensor]:
    axis, count = axis_index("axis", axis, x.ndim), num_outputs or outputs
    sizes, total = given.items() if given else list(split), x.shape[axis]
    if not sizes:
        each = -(-total // count)
        sizes = [each] * (count - 1) + [total - each * (count - 1)]
    if sum(sizes) != total or any(size < 0 for size in sizes):
        raise ShapeError(f"split: expected sizes that add up to {total}, got {sizes}")
    parts = zip(itertools.accumulate([0, *sizes]), sizes, strict=False)
    if x.is_known:
        return [_sliced(x, axis, start, start + size) for start, size in parts]
    return [x.like(ops.narrow(x.value, axis, start, size)) for start, size in parts]


@rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_index("axis", axis, x.ndim)
    if x.is_known and indices.is_known:
        return x.like(np.take(x.array, indices.contents(), axis))
    if indices.is_known and indices.array.size == 1 and -x.shape[axis] <= (index := indices.items()[0]) < x.shape[axis]:
        picked = ops.narrow(x.value, axis, index + x.shape[axis] if index < 0 else index, 1)
        return x.like(ops.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])))
    if x.stored and not x.is_float:  # only the rows that are picked are widened
        return x.like(ops.cast(ops.take(ops.stored(x.stored), indices.value, axis), x.value.data_type))
    return x.like(ops.take(x.value, indices.value, axis))


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Value:
    axis, value = axis_index("axis", axis, x.ndim), x.value
    for other, size in enumerate(indices.shape):
        if other != axis and size < value.shape[other]:
            value = ops.narrow(value, other, 0, size)
    return ops.take_along_axis(value, indices.value, axis)


def _offsets(indices: Value, sizes: Sequence[int]) -> Value:
    """The flat position of each tuple along the last axis. Taking from the positions checks each part."""
    offsets = ops.filled(indices.shape[:-1], 0, "s64")
    for axis, size in enumerate(sizes):
        part = ops.reshape(ops.narrow(indices, indices.ndim - 1, axis, 1), indices.shape[:-1])
        offsets = ops.elementwise("add", ops.elementwise("mul", offsets, size), ops.take(ops.iota((size,)), part))
    return offsets


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Value:
    end = batch_dims + int(indices.shape[-1])
    batch, sizes, rest = math.prod(x.shape[:batch_dims]), x.shape[batch_dims:end], x.shape[end:]
    offsets = ops.reshape(_offsets(indices.value, sizes), (batch, math.prod(indices.shape[batch_dims:-1]), 1))
    rows = ops.reshape(x.value, (batch, math.prod(sizes), math.prod(rest)))
    return ops.reshape(ops.take_along_axis(rows, offsets, 1), (*indices.shape[:-1], *rest))


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Value:
    require(reduction == "none")
    depth = int(indices.shape[-1])
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    offsets = _offsets(indices.value, x.shape[:depth])
    return _scattered(x, offsets, updates, rows, width)


@rule("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Value:
    require(reduction == "none")
    positions = x.like(ops.reshape(ops.iota((count := math.prod(x.shape),)), x.shape))
    return _scattered(x, gather_elements(positions, indices, axis=axis), updates, count, 1)


def _scattered(x: Tensor, offsets: Value, updates: Tensor, rows: int, width: int) -> Value:
    """`x` as `rows` of `width` elements, of which those at `offsets` are replaced."""
    count = math.prod(offsets.shape)
    joined = ops.concatenate([ops.reshape(x.value, (rows, width)), ops.reshape(updates.value, (count, width))])
    return ops.reshape(ops.take(joined, ops.add(LastWriters(), ops.reshape(offsets, (count,)), shape=(rows,))), x.shape)


@rule("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    axis, count = axis_index("axis", axis, indices.ndim + 1), depth.ints()[0] if depth.is_float else depth.items()[0]
    picks = ops.cast(indices.reshaped((*indices.shape[:axis], 1, *indices.shape[axis:])).value, "s64")
    if opset >= 11:
        picks = ops.select(ops.elementwise("lt", picks, 0), ops.elementwise("add", picks, count), picks)
    is_on = ops.elementwise("eq", picks, ops.iota((count, *[1] * (indices.ndim - axis))))
    return values.like(ops.select(is_on, ops.narrow(values.value, 0, 1, 1), ops.narrow(values.value, 0, 0, 1)))


@rule("Pad")
def pad(
    x: Tensor,
    given: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    amounts, widths = given.items() if given else pads, [(0, 0)] * x.ndim
    along = axes.ints() if axes else range(x.ndim)
    for axis, before, after in zip(along, amounts[: len(along)], amounts[len(along) :], strict=True):
        widths[axis] = before, after
    added = [(before if before >= 0 else 0, after if after >= 0 else 0) for before, after in widths]
    if mode != "constant":
        return ops.pad_with_own(_cropped(x.value, widths), added, mode)
    number = fill.reshaped(()).operand if fill and math.prod(fill.shape) else value
    return _cropped(padded_with(x.value, added, number), widths)


def _cropped(value: Value, widths: Sequence[tuple[int, int]]) -> Value:
    """Without the elements that negative widths take away."""
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            start = max(-before, 0)
            value = ops.narrow(value, axis, start, checked_size("pads", value.shape[axis] - start + min(after, 0)))
    return value


def padded_with(value: Value, widths: Sequence[tuple[int, int]], number: Any) -> Value:
    """`value` with `number` before and after each axis."""
    if all(same(pair, (0, 0)) for pair in widths):
        return value
    padded = ops.pad(value, widths)
    if type(number) in (bool, int, float) and number == 0:
        return padded
    for axis, (before, after) in enumerate(widths):
        if not same((before, after), (0, 0)):
            position = ops.iota(tuple(size if at == axis else 1 for at, size in enumerate(padded.shape)), axis)
            is_before, is_after = (
                ops.elementwise("lt", position, before),
                ops.elementwise("ge", position, before + value.shape[axis]),
            )
            padded = ops.select(ops.elementwise("or", is_before, is_after), number, padded)
    return padded
