"""Files that are already quantised. Products of 8-bit integers are exact, and run on int8 kernels where they can."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from pdlib.cpu.engine import fastest
from pdlib.cpu.onednn import faults
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.terms import Term, call, where
from pdlib.desc.checks import axis_index
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.product import Product
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.window import Window
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.sizes import hint, same
from pdlib.graph.trace import active
from pdlib.onnx.file import numpy_type
from pdlib.onnx.operators.geometry import window_over
from pdlib.onnx.operators.indexing import padded_with
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import F32, HELD, Tensor

U8, S8, S32 = map(np.dtype, (np.uint8, np.int8, np.int32))
Ints = Sequence[int]


def per_channel(value: Value, ndim: int) -> Value:
    """One number, or one for each channel, in a shape that broadcasts to an image."""
    return ops.reshape(value, (-1, *[1] * (ndim - 2)))


def _is_single(tensor: Tensor | None) -> bool:
    return tensor is None or same(math.prod(tensor.shape), 1)


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point in a shape that broadcasts to `x`."""
    if _is_single(setting):
        return setting.reshaped(()).value
    axis = axis_index("axis", axis, x.ndim)
    if block_size:
        return ops.take(setting.value, ops.elementwise("floor_divide", ops.iota((x.shape[axis],)), block_size), axis)
    return ops.reshape(setting.value, (-1, *[1] * (x.ndim - axis - 1)))


