"""Convolution and pooling, in one to three spatial axes."""

from functools import reduce
from typing import Any, Literal

import numpy as np

from pdlib.desc.array_ops.terms import call, index
from pdlib.desc.checks import Shape, expect_ndim, flag, integer, one_of
from pdlib.desc.kinds.convolution import Convolution, Deconvolution, transposed_window_of
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.window import Padding, PerAxis, Window, per_axis
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import same
from pdlib.graph.trace import active
from pdlib.nn.functional.wrapping import batched, on_arrays
from pdlib.tracing.size import size_of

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
    *,
    padding_mode: str = "zeros",
    rank: int = 2,
) -> Value:
    """Convolution with `weight` (out, in / groups, ...)."""
    expect_ndim("weight", weight.shape, rank + 2, rank + 2)
    mode, kernel = PADDING_MODES[one_of("padding_mode", padding_mode, PADDING_MODES)], tuple(map(int, weight.shape[2:]))
    groups = integer("groups", groups, 1)

    def convolve(x: Value) -> Value:
        _expect_channels(x, weight.shape[1] * groups)
        expect_pixels(x)
        window = _window(x, kernel, stride, dilation, padding)
        if mode:
            x = ops.pad_with_own(x, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)], mode)
            window = _window(x, kernel, stride, dilation, 0)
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
    *,
    rank: int = 2,
) -> Value:
    """Transposed convolution with `weight` (in, out / groups, ...)."""
    expect_ndim("weight", weight.shape, rank + 2, rank + 2)
    (channels, per_group, *kernel), groups = map(int, weight.shape), integer("groups", groups, 1)
    if channels % groups:
        raise ShapeError(f"groups: expected a divisor of the {channels} input channels, got {groups}")
    grouped = ops.swap_axes(ops.reshape(weight, (groups, channels // groups, per_group, *kernel)), 1, 2)
    weights = grouped if groups > 1 else ops.reshape(grouped, grouped.shape[1:])

    def convolve(x: Value) -> Value:
        _expect_channels(x, channels)
        window = transposed_window_of(x.shape, weight.shape, *_steps(stride, dilation, rank), padding, output_padding)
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
    *,
    rank: int = 2,
) -> Value:
    """The largest value in each window. `stride` defaults to `kernel_size`."""

    def pool(x: Value) -> Value:
        window = _window(x, kernel_size, kernel_size if stride is None else stride, dilation, padding, ceil_mode)
        return ops.primitive(Pooling("max", window, flag("ceil_mode", ceil_mode), keeps_nan=True), {"src": x})["dst"]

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
    *,
    rank: int = 2,
) -> Value:
    """The mean of each window. `stride` defaults to `kernel_size`."""

    def pool(x: Value) -> Value:
        window = _window(x, kernel_size, kernel_size if stride is None else stride, 1, padding, ceil_mode)
        counts_padding = flag("count_include_pad", count_include_pad) or divisor_override is not None
        algorithm = "avg_include_padding" if counts_padding else "avg_exclude_padding"
        op = Pooling(algorithm, window, flag("ceil_mode", ceil_mode))
        pooled = ops.primitive(op, {"src": x})["dst"]
        if divisor_override is None:
            return pooled
        axes = zip(window.padded(x.shape[2:]), pooled.shape[2:], window.strides, window.kernel, strict=True)
        counts = [
            np.minimum(int(size) - stride * np.arange(int(count)), kernel) for size, count, stride, kernel in axes
        ]
        factors = reduce(np.multiply.outer, counts) / integer("divisor_override", divisor_override, 1)
        return ops.elementwise("mul", pooled, ops.constant(factors.astype(np.float32)))

    return batched(input, rank, pool)


@on_arrays
def adaptive_avg_pool(input: Value, output_size: Any, *, rank: int = 2) -> Value:
    """The mean over `output_size` windows along each spatial axis. None keeps an axis as it is."""

    def pool(x: Value) -> Value:
        wanted = output_size if isinstance(output_size, tuple) else (output_size,) * rank
        if len(wanted) != rank:
            raise ShapeError(
                f"output_size: expected one integer, or one for each of {rank} spatial axes, got {output_size!r}"
            )
        expect_pixels(x)
        counts = {
            axis: checked_size("output_size", size_of(count), 1)
            for axis, count in enumerate(wanted, 2)
            if count is not None
        }
        x = ops.reduce("mean", x, [axis for axis, count in counts.items() if same(count, 1)], keepdims=True)
        for axis, count in counts.items():
            x = x if same(x.shape[axis], count) else _window_means(x, axis, count)
        return x

    return batched(input, rank, pool)


def _window_means(x: Value, axis: int, count: int) -> Value:
    """Window `i` of `count` reaches from `floor(i * size / count)` to `ceil((i + 1) * size / count)`."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if size % count == 0:
        return ops.reduce("mean", ops.reshape(x, (*before, count, size // count, *after)), axis + 1)
    ones, scalars = (1,) * len(after), (ops.extent(size), ops.extent(count))
    starts = ops.compute(lambda size, count: call("floor_divide", index(0) * size, count), *scalars, shape=(count, 1))
    stops = ops.compute(
        lambda size, count: -call("floor_divide", (-1 - index(0)) * size, count), *scalars, shape=(count, 1)
    )
    positions = ops.elementwise("add", starts, ops.iota((1, size // count + 2), 1))
    is_inside = ops.reshape(ops.elementwise("lt", positions, stops), (*positions.shape, *ones))
    taps = ops.select(is_inside, ops.take(x, ops.elementwise("minimum", positions, size - 1), axis), 0.0)
    return ops.elementwise(
        "div", ops.reduce("sum", taps, axis + 1), ops.reshape(ops.elementwise("sub", stops, starts), (count, *ones))
    )


def _steps(stride: PerAxis, dilation: PerAxis, rank: int) -> tuple[Shape, Shape]:
    return per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)


def _window(
    x: Value, kernel_size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding, ceil_mode: bool = False
) -> Window:
    """The window over `x`, checked under PyTorch's names."""
    sizes, rank = x.shape[2:], x.ndim - 2
    window = Window.over(sizes, per_axis("kernel_size", kernel_size, rank), *_steps(stride, dilation, rank), padding)
    Pooling("max", window, bool(ceil_mode)).full_window(sizes).output_sizes(sizes, "input")
    return window


def _expect_channels(x: Value, channels: int) -> None:
    if x.shape[1] != channels:
        raise ShapeError(f"input: expected {channels} channels along axis 1, got shape {x.shape}")


def expect_pixels(x: Value) -> None:
    """Refuse (N, C, ...) data with an empty spatial axis."""
    if 0 in x.shape[2:]:
        raise ShapeError(f"input: expected spatial axes that are not empty, got shape {x.shape}")
