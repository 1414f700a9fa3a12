"""Users' entries at the head of the implementation list."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Self

from attrs import frozen

from pdlib.cpu.entry import PROP_KINDS, Implementation, Offer
from pdlib.cpu.implementations import IMPLEMENTATIONS
from pdlib.desc.checks import one_of
from pdlib.desc.dtypes import NARROW_TYPES, ONEDNN_TYPES
from pdlib.desc.features import FEATURES
from pdlib.desc.primitive_desc import known_kinds
from pdlib.errors import ArgumentError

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
