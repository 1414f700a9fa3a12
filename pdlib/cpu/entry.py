"""One entry of the implementation list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from attrs import frozen

from pdlib.cpu.kernel import Kernel
from pdlib.desc.dtypes import ITEMSIZES
from pdlib.desc.features import NO_FEATURES, Features
from pdlib.desc.op import FORWARD
from pdlib.desc.request import Request

PROP_KINDS = (*FORWARD, "backward", "backward_data", "backward_weights")

Offer = Callable[[Request], Kernel | Iterable[Kernel]]


@frozen(eq=False)
class Implementation:
    """An entry of the list. `offer` returns its kernels for a request, or raises `UnimplementedError` to decline."""

    name: str
    offer: Offer
    kinds: Collection[str] | None = None
    prop_kinds: Collection[str] = PROP_KINDS
    dtypes: Collection[str] = tuple(ITEMSIZES)
    leads_in_plans: bool = False  # whether it is faster than the entries before it, which descriptors still prefer
    takes_epilogue: bool = False
    features: Features = NO_FEATURES  # it never sees a request that has any other
