"""The implementation list: who is asked to run a request, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

from attrs import frozen

from pdlib.cpu.composed import formulas, rewrites
from pdlib.cpu.composed.deconvolution import long_deconvolution_kernel
from pdlib.cpu.composed.empty import empty_kernel
from pdlib.cpu.composed.group_norm import group_norm_kernel
from pdlib.cpu.composed.lrn import lrn_kernel
from pdlib.cpu.composed.pooling import pooling_kernel
from pdlib.cpu.composed.rnn import rnn_kernels
from pdlib.cpu.composed.shuffle import shuffle_kernel
from pdlib.cpu.composed.winograd.kernel import winograd_kernels
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.native import fast_native_kernel, native_kernels
from pdlib.cpu.opaque import reorder_transformed
from pdlib.desc.checks import one_of
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.op import FORWARD
from pdlib.desc.primitive_desc import known_kinds
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError, UnimplementedError

PROP_KINDS = (*FORWARD, "backward", "backward_data", "backward_weights")

Offer = Callable[[Request], Kernel | Iterable[Kernel]]


@frozen(eq=False)
class Implementation:
    """An entry of the list. `offer` returns its kernels for a request, or raises `UnimplementedError` to decline."""

    name: str
    offer: Offer
    kinds: Collection[str] | None = None
    prop_kinds: Collection[str] = PROP_KINDS
    dtypes: Collection[str] = tuple(DTYPES)

    def unregister(self) -> None:
        """Take the entry off the list. Descriptors that chose it keep it."""
        IMPLEMENTATIONS[:] = [entry for entry in IMPLEMENTATIONS if entry is not self]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.unregister()


def _onednn_kernels(request: Request) -> Iterable[Kernel]:
    if getattr(request.op, "algorithm", "") == "winograd" and request.prop_kind != "backward_weights":
        raise UnimplementedError("it has no Winograd convolution on this CPU")
    return rnn_kernels(request) if request.kind == "rnn" else native_kernels(request)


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

# The first kernel that is not slow wins. An entry after "onednn" serves where oneDNN declines or is slow.
IMPLEMENTATIONS = [
    Implementation("empty", empty_kernel),
    Implementation("transform", reorder_transformed, ["reorder"]),
    Implementation("winograd", winograd_kernels, ["convolution"], (*FORWARD, "backward_data"), ["f32"]),
    Implementation("transpose", shuffle_kernel, ["shuffle"]),
    _composed("sum", formulas.sum_kernel),
    Implementation("tall", _fallback(rewrites.tall_inner_product), ["inner_product"], ["forward_inference"], ["f32"]),
    Implementation("onednn", _onednn_kernels),
    _composed("binary", formulas.binary_kernel),
    _composed("eltwise", formulas.round_backward_kernel, "backward"),
    _composed("group_normalization", group_norm_kernel),
    _composed("lrn", lrn_kernel),
    _composed("pooling", pooling_kernel),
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


def register_implementation(
    name: str,
    offer: Offer,
    *,
    kind: str,
    prop_kinds: Collection[str] = PROP_KINDS,
    dtypes: Collection[str] = tuple(DTYPES),
) -> Implementation:
    """Put an implementation of one `kind` at the head of the list, for the passes and source types named.

    `offer(request)` returns a kernel, such as one from `numpy_kernel`, or raises `UnimplementedError` with its reason.
    The result has `unregister()`, and does that by itself at the end of a `with` block.
    """
    if not callable(offer):
        raise ArgumentError(f"offer: expected a function of a request, got {offer!r}")
    entry = Implementation(
        name,
        offer,
        [one_of("kind", kind, known_kinds())],
        [one_of("prop_kinds", prop_kind, PROP_KINDS) for prop_kind in prop_kinds],
        [one_of("dtypes", dtype, DTYPES) for dtype in dtypes],
    )
    IMPLEMENTATIONS.insert(0, entry)
    return entry
