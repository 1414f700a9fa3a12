"""Convolution and pooling."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from pdlib.desc.array_ops.terms import call, index, where
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.convolution import Convolution, Deconvolution
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.window import Window
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.onnx.operators.geometry import window_over
from pdlib.onnx.operators.quantised import dequantised_convolution, per_channel
from pdlib.onnx.operators.table import optional, require, rule
from pdlib.onnx.tensor import S64, Tensor

Ints = Sequence[int]


@rule("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require(3 <= x.ndim <= 5)
    window = window_over(x.shape, weights.shape[2:], strides, dilations, pads, auto_pad)
    if result := dequantised_convolution(x, weights, window, group):
        return ops.elementwise("add", result, per_channel(bias.value, x.ndim)) if bias else result
    op = Convolution(window, group, "auto" if active().winograd else "direct")
    return ops.primitive(op, {"src": x.value, "weights": weights.value, "bias": optional(bias)})["dst"]


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require(3 <= x.ndim <= 5)
    (channels, per_group, *kernel), rank = map(int, weights.shape), x.ndim - 2
    window = window_over(x.shape, kernel, strides, dilations, pads, "VALID" if auto_pad == "VALID" else "NOTSET")
    extra, before, after = output_padding or [0] * rank, window.before, window.after
    if output_shape or auto_pad.startswith("SAME"):
        totals = [
            extent + more - step for extent, more, step in zip(window.extents, extra, window.strides, strict=True)
        ]
        if output_shape:
            axes = zip(totals, x.shape[2:], window.strides, output_shape[-rank:], strict=True)
            totals = [total + int(size) * step - wanted for total, size, step, wanted in axes]
        else:
            totals = [max(total, 0) for total in totals]
        before = tuple(max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0) for total in totals)
        after = tuple(total - first for total, first in zip(totals, before, strict=True))
    window = evolve(window, before=before, after=tuple(last - more for last, more in zip(after, extra, strict=True)))
    grouped = ops.swap_axes(ops.reshape(weights.value, (group, channels // group, per_group, *kernel)), 1, 2)
    swapped = grouped if group > 1 else ops.reshape(grouped, grouped.shape[1:])
    inputs = {"src": x.value, "weights": swapped, "bias": optional(bias)}
    return ops.primitive(Deconvolution(window, group), inputs)["dst"]


def _pooled(algorithm: str, value: Value, window: Window, ceil_mode: int) -> Value:
    require(3 <= value.ndim <= 5)
    require(all(pad < extent for pad, extent in zip(window.before + window.after, window.extents * 2, strict=True)))
    op = Pooling(algorithm, window, bool(ceil_mode), keeps_nan=algorithm == "max")
    return ops.primitive(op, {"src": value})["dst"]


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Tensor]:
    window = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    y = x.like(ops.cast(_pooled("max", ops.as_float(x.value), window, ceil_mode), x.value.data_type))
    if outputs == 1:
        return [y]
    full_window = Pooling("max", window, bool(ceil_mode)).full_window(sizes := tuple(map(int, x.shape[2:])))
    return [y, Tensor(S64, held=_positions(x.value, y.value, sizes, full_window, bool(storage_order)))]


def _positions(x: Value, largest: Value, sizes: Shape, window: Window, is_by_columns: bool) -> Value:
    """Where in the flattened `x` each window first has its largest value."""
    rank, planes, pixels = len(sizes), x.shape[0] * x.shape[1], math.prod(sizes)
    # Each has the axes of the output, and then those of the kernel.
    taps = [
        np.expand_dims(table, [other for other in range(2 * rank) if other % rank != axis])
        for axis, table in enumerate(window.taps(sizes))
    ]
    is_inside = np.all(np.broadcast_arrays(*((at >= 0) & (at < size) for at, size in zip(taps, sizes, strict=True))), 0)
    offsets = np.ravel_multi_index(taps, sizes, mode="clip").reshape(-1, math.prod(window.kernel))
    flat, is_open = ops.constant(offsets), ops.constant(is_inside.reshape(offsets.shape))
    first = ops.compute(
        lambda x, largest, at, is_open: where(is_open & (call("eq", x, largest) | call("ne", x, x)), at, pixels - 1),
        ops.take(ops.reshape(x, (planes, pixels)), flat, 1),
        ops.reshape(largest, (planes, len(offsets), 1)),
        flat,
        is_open,
    )
    found = ops.reduce("min", first, 2)
    if is_by_columns:
        found = ops.take(ops.constant(np.arange(pixels).reshape(sizes, order="F").ravel()), found)
    return ops.reshape(ops.compute(lambda at: at + index(0) * pixels, found), largest.shape)


@rule("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    # Only with all three does ONNX's divisor for a partial window differ from PyTorch's.
    require(not (ceil_mode and count_include_pad and max(dilations, default=1) > 1))
    window = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    return _pooled("avg_include_padding" if count_include_pad else "avg_exclude_padding", x.value, window, ceil_mode)


@rule("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    means = _pooled("avg_include_padding", ops.compute(lambda x: call("pow", call("abs", x), p), x.value), window, 0)
    return ops.compute(lambda mean: call("pow", mean * math.prod(kernel_shape), 1 / p), means)
