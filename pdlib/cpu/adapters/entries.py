"""The adapters, as entries of the implementation list. An entry's name heads its reason for declining."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from attrs import evolve

from pdlib.cpu.adapters import copies, element_wise, epilogues, narrow, reductions, rewrites, two_steps
from pdlib.cpu.adapters.bias_gradient import separate_bias_gradient
from pdlib.cpu.adapters.deconvolution import long_deconvolution_kernel
from pdlib.cpu.adapters.dequantized import dequantized_matmul
from pdlib.cpu.adapters.group_norm import channels_last_group_norm
from pdlib.cpu.adapters.lrn import lrn_kernel
from pdlib.cpu.adapters.normalization import normalization_kernel
from pdlib.cpu.adapters.shuffle import shuffle_kernel
from pdlib.cpu.entry import PROP_KINDS, Implementation, Offer
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn.kernels import fast_onednn_kernel, onednn_kernels
from pdlib.desc.features import ALL_FEATURES, NO_FEATURES, OPERAND_FEATURES, POST_OP_FEATURES, Features
from pdlib.desc.op import FORWARD
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_FEWEST_LARGE = 2**20  # elements, which repay the compiling

_PRODUCTS = ("inner_product", "matmul", "convolution", "deconvolution")
_NORMALIZATIONS = ("batch_normalization", "group_normalization", "layer_normalization")
_NARROW = frozenset(["int4", "f8"])
_SCALES = frozenset(["data_scales", "rms_norm"])
_PRODUCT_FEATURES = OPERAND_FEATURES | POST_OP_FEATURES


def _unless_badly_pinned(offer: Callable[[Request], Kernel]) -> Offer:
    """`offer`, unless it would hide behind reorders a pinned format that deserves its `PerformanceWarning`."""

    def checked(request: Request) -> Kernel:
        if not any(request.mds[name].size for name in request.writes):
            raise UnimplementedError("there is nothing to write")
        kernel = offer(request)
        if _needs_reorders(kernel, request) and fast_onednn_kernel(request.unpinned()) and _has_onednn_kernel(request):
            raise UnimplementedError("oneDNN is fast in other formats than those pinned")
        return kernel

    return checked


def _needs_reorders(kernel: Kernel, request: Request) -> bool:
    taken = kernel.mds
    return any(md is not taken[name] and not md.is_any and md != taken[name] for name, md in request.mds.items())


def _has_onednn_kernel(request: Request) -> bool:
    try:
        return bool(next(onednn_kernels(request)))
    except UnimplementedError:
        return False


def _by_expressions(
    compose: Callable[[Request, Any], Kernel],
    *kinds: str,
    leads_in_plans: bool = False,
    features: Features = NO_FEATURES,
) -> Implementation:
    """The entry for a kernel made of expressions, which take every type and every plain layout."""

    def offer(request: Request) -> Kernel:
        # A reduction of nothing has no expression. Concat and assemble pass over their empty sources.
        if "src" in request.mds and not request.mds["src"].size:
            raise UnimplementedError("src is empty")
        return compose(request, request.op)

    return Implementation(
        "expressions", _unless_badly_pinned(offer), kinds, leads_in_plans=leads_in_plans, features=features
    )


def _when_large(entry: Implementation, prop_kinds: Collection[str] = PROP_KINDS) -> Implementation:
    """`entry` for the large f32 requests in which it was measured to beat oneDNN."""

    def offer(request: Request) -> Kernel | Iterable[Kernel]:
        mds = request.mds.values()
        if max(md.size for md in mds) < _FEWEST_LARGE or not all(md.is_plain or md.is_any for md in mds):
            raise UnimplementedError("oneDNN comes first for small tensors and for blocked formats")
        return entry.offer(request)

    return evolve(entry, offer=offer, prop_kinds=prop_kinds, dtypes=["f32"])


# Where oneDNN may have a kernel too, but a slower or less exact one.
BEFORE_ONEDNN = [
    Implementation("narrow", narrow.narrow_copy, ["reorder"], features=_NARROW),
    Implementation("transpose", shuffle_kernel, ["shuffle"]),
    _by_expressions(copies.reorder_kernel, "reorder", leads_in_plans=True),
    Implementation("bias", separate_bias_gradient, _PRODUCTS, prop_kinds=["backward_weights"]),
    Implementation(
        "tall",
        _unless_badly_pinned(rewrites.tall_inner_product),
        ["inner_product"],
        prop_kinds=["forward_inference"],
        dtypes=["f32"],
    ),
    _when_large(_by_expressions(element_wise.sum_kernel, "sum")),
    _when_large(_by_expressions(element_wise.prelu_kernel, "prelu")),
    _when_large(_by_expressions(element_wise.eltwise_kernel, "eltwise"), prop_kinds=["backward", "backward_data"]),
]

# oneDNN's kinds as generated expressions, for where it declines or is slow.
AS_EXPRESSIONS = [
    _by_expressions(channels_last_group_norm, "group_normalization", leads_in_plans=True),
    _by_expressions(normalization_kernel, *_NORMALIZATIONS, leads_in_plans=True, features=frozenset(["rms_norm"])),
    _by_expressions(reductions.softmax_kernel, "softmax", leads_in_plans=True),
    _by_expressions(reductions.image_average_kernel, "pooling", leads_in_plans=True),
    _by_expressions(element_wise.prelu_kernel, "prelu", leads_in_plans=True),
    _by_expressions(copies.concat_kernel, "concat", leads_in_plans=True),
    _by_expressions(copies.assemble_kernel, "assemble", leads_in_plans=True),
    _by_expressions(element_wise.sum_kernel, "sum"),
    _by_expressions(element_wise.binary_kernel, "binary", features=POST_OP_FEATURES | {"select"}),
    _by_expressions(element_wise.eltwise_kernel, "eltwise", features=POST_OP_FEATURES),
    _by_expressions(reductions.reduction_kernel, "reduction"),
    _by_expressions(lrn_kernel, "lrn"),
]

# The last resort before NumPy: the request as one or two simpler ones, which go through the whole list again.
AS_OTHER_REQUESTS = [
    Implementation("zeros", long_deconvolution_kernel, ["deconvolution"]),
    Implementation(
        "matmul",
        _unless_badly_pinned(rewrites.inner_product_as_matmul),
        ["inner_product"],
        prop_kinds=FORWARD,
        features=_PRODUCT_FEATURES | {"accumulation_type"},
    ),
    Implementation("bias", _unless_badly_pinned(rewrites.bias_as_post_op), ["matmul"], features=_PRODUCT_FEATURES),
    Implementation(
        "post_ops",
        _unless_badly_pinned(epilogues.separate_ending),
        (*_PRODUCTS, "pooling", "reduction", "resampling"),
        prop_kinds=FORWARD,
        features=_PRODUCT_FEATURES | {"dropout", "accumulation_type"},
    ),
    Implementation(
        "scales", _unless_badly_pinned(two_steps.scaled_result), ["softmax", "layer_normalization"], features=_SCALES
    ),
    Implementation("scales", _unless_badly_pinned(two_steps.scaled_concat), ["concat"], features=_SCALES),
    Implementation(
        "two_convolutions", two_steps.depthwise_post_op, ["convolution"], features=POST_OP_FEATURES | {"depthwise"}
    ),
    Implementation("dequantized", dequantized_matmul, ["matmul"], features=OPERAND_FEATURES),
    Implementation("narrow", narrow.narrow_conversion, ["reorder"], features=_NARROW),
    Implementation("rounding", narrow.stochastic_rounding, ["matmul"], features=ALL_FEATURES),
    Implementation("f32", _unless_badly_pinned(rewrites.through_f32), ["pooling", "resampling", "shuffle", "sum"]),
    Implementation("zero_points", rewrites.shift_then_move, ["reorder"]),
    Implementation("f32", rewrites.reorder_through_f32, ["reorder"]),
    Implementation("epilogue", epilogues.epilogue_kernel, _PRODUCTS, prop_kinds=FORWARD, takes_epilogue=True),
]
