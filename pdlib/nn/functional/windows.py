"""Convolution and pooling, in one to three spatial axes."""

import math
from functools import reduce
from typing import Any, Literal

import numpy as np

from pdlib.desc.checks import expect_ndim, flag, integer, one_of
from pdlib.desc.kinds.convolution import Convolution, Deconvolution, transposed_window_of, window_of
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.window import Padding, PerAxis, Window, per_axis
from pdlib.errors import ShapeError
from pdlib.graph import host, ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn.functional.wrapping import batched, on_arrays

# PyTorch's names for NumPy's modes. Zeros are left to oneDNN.
PADDING_MODES: dict[str, Literal["reflect", "edge", "wrap"] | None] = {
    "zeros": None,
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@on_arrays
def conv(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    rank: int = 2,
) -> Value:
    """Convolution with `weight` (out, in / groups, ...)."""
    expect_ndim("weight", weight.shape, rank + 2, rank + 2)
    mode = PADDING_MODES[one_of("padding_mode", padding_mode, PADDING_MODES)]

    def convolve(x: Value) -> Value:
        _expect_channels(x, weight.shape[1] * integer("groups", groups, 1))
        window = window_of(x.shape, weight.shape, stride, dilation, padding)
        if mode:
            _expect_pixels(x)
            for axis, widths in enumerate(zip(window.before, window.after, strict=True), 2):
                positions = np.pad(np.arange(x.shape[axis]), widths, mode)
                x = ops.take(x, ops.constant(positions), axis) if any(widths) else x
            window = window_of(x.shape, weight.shape, stride, dilation, 0)
        op = Convolution(window, groups, "auto" if active().winograd else "direct")
        return ops.primitive(op, {"src": x, "weights": weight, "bias": bias})["dst"]

    return batched(input, rank, convolve)


@on_arrays
def conv_transpose(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    rank: int = 2,
) -> Value:
    """Transposed convolution with `weight` (in, out / groups, ...)."""
    expect_ndim("weight", weight.shape, rank + 2, rank + 2)
    channels, per_group, *kernel = weight.shape
    if channels % integer("groups", groups, 1):
        raise ShapeError(f"groups: expected a divisor of the {channels} input channels, got {groups}")
    grouped = ops.swap_axes(ops.reshape(weight, (groups, channels // groups, per_group, *kernel)), 1, 2)
    weights = grouped if groups > 1 else ops.reshape(grouped, grouped.shape[1:])

    def convolve(x: Value) -> Value:
        _expect_channels(x, channels)
        window = transposed_window_of(x.shape, weight.shape, stride, dilation, padding, output_padding)
        return ops.primitive(Deconvolution(window, groups), {"src": x, "weights": weights, "bias": bias})["dst"]

    return batched(input, rank, convolve)


@on_arrays
def max_pool(
    input: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    rank: int = 2,
) -> Value:
    """The largest value in each window. `stride` defaults to `kernel_size`."""

    def pool(x: Value) -> Value:
        window = Window.over(x.shape[2:], kernel_size, kernel_size if stride is None else stride, dilation, padding)
        op = Pooling("max", window, flag("ceil_mode", ceil_mode))
        pooled = ops.primitive(op, {"src": x})["dst"]
        return ops.mended(host.max_pool_nan, pooled, x, scalars=(op.full_window(x.shape[2:]),))

    return batched(input, rank, pool)


@on_arrays
def avg_pool(
    input: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    rank: int = 2,
) -> Value:
    """The mean of each window. `stride` defaults to `kernel_size`."""

    def pool(x: Value) -> Value:
        window = Window.over(x.shape[2:], kernel_size, kernel_size if stride is None else stride, 1, padding)
        counts_padding = flag("count_include_pad", count_include_pad) or divisor_override is not None
        algorithm = "avg_include_padding" if counts_padding else "avg_exclude_padding"
        op = Pooling(algorithm, window, flag("ceil_mode", ceil_mode))
        pooled = ops.primitive(op, {"src": x})["dst"]
        if divisor_override is None:
            return pooled
        axes = zip(window.padded(x.shape[2:]), pooled.shape[2:], window.strides, window.kernel, strict=True)
        counts = [np.minimum(size - stride * np.arange(count), kernel) for size, count, stride, kernel in axes]
        factors = reduce(np.multiply.outer, counts) / integer("divisor_override", divisor_override, 1)
        return ops.binary("mul", pooled, ops.constant(factors))

    return batched(input, rank, pool)


@on_arrays
def adaptive_avg_pool(input: Value, output_size: Any, rank: int = 2) -> Value:
    """The mean over `output_size` windows along each spatial axis. None keeps an axis as it is."""

    def pool(x: Value) -> Value:
        sizes, wanted = x.shape[2:], output_size
        if isinstance(wanted, tuple) and len(wanted) == rank:
            wanted = [size if count is None else count for size, count in zip(sizes, wanted, strict=True)]
        _expect_pixels(x)
        counts = per_axis("output_size", wanted, rank)
        kernel = [1 if size % count else size // count for size, count in zip(sizes, counts, strict=True)]
        if math.prod(kernel) != 1:
            op = Pooling("avg_exclude_padding", Window.over(sizes, kernel, kernel, 1, 0))
            x = ops.primitive(op, {"src": x})["dst"]
        for axis, (size, count) in enumerate(zip(x.shape[2:], counts, strict=True), 2):
            if size != count:
                parts = [ops.narrow(x, axis, at * size // count, -(-(at + 1) * size // count)) for at in range(count)]
                x = ops.concatenate([ops.reduce("mean", part, axis, keepdims=True) for part in parts], axis)
        return x

    return batched(input, rank, pool)


def _expect_channels(x: Value, channels: int) -> None:
    if x.shape[1] != channels:
        raise ShapeError(f"input: expected {channels} channels along axis 1, got shape {x.shape}")


def _expect_pixels(x: Value) -> None:
    if 0 in x.shape[2:]:
        raise ShapeError(f"input: expected spatial axes that are not empty, got shape {x.shape}")
