"""The implementation list: who is asked to run a request, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Self

from attrs import frozen

from pdlib.cpu.adapters.dilation import phases_kernel
from pdlib.cpu.adapters.empty import empty_kernel
from pdlib.cpu.adapters.entries import AFTER_ONEDNN, BEFORE_ONEDNN
from pdlib.cpu.adapters.int8_epilogues import int8_epilogue_kernel
from pdlib.cpu.adapters.overlapping import overlapping_kernel
from pdlib.cpu.entry import PROP_KINDS, Implementation, Offer
from pdlib.cpu.generated import indexing, pooling
from pdlib.cpu.generated.attention.kernel import attention_kernel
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
from pdlib.desc.checks import one_of
from pdlib.desc.dtypes import NARROW_TYPES, ONEDNN_TYPES
from pdlib.desc.features import ALL_FEATURES, FEATURES
from pdlib.desc.op import FORWARD
from pdlib.desc.primitive_desc import known_kinds
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError, UnimplementedError


def _onednn_offer(request: Request) -> Iterable[Kernel]:
    if isinstance(request.op, ArrayOp):
        raise UnimplementedError("it has no such kind")
    if getattr(request.op, "algorithm", "") == "winograd":
        raise UnimplementedError("it has no Winograd convolution on this CPU")
    return rnn_kernels(request) if request.kind == "rnn" else onednn_kernels(request)


def _generated(name: str, offer: Offer, *kinds: str, takes_epilogue: bool = False) -> Implementation:
    return Implementation(name, offer, kinds, leads_in_plans=True, takes_epilogue=takes_epilogue)


def _for_convolutions(name: str, offer: Offer) -> Implementation:
    return Implementation(name, offer, ["convolution"], FORWARD, ["f32"], leads_in_plans=True, takes_epilogue=True)


# The first kernel that is not slow wins.
IMPLEMENTATIONS = [
    Implementation("empty", empty_kernel, leads_in_plans=True, features=ALL_FEATURES),
    Implementation("transform", reorder_transformed, ["reorder"], leads_in_plans=True, features=frozenset(["int4"])),
    _generated("winograd", winograd_kernels, "convolution", takes_epilogue=True),
    *BEFORE_ONEDNN,
    Implementation("onednn", _onednn_offer, features=ALL_FEATURES - {"depthwise"}),
    _generated("expression", expression_kernel, "expression"),
    _for_convolutions("phases", phases_kernel),
    _for_convolutions("overlapping", overlapping_kernel),
    _generated("product", product_kernel, "inner_product", "matmul", "convolution", takes_epilogue=True),
    _generated("narrow", product_kernel, "narrow_product", takes_epilogue=True),
    _generated("depthwise", depthwise_kernel, "convolution", takes_epilogue=True),
    _generated("attention", attention_kernel, "attention"),
    _generated("recurrence", recurrence_kernel, "rnn"),
    _generated("pooling", pooling.pooling_kernel, "pooling"),
    _generated("gather", indexing.gather_kernel, "gather"),
    _generated("scatter", indexing.scatter_kernel, "scatter"),
    _generated("running_sum", indexing.running_sum_kernel, "running_sum"),
    Implementation("int8", int8_epilogue_kernel, ["inner_product", "convolution"], dtypes=["u8"], takes_epilogue=True),
    *AFTER_ONEDNN,
    Implementation("numpy", reference_kernel),
]
ON_CHANGE: list[Callable[[], None]] = []  # for those who keep what the list answered


def _announce_change() -> None:
    for forget in ON_CHANGE:
        forget()


@frozen(eq=False)
class Registered(Implementation):
    """A user's entry."""

    def unregister(self) -> None:
        """Take the entry off the list. Descriptors that chose it keep it."""
        IMPLEMENTATIONS[:] = [entry for entry in IMPLEMENTATIONS if entry is not self]
        _announce_change()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.unregister()


def registered_kinds() -> set[str]:
    """The kinds for which users have put an entry on the list."""
    return {kind for entry in IMPLEMENTATIONS if isinstance(entry, Registered) for kind in entry.kinds or ()}


def register_implementation(
    name: str,
    offer: Offer,
    *,
    kind: str,
    prop_kinds: Collection[str] = PROP_KINDS,
    dtypes: Collection[str] = ONEDNN_TYPES + NARROW_TYPES,
    features: Collection[str] = (),
) -> Registered:
    """Put an implementation of one `kind` at the head of the list, for the passes and source types named.

    `offer(request)` returns a kernel, such as one from `numpy_kernel`, or raises `UnimplementedError` with its reason.
    It sees a request that has `request.features`, such as "int4" or "dropout", only if `features` names them all.
    The result has `unregister()`, and does that by itself at the end of a `with` block.
    """
    if not callable(offer):
        raise ArgumentError(f"offer: expected a function of a request, got {offer!r}")
    entry = Registered(
        name,
        offer,
        [one_of("kind", kind, known_kinds())],
        [one_of("prop_kinds", prop_kind, PROP_KINDS) for prop_kind in prop_kinds],
        [one_of("dtypes", dtype, ONEDNN_TYPES + NARROW_TYPES) for dtype in dtypes],
        leads_in_plans=True,
        features=frozenset(one_of("features", feature, FEATURES) for feature in features),
    )
    IMPLEMENTATIONS.insert(0, entry)
    _announce_change()
    return entry
