"""Objects that report their own changes, and the watches that they report to."""

from __future__ import annotations

import threading
import weakref
from abc import ABCMeta
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, Protocol, Self

from pdlib.errors import TraceError
from pdlib.tracing.watching.refusals import write_error

BOOKKEEPING = "_pdlib_"
_SET_BY_PYTHON = ("__abstractmethods__", "_abc_impl", "__slotnames__", "__parameters__", "__annotations__")


class Opaque:
    """Marks values that are compared by identity and never looked into, except for their `_WATCHED` attributes."""

    __slots__ = ()
    _WATCHED: tuple[str, ...] = ()


class Watch:
    """Tells whether a watched run still stands for a new one: while not `is_stale`, and `check` is None or true."""

    __slots__ = ("__weakref__", "_on_stale", "check", "is_stale")

    def __init__(self, on_stale: Callable[[], None] | None = None) -> None:
        self.is_stale = False
        self.check: Callable[[], bool] | None = None
        self._on_stale = on_stale

    def subscribe(self, source: object) -> None:
        """Go stale when `source`, an `Observed` or a class of them, changes. Neither keeps the other alive."""
        key = id(source)
        if key not in _subscribers:
            _subscribers.setdefault(key, (weakref.ref(source, lambda _: _forget(key)), set()))
        watches = _subscribers[key][1]
        watches.add(weakref.ref(self, watches.discard))

    def expire(self) -> None:
        """Set `is_stale` and report it, once."""
        if not self.is_stale:
            self.is_stale = True
            if self._on_stale is not None:
                self._on_stale()


_subscribers: dict[int, tuple[weakref.ref[Any], set[weakref.ref[Watch]]]] = {}
method_codes: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()  # of Observed's subclasses


def _forget(key: int, subscribers: dict[int, Any] = _subscribers) -> None:
    subscribers.pop(key)[1].clear()


class ActiveRun(Protocol):
    """What an `Observed` needs of a run."""

    made: dict[int, object]
    error: TraceError | None


class _ThreadState(threading.local):
    runs: tuple[Any, ...] = ()  # the outermost first
    is_paused = False  # inside an `unwatched` function


this_thread = _ThreadState()


def _note_made(value: object) -> None:
    for run in this_thread.runs:
        run.made[id(value)] = value


def _change(target: object, name: str, apply: Callable[..., None], *value: object) -> None:
    if name.startswith(BOOKKEEPING) or name in _SET_BY_PYTHON:
        apply(name, *value)
        return
    run: ActiveRun | None = this_thread.runs[-1] if this_thread.runs else None
    if run is not None and id(target) not in run.made:
        owner = target if isinstance(target, type) else type(target)
        run.error = write_error(f"the attribute {name!r} of {owner.__name__}")
        raise run.error
    apply(name, *value)  # first, so that a run which subscribes too late to be told reads the new value
    if entry := _subscribers.get(id(target)):
        for reference in entry[1].copy():
            if watch := reference():
                watch.expire()


class ObservedClass(ABCMeta):
    """Makes a class report changes to its own attributes and methods."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **options: Any) -> ObservedClass:
        made = super().__new__(cls, name, bases, namespace, **options)
        _note_made(made)
        for base in made.__mro__:
            for member in vars(base).values():
                function = member.fget if isinstance(member, property) else member
                while isinstance(function, FunctionType):
                    method_codes[id(function.__code__)] = function.__code__
                    function = getattr(function, "__wrapped__", None)
        return made

    def __setattr__(cls, name: str, value: Any) -> None:
        _change(cls, name, super().__setattr__, value)

    def __delattr__(cls, name: str) -> None:
        _change(cls, name, super().__delattr__)


class Observed(metaclass=ObservedClass):
    """Reports its own changes, so that reading its attributes costs a plan nothing."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        made = super().__new__(cls)
        _note_made(made)
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        _change(self, name, super().__setattr__, value)

    def __delattr__(self, name: str) -> None:
        _change(self, name, super().__delattr__)


def is_observed(value: object) -> bool:
    """Whether `value` is an `Observed`, found without running any code of its class."""
    return isinstance(type(value), ObservedClass)
