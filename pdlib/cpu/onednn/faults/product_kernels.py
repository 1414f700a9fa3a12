"""The kernels of convolution, deconvolution, inner product and matmul that are passed over."""

import math
from typing import cast

from pdlib.cpu.onednn.faults.record import NOT_REF, Fault, channels, in_c_order, is_int8, tensor
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.window import Window

_CONVOLUTIONS = ("convolution", "deconvolution")  # the second runs on the kernels of the first


def _window(request: Request) -> Window:
    return cast(Convolution, request.op).window


def _is_narrow_and_strided(request: Request) -> bool:
    is_narrow = min(channels(request, "src"), channels(request, "dst")) < 16
    return request.prop_kind == "backward_weights" and is_narrow and max(_window(request).strides) > 1


def _image(request: Request) -> Shape:
    return tensor(request, "src" if request.kind == "convolution" else "dst").shape[2:]


def _short_axes(request: Request) -> list[bool]:
    """For each spatial axis, whether the kernel is longer than the image."""
    return [size < extent for size, extent in zip(_image(request), _window(request).extents, strict=True)]


def _has_small_image(request: Request) -> bool:
    return any(_short_axes(request)) or _image(request)[-1] < _window(request).strides[-1]


def _is_3d(request: Request) -> bool:
    return len(_window(request).kernel) == 3


def _has_one_plane_under_several(request: Request) -> bool:
    return _is_3d(request) and _image(request)[0] == 1 < _window(request).kernel[0]


def _is_channels_last(request: Request) -> bool:
    return all(md == md.channels_last() for md in (tensor(request, "src"), tensor(request, "dst")))


def _has_empty_window(request: Request) -> bool:
    window = _window(request)
    axes = zip(window.before, window.after, window.extents, strict=True)
    return any(max(before, after) >= extent for before, after, extent in axes)


def _skips_outputs(request: Request) -> bool:
    window = _window(request)
    return any(size < stride for size, stride in zip(window.kernel, window.strides, strict=True))


def _flattening_order(md: MemoryDesc) -> list[int]:
    return [axis for axis in md.tag.order if axis and md.shape[axis] > 1]


def _flattens_differently(request: Request) -> bool:
    src, weights = tensor(request, "src"), tensor(request, "weights")
    return src.is_plain and weights.is_plain and _flattening_order(src) != _flattening_order(weights)


def _has_irregular_blocks(request: Request) -> bool:
    src, weights = tensor(request, "src"), tensor(request, "weights")
    if not src.blocks:
        return False
    rows = src.tag._replace(order=(0, *(axis for axis in src.tag.order if axis)))
    # A form of its own has all the outputs in one innermost block, for which there is seldom a tag.
    is_transposed = weights.opaque or any(axis == 0 for axis, _ in weights.blocks)
    return src != src.with_format(rows) or not (is_transposed or weights == weights.with_format(rows))


def _has_inner_batch(request: Request) -> bool:
    src = tensor(request, "src")
    return request.prop_kind == "backward_data" and src.element_strides[0] < math.prod(src.shape[1:])


def _has_batch_in_the_middle(request: Request) -> bool:
    src = tensor(request, "src")
    return src.is_plain and 0 in [axis for axis in src.tag.order if src.shape[axis] > 1][1:-1]


def _has_one_column(request: Request) -> bool:
    return request.mds["dst"].shape[-1] == 1


def _is_transposed(md: MemoryDesc) -> bool:
    return md.is_plain and md.shape[-1] > 1 < md.element_strides[-1]


def _is_regular(dst: MemoryDesc) -> bool:
    return in_c_order(dst) or (dst.ndim == 2 and dst.element_strides[1] == 1)


