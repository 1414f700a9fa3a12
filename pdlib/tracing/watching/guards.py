"""The facts that a run relied on, and the function that checks them."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from pdlib.tracing.watching.observed import is_observed
from pdlib.tracing.watching.snapshots import MISSING, same

Reader = Callable[[Any, Any, Any], Any]  # like `getattr`: takes an owner, a key and a default


def read_index(items: Any, index: int, default: Any) -> Any:
    """A list's item, or `default` beyond its ends."""
    try:
        return items[index]
    except IndexError:
        return default


def read_length(items: Any, _: None, default: Any) -> int:
    """A container's length."""
    return len(items)


def read_membership(items: Any, key: Hashable, default: Any) -> bool:
    """Whether a set or dict holds `key`."""
    return key in items


class Guards:
    """Collects readings that must give the same again, and conditions that must hold."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._readings: list[tuple[Reader, Any, Any, Any]] = []
        self._conditions: list[Callable[[], bool]] = []

    def read(self, reader: Reader, owner: Any, key: Any) -> Any:
        """Read now, and again at each check. Gives `MISSING` for what is absent."""
        value = reader(owner, key, MISSING)
        if (identity := (reader, id(owner), key)) not in self._seen:
            self._seen.add(identity)
            if is_observed(value):  # it may own the watch
                self.require(_still_refers(reader, owner, key, weakref.ref(value)))
            else:
                self._readings.append((reader, owner, key, value))
        return value

    def require(self, condition: Callable[[], bool]) -> None:
        """Add a condition."""
        self._conditions.append(condition)

    def as_check(self) -> Callable[[], bool] | None:
        """The function that tells whether all is as it was, or None if nothing can change."""
        readings, conditions = tuple(self._readings), tuple(self._conditions)

        def check() -> bool:
            try:
                for reader, owner, key, old in readings:
                    if (new := reader(owner, key, MISSING)) is not old and not same(new, old):
                        return False
                return not conditions or all(condition() for condition in conditions)
            except Exception:  # what could be read no longer can, or another thread is changing it
                return False

        return check if readings or conditions else None


def _still_refers(reader: Reader, owner: Any, key: Any, reference: weakref.ref[Any]) -> Callable[[], bool]:
    return lambda: (old := reference()) is not None and reader(owner, key, MISSING) is old