def _rounded(steps: Value, zero: Value | None, dtype: Any) -> Tensor:
    """`steps` of the grid from its zero, as codes."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    codes = ops.elementwise("rint", steps)
    codes = ops.elementwise("add", codes, zero) if zero else codes
    clipped = ops.compute(lambda x: terms.cast(where(x > low, call("minimum", x, high), low), "s64"), codes)
    return Tensor(dtype, held=clipped)


@rule("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else numpy_type(output_dtype) if output_dtype else U8
    require(HELD.get(dtype) == "s64" and x.dtype == scale.dtype == F32)
    steps = ops.elementwise("div", x.value, _spread(scale, x, axis, block_size))
    return _rounded(steps, _spread(zero, x, axis, block_size) if zero else None, dtype)


@rule("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    dtype = numpy_type(output_dtype) if output_dtype else scale.dtype
    require(dtype in HELD)
    steps = ops.elementwise("sub", x.value, _spread(zero, x, axis, block_size)) if zero else x.value
    value = ops.elementwise("mul", ops.as_float(steps), _spread(scale, x, axis, block_size))
    is_int8 = x.dtype in (U8, S8) and not block_size
    return Tensor(dtype, held=value, codes=(x, scale, zero, axis % max(x.ndim, 1)) if is_int8 else None)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> list[Tensor]:
    def scale_of(low: Term, high: Term) -> Term:
        span = call("maximum", high, 0) - call("minimum", low, 0)
        return where(call("eq", span, 0), 1, span / 255)

    low, high = (ops.reduce(function, x.value, None) for function in ("min", "max"))
    scale = ops.compute(scale_of, low, high)
    zero = _rounded(ops.compute(lambda low, scale: -call("minimum", low, 0) / scale, low, scale), None, U8)
    return [_rounded(ops.elementwise("div", x.value, scale), zero.value, U8), Tensor(F32, held=scale), zero]


def _shifted(codes: Tensor, zero: Tensor | None, dtype: Any) -> tuple[Value, Value | None]:
    """Codes and their zero points, as a vector, moved into the range of `dtype`. Zero points of 0 are None."""
    shift = int(np.iinfo(dtype).min) - int(np.iinfo(codes.dtype).min)
    value = ops.elementwise("add", codes.value, shift) if shift else codes.value
    zero = zero or Tensor.of(np.int64(0))
    if zero.is_known and (zero.array == -shift).all():
        return value, None
    return value, ops.elementwise("add", ops.reshape(zero.value, (-1,)), shift)


def _int8_product(op: Product, src: Value, weights: Value) -> Value:
    """The exact sums for a `src` in the range of u8 and `weights` in that of s8."""
    src = ops.cast(src, "u8")

    def product(weights: Value) -> Value:
        return ops.primitive(op, {"src": src, "weights": ops.cast(weights, "s8")})["dst"]

    node = product(weights).node
    mds = {
        name: MemoryDesc.from_layout(tuple(max(hint(size), 1) for size in value.shape), value.data_type)
        for name, value in {**node.inputs, **node.outputs}.items()
    }
    request = Request(op, node.prop_kind, mds, node.attr)
    if not faults.int8_weights_check(request, fastest(request).name):
        return _widened(node.output)
    # This kernel saturates unless the weights have seven bits, so their last bit gets a product of its own.
    parts = [_widened(product(ops.elementwise(function, weights, 2))) for function in ("floor_divide", "mod")]
    return ops.compute(lambda high, low: high * 2 + low, *parts)


def _widened(sums: Value) -> Value:
    return ops.compute(lambda x: terms.cast(x, "s64"), sums)


def _less(total: Value, first: Value, second: Value) -> Value:
    return ops.compute(lambda total, first, second: total - first * second, total, first, second)


def _integer_linear(x: Tensor, x_zero: Tensor | None, weights: Tensor, zero: Tensor | None, is_swapped: bool) -> Value:
    """`(x - x_zero) @ (weights - zero)` for one zero point of `x`, and one for each output."""
    (src, src_zero), (codes, codes_zero) = _shifted(x, x_zero, U8), _shifted(weights, zero, S8)
    codes = codes if is_swapped else ops.swap_axes(codes)
    rows = ops.reshape(src, (math.prod(x.shape[:-1]), x.shape[-1]))
    total, sums = _int8_product(InnerProduct(), rows, codes), ops.reduce("sum", codes, 1)
    if codes_zero:
        total = _less(total, ops.reduce("sum", rows, 1, keepdims=True), codes_zero)
        sums = _less(sums, codes_zero, ops.extent(x.shape[-1]))
    total = _less(total, src_zero, sums) if src_zero else total
    return ops.reshape(total, (*x.shape[:-1], codes.shape[0]))


def _integer_convolution(
    x: Tensor, x_zero: Tensor | None, weights: Tensor, zero: Tensor | None, window: Window, groups: int
) -> Value:
    require(3 <= x.ndim <= 5 and _is_single(x_zero))
    (src, src_zero), (codes, codes_zero) = _shifted(x, x_zero, U8), _shifted(weights, zero, S8)
    if src_zero:  # padding stands for real zeros
        widths, none = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)], (0,) * (x.ndim - 2)
        src, window = padded_with(src, widths, ops.reshape(src_zero, ())), evolve(window, before=none, after=none)
    op = Convolution(window, groups)
    total, sums = _int8_product(op, src, codes), ops.reduce("sum", codes, tuple(range(1, x.ndim)))
    if codes_zero:
        ones = ops.constant(np.ones(tuple(map(int, codes.shape)), np.int8))
        total = _less(total, _int8_product(op, src, ones), per_channel(codes_zero, x.ndim))
        sums = _less(sums, codes_zero, ops.extent(math.prod(codes.shape[1:])))
    return _less(total, src_zero, per_channel(sums, x.ndim)) if src_zero else total


@rule("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    require(a.dtype in (U8, S8) and b.dtype in (U8, S8))
    if b.ndim == 2 and _is_single(a_zero):
        return Tensor(S32, held=_integer_linear(a, a_zero, b, b_zero, False))
    first = ops.elementwise("sub", a.value, _per_row(a_zero)) if a_zero else a.value
    return Tensor(S32, held=ops.matmul(first, ops.elementwise("sub", b.value, b_zero.value) if b_zero else b.value))


def _per_row(setting: Tensor) -> Value:
    if _is_single(setting):
        return setting.reshaped(()).value
    return ops.reshape(setting.value, (-1, 1)) if setting.ndim == 1 else setting.value


@rule("QLinearMatMul")
def quantised_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = ops.compute(lambda a, b, y: a * b / y, _per_row(a_scale), b_scale.value, _per_row(scale))
    steps = ops.elementwise("mul", matmul_integer(a, b, a_zero, b_zero).value, factor)
    return _rounded(steps, _per_row(zero), zero.dtype)


@rule("ConvInteger")
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_over(x.shape, weights.shape[2:], strides, dilations, pads, auto_pad)
    return Tensor(S32, held=_integer_convolution(x, x_zero, weights, zero, window, group))


@rule("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_over(x.shape, weights.shape[2:], strides, dilations, pads, auto_pad)
    total = _integer_convolution(x, x_zero, weights, weights_zero, window, group)
    total = ops.elementwise("add", total, per_channel(bias.value, x.ndim)) if bias else total
    factor = ops.compute(lambda x, w, y: x * w / y, x_scale.value, weights_scale.value, scale.value)
    return _rounded(ops.elementwise("mul", total, per_channel(factor, x.ndim)), zero.value, zero.dtype)


def _factors(x: Tensor, weights: Tensor, output_axis: int) -> Value | None:
    """What the product of the codes is scaled by for each output, if both tensors were dequantised to allow that."""
    if not x.codes or not weights.codes or active().has_gradients:
        return None
    (_, x_scale, _, _), (codes, scale, _, axis) = x.codes, weights.codes
    if not _is_single(x_scale) or not codes.value.is_fixed or not (_is_single(scale) or axis == output_axis):
        return None
    return ops.elementwise("mul", x_scale.reshaped(()).value, ops.reshape(scale.value, (-1,)))


def dequantised_matmul(x: Tensor, weights: Tensor, is_swapped: bool = False) -> Value | None:
    """`x @ weights` on the codes that both were dequantised from, if they were."""
    if weights.ndim != 2 or not (factors := _factors(x, weights, 0 if is_swapped else 1)):
        return None
    assert x.codes and weights.codes
    total = _integer_linear(x.codes[0], x.codes[2], weights.codes[0], weights.codes[2], is_swapped)
    return ops.elementwise("mul", total, factors)


def dequantised_convolution(x: Tensor, weights: Tensor, window: Window, groups: int) -> Value | None:
    """A convolution on the codes that both tensors were dequantised from, if they were."""
    if not (factors := _factors(x, weights, 0)):
        return None
    assert x.codes and weights.codes
    total = _integer_convolution(x.codes[0], x.codes[2], weights.codes[0], weights.codes[2], window, groups)
    return ops.elementwise("mul", total, per_channel(factors, x.ndim))
