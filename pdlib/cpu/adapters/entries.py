"""The adapters, as entries of the implementation list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pdlib.cpu.adapters import formulas, rewrites
from pdlib.cpu.adapters.deconvolution import long_deconvolution_kernel
from pdlib.cpu.adapters.group_norm import group_norm_kernel
from pdlib.cpu.adapters.lrn import lrn_kernel
from pdlib.cpu.adapters.shuffle import shuffle_kernel
from pdlib.cpu.entry import PROP_KINDS, Implementation, Offer
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn.native import fast_native_kernel, native_kernels
from pdlib.desc.op import FORWARD
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def _fallback(offer: Callable[[Request], Kernel]) -> Offer:
    """An offer that leaves a badly pinned format to its PerformanceWarning, and does not hide it behind reorders."""

    def checked(request: Request) -> Kernel:
        if not any(md.size for name, md in request.mds.items() if name in request.writes):
            raise UnimplementedError("there is nothing to write")
        kernel = offer(request)
        is_moved = any(not md.is_any and md != kernel.mds[name] for name, md in request.mds.items())
        if is_moved and fast_native_kernel(request.unpinned()) and _has_native_kernel(request):
            raise UnimplementedError("oneDNN is fast in other formats than those pinned")
        return kernel

    return checked


def _has_native_kernel(request: Request) -> bool:
    try:
        return bool(next(native_kernels(request)))
    except UnimplementedError:
        return False


def _composed(kind: str, compose: Callable[[Request, Any], Kernel], *prop_kinds: str) -> Implementation:
    """The entry for a kernel written for f32 alone. The entries after it bring other types and post-ops to it."""

    def offer(request: Request) -> Kernel:
        if request.attr.post_ops or any(md.data_type != "f32" or not md.size for md in request.mds.values()):
            raise UnimplementedError("it covers only f32 tensors with elements, and no post-ops")
        return compose(request, request.op)

    return Implementation("composed", _fallback(offer), [kind], prop_kinds or PROP_KINDS)


_POST_OP_KINDS = (
    *("inner_product", "matmul", "convolution", "deconvolution"),
    *("binary", "eltwise", "pooling", "reduction", "resampling"),
)
_WIDENED_KINDS = (
    *("batch_normalization", "group_normalization", "layer_normalization", "lrn", "softmax", "prelu"),
    *("binary", "eltwise", "pooling", "reduction", "resampling", "shuffle", "sum"),
)


BEFORE_ONEDNN = [
    Implementation("transpose", shuffle_kernel, ["shuffle"]),
    _composed("sum", formulas.sum_kernel),
    Implementation("tall", _fallback(rewrites.tall_inner_product), ["inner_product"], ["forward_inference"], ["f32"]),
]
# These serve where oneDNN declines or is slow.
AFTER_ONEDNN = [
    _composed("binary", formulas.binary_kernel),
    _composed("eltwise", formulas.round_backward_kernel, "backward"),
    _composed("group_normalization", group_norm_kernel),
    _composed("lrn", lrn_kernel),
    _composed("prelu", formulas.prelu_kernel),
    _composed("reduction", formulas.reduction_kernel),
    _composed("softmax", formulas.softmax_backward_kernel, "backward"),
    Implementation("zeros", long_deconvolution_kernel, ["deconvolution"]),
    Implementation("matmul", _fallback(rewrites.inner_product_as_matmul), ["inner_product"], FORWARD),
    Implementation("bias", _fallback(rewrites.bias_as_post_op), ["matmul"]),
    Implementation("post_ops", _fallback(rewrites.separate_post_ops), _POST_OP_KINDS, FORWARD),
    Implementation("f32", _fallback(rewrites.through_f32), _WIDENED_KINDS),
    Implementation("zero_points", rewrites.shift_then_move, ["reorder"]),
    Implementation("f32", rewrites.reorder_through_f32, ["reorder"]),
]
