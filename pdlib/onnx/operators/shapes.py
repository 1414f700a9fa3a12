"""Operators that read shapes, make tensors from them, or change them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdlib.desc.array_ops import terms
from pdlib.desc.checks import axis_index, broadcast, with_ndim
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import same, settled
from pdlib.onnx.file import numpy_type
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import BOOL, HELD, Tensor, is_small
from pdlib.tracing.numpy.rearranging import RULES as NUMPY
from pdlib.tracing.traced import Traced


def _sizes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(checked_size("shape", size) for size in tensor.items())


@rule("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@rule("Dropout")
def dropout(
    x: Tensor,
    rate: Tensor | None = None,
    is_training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    opset: int,
) -> list[Tensor | Value]:
    require(not is_training or not is_training.items()[0] or (rate and not rate.items()[0]))
    return [x, ops.filled(x.shape, 1, "bool" if opset >= 10 else "f32")]


@rule("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.of_sizes(x.shape[start:end])


@rule("Size")
def size_of(x: Tensor) -> Tensor:
    return Tensor.of_sizes(math.prod(x.shape))


@rule("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    def meant(axis: int, size: int) -> int:
        is_copied = not allowzero and axis < x.ndim and (same(size, x.shape[axis]) or size == 0)
        return x.shape[axis] if is_copied else size

    return x.reshaped([meant(axis, size) for axis, size in enumerate(shape.items())])


@rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshaped((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def squeeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] | None = None) -> Tensor:
    axes = given.ints() if given else axes
    dropped = axis_tuple(axes, x.ndim) if axes else [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"axes: expected axes of size 1, got {axes} for shape {x.shape}")
    return x.reshaped([size for axis, size in enumerate(x.shape) if axis not in dropped])


@rule("Unsqueeze")
def unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    axes, sizes = given.ints() if given else axes, iter(x.shape)
    added = axis_tuple(axes, ndim := x.ndim + len(axes))
    return x.reshaped([1 if axis in added else next(sizes) for axis in range(ndim)])


@rule("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    order = range(x.ndim)[::-1] if perm is None else perm
    return x.like(x.array.transpose(order) if x.is_known else ops.transpose(x.value, order))


@rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    if all(part.is_known for part in parts):
        return parts[0].like(np.concatenate([part.array for part in parts], axis))
    axis = axis_index("axis", axis, parts[0].ndim)
    kept = [part for part in parts if not same(part.shape[axis], 0)] or parts[:1]
    return parts[0].like(ops.concatenate([part.value for part in kept], axis))


@rule("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    ndim = max(x.ndim, len(sizes := _sizes(shape)))
    sizes = settled(broadcast("shape", with_ndim(x.shape, ndim), with_ndim(sizes, ndim)))
    if x.is_known and is_small(sizes):
        return x.like(np.broadcast_to(x.array, sizes))
    return x.like(ops.broadcast_to(x.value, sizes))


@rule("Tile")
def tile(x: Tensor, repeats: Tensor) -> Value:
    tiled: Value = NUMPY[np.tile](Traced(x.value), _sizes(repeats))
    return tiled


@rule("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    number, sizes = np.zeros((), np.float32) if value is None else value.reshape(()), _sizes(shape)
    require(number.dtype in HELD)
    if is_small(sizes):
        return Tensor.of(np.full(sizes, number))
    return Tensor(number.dtype, held=ops.filled(sizes, Tensor.of(number).operand, HELD[number.dtype]))


@rule("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    (first,), (last,), (step,) = start.items(), limit.items(), delta.items()
    count = settled(max(math.ceil((last - first) / step) if start.is_float else -((first - last) // step), 0))
    if not start.is_float and is_small([count]):
        return Tensor.of_sizes([first + step * position for position in range(count)], start.dtype)
    positions = ops.cast(ops.iota((count,)), HELD[start.dtype])
    if start.is_float:  # as operands, through which gradients pass
        steps = ops.elementwise("mul", positions, delta.reshaped(()).operand)
        return start.like(ops.elementwise("add", steps, start.reshaped(()).operand))
    positions = positions if same(step, 1) else ops.elementwise("mul", positions, step)
    return start.like(positions if same(first, 0) else ops.elementwise("add", positions, first))


def _diagonals(shape: Sequence[int]) -> Value:
    return ops.compute(lambda: terms.index(1) - terms.index(0), shape=tuple(shape[-2:]))


@rule("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    declared = numpy_type(dtype) if dtype else x.dtype
    require(declared in HELD)
    return Tensor(declared, held=ops.cast(ops.elementwise("eq", _diagonals(x.shape), k), HELD[declared]))


@rule("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Value:
    is_kept = ops.elementwise("ge" if upper else "le", _diagonals(x.shape), k.reshaped(()).operand if k else 0)
    return ops.select(is_kept, x.value, False if x.dtype == BOOL else 0)


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // blocksize**2
    parts, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    moved = ops.transpose(ops.reshape(x.value, (batch, *parts, height, width)), order)
    return ops.reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = ops.reshape(x.value, (batch, channels, rows, blocksize, columns, blocksize))
    moved = ops.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ops.reshape(moved, (batch, channels * blocksize**2, rows, columns))
