"""Refuses changes that would outlive a run: beforehand if their target is known, and otherwise by undoing them."""

from collections.abc import Callable, Iterable, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from pdlib.tracing.watching.observed import BOOKKEEPING, ObservedClass, is_observed
from pdlib.tracing.watching.origins import quote
from pdlib.tracing.watching.reads import CONTAINERS, WRITING_METHODS, Reads, is_key
from pdlib.tracing.watching.refusals import write_error
from pdlib.tracing.watching.snapshots import MISSING, Snapshot

_WRITE_FIRST_ARGUMENT = frozenset(
    {"setattr", "delattr", "setitem", "delitem", "__setattr__", "__delattr__", "__setitem__", "__delitem__"}
    | {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal", "at", "shuffle"}
    | {"heappush", "heappop", "heapify", "heapreplace", "insort_left", "insort_right"}
)


def refuse_write(reads: Reads, target: Any, what: str) -> None:
    """Raise if changing `target` would outlive the run. `what` names the part, as in "an item of"."""
    if (owner := reads.outside.owner_of(target)) is not MISSING:
        is_named = issubclass(type(owner), type | ModuleType)
        name = owner.__name__ if is_named else f"an existing {type(owner).__name__}"
        raise write_error(f"{what} {name}")


def refuse_writing_call(
    reads: Reads, function: Any, receiver: Any, arguments: list[Any], keywords: Sequence[str]
) -> None:
    """Raise if a library's function is known to write into one of these operands, and that is old."""
    name = getattr(function, "__name__", "")
    if "out" in keywords:
        refuse_write(reads, arguments[list(keywords).index("out") - len(keywords)], "the contents of")
    if isinstance(function, np.ufunc) and len(arguments) - len(keywords) > function.nin:
        refuse_write(reads, arguments[function.nin], "the contents of")
    is_unbound = getattr(function, "__objclass__", None) in CONTAINERS  # as `list.append` is
    if is_unbound and arguments and name in WRITING_METHODS - {"setdefault"}:
        refuse_write(reads, arguments[0], "the contents of")
    if isinstance(receiver, CONTAINERS):
        if name == "setdefault" and arguments and is_key(arguments[0]) and arguments[0] not in receiver:
            refuse_write(reads, receiver, "the contents of")
    elif name in _WRITE_FIRST_ARGUMENT and arguments:
        is_bookkeeping = len(arguments) > 1 and type(arguments[1]) is str and arguments[1].startswith(BOOKKEEPING)
        reports_itself = name in ("setattr", "delattr") and is_observed(arguments[0])
        if not is_bookkeeping and not reports_itself and not isinstance(arguments[0], ObservedClass):
            refuse_write(reads, arguments[0], "the contents of")


def change_detector(snapshots: Iterable[list[Snapshot]], frame: FrameType) -> Callable[[], None] | None:
    """A function that undoes any change to these from now on, and blames the frame's present line for it."""
    intact = [snapshot for group in snapshots for snapshot in group if snapshot.holds()]
    if not intact:
        return None
    line = frame.f_lineno

    def verify() -> None:
        if changed := [snapshot for snapshot in intact if not snapshot.holds()]:
            for snapshot in changed:
                snapshot.restore()
            raise write_error("an object that existed before the call", quote(frame, line))

    return verify
