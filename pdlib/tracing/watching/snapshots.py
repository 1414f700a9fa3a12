"""Copies of one level of an object's contents, to compare with later and to put back."""

import array
import functools
import operator
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import MemberDescriptorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from pdlib.tracing.watching.refusals import is_generator

MISSING: Any = object()


class Snapshot(NamedTuple):
    """`holds` tells whether the contents are as they were. `parts` are the objects inside."""

    holds: Callable[[], bool]
    restore: Callable[[], object]
    parts: list[Any]


def same(new: Any, old: Any) -> bool:
    """Whether no program could tell two values apart, except by `is`. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if new is old:
        return True
    kind = type(old)
    if type(new) is not kind:
        return False
    if kind is MethodType:
        return new.__func__ is old.__func__ and new.__self__ is old.__self__
    if kind is tuple:
        return len(new) == len(old) and all(map(same, new, old))
    if kind in (float, complex):
        return repr(new) == repr(old)
    return kind in (int, str, bytes) and bool(new == old)


def _all_same(new: Any, old: list[Any]) -> bool:
    return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))


def _of_collection(items: Any) -> Snapshot:
    saved = list(items)

    def restore() -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(saved)

    return Snapshot(lambda: _all_same(items, saved), restore, saved)


def _of_dict(items: dict[Any, Any]) -> Snapshot:
    copy = dict(items.items())
    keys, values = list(copy), list(copy.values())

    def restore() -> None:
        items.clear()
        for key, value in copy.items():
            items[key] = value

    return Snapshot(lambda: _all_same(items, keys) and _all_same(items.values(), values), restore, keys + values)


def _of_array(values: np.ndarray[Any, Any]) -> Snapshot:
    shape, dtype, data = values.shape, values.dtype, values.tobytes()
    saved = values.copy() if dtype.hasobject else np.ndarray(shape, dtype, data)

    def restore() -> None:
        if values.flags.writeable and values.shape == shape:
            np.copyto(values, saved)

    return Snapshot(
        lambda: values.shape == shape and values.dtype == dtype and values.tobytes() == data,
        restore,
        list(saved.flat) if dtype.hasobject else [],
    )


def _of_reading(read: Callable[[], Any]) -> Snapshot:
    saved = read()
    return Snapshot(lambda: same(read(), saved), lambda: None, [saved])


def _generator_state(generator: Any) -> object:
    try:
        return pickle.dumps(generator)
    except (NotImplementedError, pickle.PicklingError, AttributeError):  # such as SystemRandom, which has no state
        return None


def _is_frozen(values: Any) -> bool:
    while isinstance(values, np.ndarray) and not values.flags.writeable:
        values = values.base
    return values is None or type(values) is bytes


def of_contents(value: Any) -> Snapshot | None:
    """A snapshot of the items of a container, or of the state of a generator. None if there are none to change."""
    if isinstance(value, dict):
        return _of_dict(value)
    if isinstance(value, list | set | deque):
        return _of_collection(value)
    if isinstance(value, np.ndarray):
        return None if _is_frozen(value) else _of_array(value)
    if isinstance(value, bytearray | array.array | memoryview):
        return _of_reading(lambda: bytes(value))
    if isinstance(value, np.void):  # a record, which is a view of its array
        return _of_reading(value.tobytes)
    if isinstance(value, ContextVar):
        return _of_reading(lambda: value.get(MISSING))
    if is_generator(value):
        return _of_reading(lambda: _generator_state(value))
    return None


def instance_dict(value: object) -> dict[str, Any]:
    """`vars(value)` without running any code of its class, and empty if it has none."""
    if issubclass(type(value), threading.local):
        return vars(value)
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def class_member(cls: type, name: str) -> tuple[type | None, Any]:
    """The first base that defines `name`, and the raw member."""
    return next(((base, vars(base)[name]) for base in cls.__mro__ if name in vars(base)), (None, MISSING))


def _slots(value: object) -> Iterator[tuple[str, Any]]:
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType:
                    yield name, getattr(value, name, MISSING)


def of_fields(value: object) -> Snapshot:
    """A snapshot of an instance's attributes, in which filling a `cached_property` is no change."""
    members = (item for base in type(value).__mro__ for item in vars(base).items())
    caches = {name for name, member in members if isinstance(member, functools.cached_property)}
    caches -= instance_dict(value).keys()
    has_slots = any(_slots(value))

    def fields() -> dict[str, Any]:
        found = instance_dict(value)
        if caches or has_slots:
            return {name: field for name, field in (*found.items(), *_slots(value)) if name not in caches}
        return found

    saved = dict(fields())
    names, values = list(saved), list(saved.values())

    def restore() -> None:
        for name in fields().keys() - saved.keys():
            object.__delattr__(value, name)
        for name, field in saved.items():
            if field is not MISSING:
                object.__setattr__(value, name, field)

    return Snapshot(lambda: list(now := fields()) == names and _all_same(now.values(), values), restore, values)
