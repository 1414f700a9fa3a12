"""The implementation list: who is asked to run a request, and in which order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Self

from attrs import frozen

from pdlib.cpu.composed.empty import empty_kernel
from pdlib.cpu.composed.rnn import rnn_kernels
from pdlib.cpu.composed.winograd import winograd_kernel
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.native import native_kernels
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


# The first kernel that is not slow wins. An entry after "onednn" serves where oneDNN declines or is slow.
IMPLEMENTATIONS = [
    Implementation("empty", empty_kernel),
    Implementation("transform", reorder_transformed, ["reorder"]),
    Implementation("winograd", winograd_kernel, ["convolution"], (*FORWARD, "backward_data"), ["f32"]),
    Implementation("onednn", _onednn_kernels),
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
