"""The implementation list: who is asked to run a request, and in which order.

The first kernel that is not slow wins. Descriptors ask in the order below, and plans first ask the entries with
`leads_in_plans`. The generated kernels all lead, and decline where oneDNN is faster.
"""

from __future__ import annotations

from collections.abc import Iterable

from pdlib.cpu.adapters import entries as adapters
from pdlib.cpu.adapters.dilation import phases_kernel
from pdlib.cpu.adapters.empty import empty_kernel
from pdlib.cpu.adapters.int8_epilogues import int8_epilogue_kernel
from pdlib.cpu.adapters.overlapping import overlapping_kernel
from pdlib.cpu.entry import Implementation, Offer
from pdlib.cpu.generated import indexing, pooling
from pdlib.cpu.generated.attention.kernel import attention_kernel
from pdlib.cpu.generated.checks import refuse_nan_kernel
from pdlib.cpu.generated.depthwise import depthwise_kernel
from pdlib.cpu.generated.expression.kernel import expression_kernel
from pdlib.cpu.generated.product.kernel import product_kernel
from pdlib.cpu.generated.recurrence.kernel import recurrence_kernel
from pdlib.cpu.generated.winograd.kernel import winograd_kernels
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn.kernels import onednn_kernels
from pdlib.cpu.onednn.rnn.kernels import rnn_kernels
from pdlib.cpu.opaque import reorder_transformed
from pdlib.cpu.reference.array_ops import reference_kernel
from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.features import ALL_FEATURES
from pdlib.desc.op import FORWARD
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def _onednn_offer(request: Request) -> Iterable[Kernel]:
    if isinstance(request.op, ArrayOp):
        raise UnimplementedError("it has no such kind")
    if getattr(request.op, "algorithm", "") == "winograd":
        raise UnimplementedError("it has no Winograd convolution on this CPU")
    return rnn_kernels(request) if request.kind == "rnn" else onednn_kernels(request)


def _generated(name: str, offer: Offer, *kinds: str, takes_epilogue: bool = False) -> Implementation:
    return Implementation(name, offer, kinds, leads_in_plans=True, takes_epilogue=takes_epilogue)


def _forward_f32_convolution(name: str, offer: Offer) -> Implementation:
    return Implementation(
        name, offer, ["convolution"], prop_kinds=FORWARD, dtypes=["f32"], leads_in_plans=True, takes_epilogue=True
    )


IMPLEMENTATIONS = [
    Implementation("empty", empty_kernel, leads_in_plans=True, features=ALL_FEATURES),
    Implementation("transform", reorder_transformed, ["reorder"], leads_in_plans=True, features=frozenset(["int4"])),
    _generated("winograd", winograd_kernels, "convolution", takes_epilogue=True),
    *adapters.BEFORE_ONEDNN,
    Implementation("onednn", _onednn_offer, features=ALL_FEATURES - {"depthwise"}),
    _generated("expression", expression_kernel, "expression"),
    _forward_f32_convolution("phases", phases_kernel),
    _forward_f32_convolution("overlapping", overlapping_kernel),
    _generated("product", product_kernel, "inner_product", "matmul", "convolution", takes_epilogue=True),
    _generated("narrow", product_kernel, "narrow_product", takes_epilogue=True),
    _generated("depthwise", depthwise_kernel, "convolution", takes_epilogue=True),
    _generated("attention", attention_kernel, "attention"),
    _generated("recurrence", recurrence_kernel, "rnn"),
    _generated("pooling", pooling.pooling_kernel, "pooling"),
    _generated("gather", indexing.gather_kernel, "gather"),
    _generated("scatter", indexing.scatter_kernel, "scatter"),
    _generated("refuse_nan", refuse_nan_kernel, "refuse_nan"),
    _generated("last_writers", indexing.last_writers_kernel, "last_writers"),
    _generated("running_sum", indexing.running_sum_kernel, "running_sum"),
    Implementation("int8", int8_epilogue_kernel, ["inner_product", "convolution"], dtypes=["u8"], takes_epilogue=True),
    *adapters.AS_EXPRESSIONS,
    *adapters.AS_OTHER_REQUESTS,
    Implementation("numpy", reference_kernel),
]
