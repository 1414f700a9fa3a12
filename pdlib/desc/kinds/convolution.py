"""Convolution and deconvolution, in one to three spatial axes."""

from collections.abc import Mapping
from typing import Any, cast

from attrs import evolve, frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, integer, one_of
from pdlib.desc.kinds.product import Product, product_passes
from pdlib.desc.op import Descs, OptionalTensor, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import WeightQueries
from pdlib.desc.window import Padding, PerAxis, Window, per_axis
from pdlib.errors import ShapeError


@frozen
class Convolution(Product):
    """The declaration of convolution."""

    window: Window
    groups: int = 1
    algorithm: str = "direct"

    kind = "convolution"
    passes = product_passes("algorithm", "strides dilates l r")

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return {
            "src": Tensor("nc*"),
            "weights": Tensor("goi*" if self.groups > 1 else "oi*", "weights"),
            "bias": Tensor("x", "vector", optional=True),
            "dst": Tensor("nc*"),
        }

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        if name != "weights" or self.groups == 1 or len(shape) != len(self.window.kernel) + 2:
            return shape
        if shape[0] % self.groups:
            raise ShapeError(f"groups: expected a divisor of the {shape[0]} output channels, got {self.groups}")
        return (self.groups, shape[0] // self.groups, *shape[1:])

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        (batch, channels, *sizes), groups, kernel = shapes["src"], self.groups, self.window.kernel
        if channels % groups:
            raise ShapeError(f"groups: expected a divisor of the {channels} input channels, got {groups}")
        per_group = shapes["weights"][-len(kernel) - 2]
        return {
            "weights": (*([groups] if groups > 1 else []), per_group, channels // groups, *kernel),
            "bias": (groups * per_group,),
            "dst": (batch, groups * per_group, *self.output_sizes(tuple(sizes))),
        }

    def output_sizes(self, sizes: Shape) -> Shape:
        """The spatial sizes of dst."""
        return self.window.output_sizes(sizes)

    def output_channel_mask(self, mds: Descs) -> int:
        return 3 if self.groups > 1 else 1

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"{self.kind}_direct", **self.window.c_scalars()}


@frozen
class Deconvolution(Convolution):
    """The declaration of deconvolution. Its window slides over dst; output padding is taken off `window.after`."""

    kind = "deconvolution"

    def output_sizes(self, sizes: Shape) -> Shape:
        window = self.window
        axes = zip(sizes, window.strides, window.extents, window.before, window.after, strict=True)
        result = tuple((size - 1) * stride + extent - before - after for size, stride, extent, before, after in axes)
        if min(result) < 1 or 0 in sizes:
            raise ShapeError(f"padding: expected an output of at least 1, got {result} from {sizes} with {window}")
        return result


def window_of(src: Shape, weights: Shape, strides: PerAxis, dilations: PerAxis, padding: Padding) -> Window:
    """The window with which `weights` slide over `src`."""
    expect_ndim("src", src, 3, 5)
    expect_ndim("weights", weights, len(src), len(src) + 1)
    return Window.over(src[2:], weights[2 - len(src) :], strides, dilations, padding)


def transposed_window_of(
    src: Shape, weights: Shape, strides: PerAxis, dilations: PerAxis, padding: Padding, output_padding: PerAxis
) -> Window:
    """The window of a deconvolution. With "same" and "causal", dst is `strides` times as large as src."""
    is_automatic = isinstance(padding, str) and padding in ("same", "causal")
    window = window_of(src, weights, strides, dilations, 0 if is_automatic else padding)
    if is_automatic:
        totals = [extent - stride for extent, stride in zip(window.extents, window.strides, strict=True)]
        before = tuple(max(total, 0) // 2 if padding == "same" else 0 for total in totals)
        window = evolve(window, before=before, after=tuple(map(int.__sub__, totals, before)))
    extra = per_axis("output_padding", output_padding, len(src) - 2, low=0)
    limits = tuple(map(max, window.strides, window.dilations))
    if any(map(int.__ge__, extra, limits)):
        raise ShapeError(f"output_padding: expected less than the stride or dilation {limits}, got {extra}")
    return evolve(window, after=tuple(map(int.__sub__, window.after, extra)))


class _Queries(WeightQueries):
    @property
    def groups(self) -> int:
        """The number of groups."""
        return self._shape("weights")[0] if len(self._shape("weights")) > self.ndims else 1

    @property
    def window(self) -> Window:
        """The kernel size, strides, dilations and resolved padding."""
        return cast(Convolution, self.request.op).window


class ConvolutionFwdPD(_Queries, op=Convolution):
    """Convolution of `src` (N, C, ...) with `weights` (O, C / groups, ...).

    `padding` is an int, an int or a (before, after) pair for each axis, "same", "valid" or "causal".
    `algorithm` is "direct", "winograd" (3x3, stride 1) or "auto", which takes Winograd where it is faster.
    """

    def __init__(
        self,
        src: TensorLike,
        weights: TensorLike,
        bias: OptionalTensor = None,
        dst: TensorLike | None = None,
        *,
        strides: PerAxis = 1,
        dilations: PerAxis = 1,
        padding: Padding = 0,
        groups: int = 1,
        algorithm: str = "direct",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        shapes = as_memory_desc("src", src).shape, as_memory_desc("weights", weights).shape
        window, groups = window_of(*shapes, strides, dilations, padding), integer("groups", groups, 1)
        op = Convolution(window, groups, one_of("algorithm", algorithm, ("direct", "winograd", "auto")))
        self._describe(op, prop_kind, attr, src=src, weights=weights, bias=bias, dst=dst)


class ConvolutionBwdDataPD(_Queries, BackwardPD, op=Convolution, pass_name="backward_data"):
    """`diff_src` from `diff_dst` and `weights`."""


class ConvolutionBwdWeightsPD(_Queries, BackwardPD, op=Convolution, pass_name="backward_weights"):
    """`diff_weights` and `diff_bias` from `src` and `diff_dst`."""


class DeconvolutionFwdPD(_Queries, op=Deconvolution):
    """Transposed convolution of `src` (N, C, ...) with `weights` in oneDNN's order, (O, C / groups, ...).

    `padding` is cut from dst, and `output_padding` is added after it.
    """

    def __init__(
        self,
        src: TensorLike,
        weights: TensorLike,
        bias: OptionalTensor = None,
        dst: TensorLike | None = None,
        *,
        strides: PerAxis = 1,
        dilations: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        shapes = as_memory_desc("src", src).shape, as_memory_desc("weights", weights).shape
        window = transposed_window_of(*shapes, strides, dilations, padding, output_padding)
        op = Deconvolution(window, integer("groups", groups, 1))
        self._describe(op, prop_kind, attr, src=src, weights=weights, bias=bias, dst=dst)


class DeconvolutionBwdDataPD(_Queries, BackwardPD, op=Deconvolution, pass_name="backward_data"):
    """`diff_src` from `diff_dst` and `weights`."""


class DeconvolutionBwdWeightsPD(_Queries, BackwardPD, op=Deconvolution, pass_name="backward_weights"):
    """`diff_weights` and `diff_bias` from `src` and `diff_dst`."""
