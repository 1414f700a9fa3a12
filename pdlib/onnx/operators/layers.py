"""Products, softmax and normalisations."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from pdlib.desc.array_ops.terms import call
from pdlib.desc.checks import axis_index
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.layer_norm import LayerNorm
from pdlib.desc.kinds.lrn import Lrn
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.sizes import same
from pdlib.nn.functional.activations import softmax_of
from pdlib.onnx.operators.casts import wrapped
from pdlib.onnx.operators.quantised import dequantised_matmul
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import F32, Tensor
from pdlib.tracing.numpy.contractions import RULES as NUMPY
from pdlib.tracing.traced import Traced


@rule("MatMul")
def matmul(first: Tensor, second: Tensor) -> Value:
    return dequantised_matmul(first, second) or wrapped(ops.matmul(first.value, second.value), first.dtype)


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(a.is_float)
    result = None if transA else dequantised_matmul(a, b, bool(transB))
    if result is None:
        rows = ops.swap_axes(a.value) if transA else a.value
        if transB and b.value.is_fixed:
            result = ops.linear(rows, b.value)
        else:
            result = ops.matmul(rows, ops.swap_axes(b.value) if transB else b.value)
    result = result if alpha == 1 else ops.elementwise("mul", result, alpha)
    if c is None or not beta:
        return result
    return ops.elementwise("add", result, c.value if beta == 1 else ops.elementwise("mul", c.value, beta))


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Value:
    return wrapped(NUMPY[np.einsum](equation, *(Traced(operand.value) for operand in operands)), operands[0].dtype)


def _as_rows(x: Tensor, axis: int) -> Value:
    axis = axis_index("axis", axis, x.ndim)
    return ops.reshape(x.value, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _softmax(algorithm: str, x: Tensor, *, axis: int | None = None, opset: int) -> Value:
    axis = axis_index("axis", (-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
    if opset >= 13 or axis == x.ndim - 1:
        return softmax_of(x.value, axis, algorithm)
    return ops.reshape(softmax_of(_as_rows(x, axis), 1, algorithm), x.shape)


rule("Softmax")(partial(_softmax, "accurate"))
rule("LogSoftmax")(partial(_softmax, "log"))


def _within_rank(value: Value) -> Value:
    return value if value.ndim <= 5 else ops.reshape(value, (*value.shape[:2], math.prod(value.shape[2:])))


@rule("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    require(not training_mode)
    if spatial and x.ndim > 1:
        value = _within_rank(x.value)
    else:  # each element of a sample has statistics of its own
        value = ops.reshape(x.value, (x.shape[0], math.prod(x.shape[1:])))
    vectors = {"scale": scale, "shift": shift, "mean": mean, "variance": variance}
    inputs = {"src": value} | {name: ops.reshape(vector.value, (-1,)) for name, vector in vectors.items()}
    return ops.reshape(ops.primitive(BatchNorm(epsilon, True), inputs)["dst"], x.shape)


def _inverse_root(value: Value, axes: Sequence[int], epsilon: float) -> Value:
    squares = ops.reduce("mean", ops.compute(lambda x: x * x, value), axes, keepdims=True)
    return ops.compute(lambda squares: 1 / call("sqrt", squares + epsilon), squares)


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor | Value]:
    rows, axes = _as_rows(x, axis), tuple(range(axis % x.ndim, x.ndim))
    if all(vector.shape == x.shape[axes[0] :] for vector in (scale, shift) if vector):
        vectors = {name: ops.reshape(at.value, (-1,)) for name, at in [("scale", scale), ("shift", shift)] if at}
        y = ops.reshape(ops.primitive(LayerNorm(epsilon, False), {"src": rows, **vectors})["dst"], x.shape)
    else:
        y = ops.reshape(ops.primitive(LayerNorm(epsilon, False), {"src": rows})["dst"], x.shape)
        y = ops.elementwise("mul", y, scale.value)
        y = ops.elementwise("add", y, shift.value) if shift else y
    if outputs == 1:
        return [y]
    require(stash_type == 1)
    mean = ops.reduce("mean", x.value, axes, keepdims=True)
    inverse = _inverse_root(ops.elementwise("sub", x.value, mean), axes, epsilon)
    return [y, Tensor(F32, held=mean), Tensor(F32, held=inverse)]


@rule("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    inverse = _inverse_root(x.value, tuple(range(axis_index("axis", axis, x.ndim), x.ndim)), epsilon)
    return scale.like(ops.compute(lambda x, inverse, scale: x * inverse * scale, x.value, inverse, scale.value))


@rule("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    def per_channel(vector: Tensor) -> Value:
        """Before opset 21 there is one value for each group."""
        if same(vector.shape, x.shape[1:2]) or vector.shape != (num_groups,):
            return vector.value
        repeated = ops.broadcast_to(ops.reshape(vector.value, (-1, 1)), (num_groups, x.shape[1] // num_groups))
        return ops.reshape(repeated, (-1,))

    inputs = {"src": _within_rank(x.value), "scale": per_channel(scale), "shift": per_channel(shift)}
    return ops.reshape(ops.primitive(GroupNorm(epsilon, False, num_groups), inputs)["dst"], x.shape)


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Value:
    return group_norm(x, scale, shift, num_groups=int(x.shape[1]), epsilon=epsilon)


@rule("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    if size % 2:
        op = Lrn("across_channels", size, alpha, beta, bias)
        return ops.reshape(ops.primitive(op, {"src": _within_rank(x.value)})["dst"], x.shape)
    # An even window reaches further up than down, unlike PyTorch's.
    widths = [(0, 0), (size // 2 - 1, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = ops.pad(ops.compute(lambda x: x * x, x.value), widths)
    taps = ops.elementwise("add", ops.iota((x.shape[1], 1)), ops.iota((size,)))
    means = ops.reduce("mean", ops.take(squares, taps, 1), 2)
    return ops.compute(lambda x, mean: x / call("pow", mean * alpha + bias, beta), x.value, means)