PASSED_OVER = [
    Fault(
        kinds=(*_CONVOLUTIONS, "inner_product", "matmul"),
        kernel="brg.*avx2",
        when="a `Binary` post-op, with a `Sum` or in int8",
        condition=lambda request: request.attr.operands and (request.attr.has_sum or is_int8(request)),
        reason="its results are wrong",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="jit_1x1",
        when="backward weights, strided, under 16 channels",
        condition=_is_narrow_and_strided,
        reason="it corrupts the heap",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="jit_bf16",
        when="backward weights, and a kernel longer or a stride wider than the image",
        condition=lambda request: request.prop_kind == "backward_weights" and _has_small_image(request),
        reason="its gradients are wrong",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="jit:",
        when="backward weights in 3-D, and a kernel deeper than the image",
        condition=lambda request: (
            request.prop_kind == "backward_weights" and _is_3d(request) and _short_axes(request)[0]
        ),
        reason="its gradients are wrong",
    ),
    Fault(
        kinds=("convolution",),
        kernel="ncsp(_convolution)?:matmul",
        when="backward data, and weights that are not in C order",
        condition=lambda request: request.prop_kind == "backward_data" and not in_c_order(request.mds["weights"]),
        reason="it takes the weights to be in C order",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="sse41",
        when="a `Sum` post-op, channels not a multiple of 8",
        condition=lambda request: request.attr.has_sum and channels(request, "dst") % 8,
        reason="it crashes, or its results are wrong",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="jit_uni_int8",
        when="a `Binary` post-op, channels not a multiple of 8",
        condition=lambda request: request.attr.operands and channels(request, "dst") % 8,
        reason="its results are wrong",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel=NOT_REF,
        when="data with gaps",
        condition=lambda request: any(md.is_plain and not md.is_dense for md in request.mds.values()),
        reason="it overlooks the gaps",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="gemm",
        when="channels-first int8 data",
        condition=lambda request: is_int8(request) and not _is_channels_last(request),
        reason="it takes the data for channels-last",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="brg",
        when="int8 with scales, and a window that holds only padding",
        condition=lambda request: is_int8(request) and request.attr.scales and _has_empty_window(request),
        reason="it applies the wrong scale there",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="brg",
        when="int8 in 3-D",
        condition=lambda request: is_int8(request) and _is_3d(request),
        reason="some of its results are wrong",
    ),
    Fault(
        kinds=_CONVOLUTIONS,
        kernel="brg",
        since=(3, 3),
        when="bf16 or f16 in 3-D, and an image of one plane under a deeper kernel",
        condition=lambda request: request.data_type != "f32" and _has_one_plane_under_several(request),
        reason="with few input channels its results are wrong",
    ),
    Fault(kinds=("deconvolution",), kernel="ncsp", when="always", reason="its results are wrong with plain weights"),
    Fault(
        kinds=("deconvolution",),
        kernel="brgconv_strided",
        when="a `Binary` post-op",
        condition=lambda request: request.attr.operands,
        reason="it reads outside the operand",
    ),
    Fault(
        kinds=("deconvolution",),
        kernel="brgconv_strided",
        when="int8",
        condition=is_int8,
        reason="its results are wrong",
    ),
    Fault(
        kinds=("deconvolution",),
        kernel="^jit",
        when="int8 with a source zero point, or with a kernel shorter than the stride",
        condition=lambda request: is_int8(request) and (_skips_outputs(request) or "src_zero_point" in request.mds),
        reason="its results are wrong",
    ),
    Fault(
        kinds=("inner_product",),
        kernel=NOT_REF,
        when="the source and the weights flatten in different orders, which 3.13 itself may choose",
        condition=_flattens_differently,
        reason="its results are wrong",
    ),
    Fault(
        kinds=("inner_product",),
        kernel="(?<!br)gemm",
        when="a blocked source, unless it and the weights are rows in one order",
        condition=_has_irregular_blocks,
        reason="it takes them for such rows, whatever their outer axes",
    ),
    Fault(
        kinds=("inner_product",),
        kernel=NOT_REF,
        when="the batch is not the outermost axis of `diff_src`",
        condition=_has_inner_batch,
        reason="it fails, or skips elements",
    ),
    Fault(
        kinds=("inner_product",),
        kernel=NOT_REF,
        when="the batch is neither the outermost nor the innermost axis of the source",
        condition=_has_batch_in_the_middle,
        reason="it takes the source for a matrix",
    ),
    Fault(
        kinds=("matmul",),
        kernel=NOT_REF,
        when="a `Binary` post-op, and `dst` transposed, or batched with gaps",
        condition=lambda request: request.attr.operands and not _is_regular(request.mds["dst"]),
        reason="it reads outside the operand",
    ),
    Fault(
        kinds=("matmul",),
        kernel="(?<!br)gemm",
        when="`dst` is one column with gaps",
        condition=lambda request: _has_one_column(request) and not request.mds["dst"].is_dense,
        reason="in int8 it overlooks the gaps",
    ),
    Fault(
        kinds=("matmul",),
        kernel="brg",
        when="a `Binary` post-op, one column, and `src` transposed",
        condition=lambda request: (
            request.attr.operands and _has_one_column(request) and _is_transposed(request.mds["src"])
        ),
        reason="its results are wrong",
    ),
]
