"""The objects that existed before a run, as far as the run has reached them."""

import functools
import gc
import threading
import weakref
from collections.abc import Iterable, Iterator
from enum import Enum
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from pdlib.tracing.watching import snapshots
from pdlib.tracing.watching.guards import Guards
from pdlib.tracing.watching.observed import BOOKKEEPING, ObservedClass, Opaque, Watch, is_observed
from pdlib.tracing.watching.origins import is_library, is_user_class, is_user_function, package_of, user_line
from pdlib.tracing.watching.refusals import is_generator
from pdlib.tracing.watching.snapshots import MISSING, Snapshot, instance_dict

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), CodeType, object})
BOUND = (MethodType, BuiltinFunctionType, MethodWrapperType)
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
# Packages and classes of plain data.
_RECORD_PACKAGES = {"types", "argparse", "collections", "configparser", "os", "queue", "weakref", "_weakrefset"}
_RECORD_CLASSES = (threading.Event, np.poly1d)


def is_record(value: object) -> bool:
    """Whether an object's attributes are data that the user may change, unlike those of a logger or a lock."""
    cls = type(value)
    if issubclass(cls, Opaque | Enum):
        return False
    if issubclass(cls, _RECORD_CLASSES):
        return True
    return is_user_class(cls) or (package_of(cls.__module__) in _RECORD_PACKAGES and cls.__dictoffset__ != 0)


def wrapped_by(value: Any) -> list[Any]:
    """The functions and arguments inside a method, a partial, a property, a weak reference or a decorator."""
    kind = type(value)
    if kind in BOUND:
        return [getattr(value, "__func__", None), value.__self__]
    if issubclass(kind, functools.partial | functools.partialmethod):
        return [value.func, *value.args, *value.keywords.values()]
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(value)]
    if issubclass(kind, property):
        return [value.fget]
    if issubclass(kind, functools.cached_property):
        return [value.func]
    if issubclass(kind, staticmethod | classmethod):
        return [value.__func__]
    return [instance_dict(value).get("__wrapped__")] if callable(value) and not issubclass(kind, type) else []


class Outside:
    """Knows which objects are older than the run, and guards all of one when its reader cannot be followed."""

    def __init__(self, watch: Watch, made: dict[int, object]) -> None:
        self.guards = Guards()
        self.functions: dict[int, list[FunctionType]] = {}  # by the id of their code
        self.snapshots: dict[int, list[Snapshot]] = {}
        self.generators: list[tuple[Snapshot, str]] = []  # each with the line that reached it
        self._watch, self._made = watch, made
        self._old: dict[int, object] = {}
        self._escaped: dict[int, object] = {}
        self._escaped_observed: list[object] = []
        self._loose_names: set[str] = set()

    def has(self, value: Any) -> bool:
        """Whether `value` existed before the run."""
        if id(value) in self._old:
            return True
        kind = type(value)
        if issubclass(kind, type):
            is_old = isinstance(value, ObservedClass) or "<locals>" not in value.__qualname__
        else:
            is_old = is_observed(value) or issubclass(kind, ModuleType)
        return is_old and id(value) not in self._made and self.add(value) is value

    def add(self, value: Any) -> Any:
        """Note that `value` existed before the run, and return it."""
        kind = type(value)
        if kind in ATOMS or id(value) in self._old:
            return value
        self._old[id(value)] = value
        if is_observed(value) or isinstance(value, ObservedClass):
            self._watch.subscribe(value)
        if is_user_function(value):
            self.functions.setdefault(id(value.__code__), []).append(value)
        for part in wrapped_by(value):
            self.add(part)
        if issubclass(kind, type):
            self._add_class(value)
        elif is_observed(value) or is_user_class(kind):
            self.add(kind)
        elif kind is np.ndarray and value.base is not None:
            self.add(value.base)
        return value

    def _add_class(self, cls: type) -> None:
        for base in cls.__bases__:
            self.add(base)
        if is_user_class(cls):
            for member in list(vars(cls).values()):
                if hasattr(type(member), "__get__"):
                    self.add(member)

    def owner_of(self, value: Any) -> Any:
        """The old object that a write to `value` would change, or `MISSING`."""
        if self.has(value):
            return value
        if issubclass(type(value), np.ndarray) and value.base is not None:
            return self.owner_of(value.base)
        return MISSING

    def escape(self, value: Any) -> None:
        """Guard all that can be reached from an old object, since code that is not followed may read any of it."""
        pending = [value]
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and id(value) not in self._escaped and id(value) not in self._made:
                self._escaped[id(value)] = self.add(value)
                pending += self._guard_level(value)

    def escape_attributes(self, observed: object, names: Iterable[str] | None = None) -> None:
        """Guard what an `Observed` holds under `names`, or under any name."""
        fields = instance_dict(observed)
        if names is None:
            members = (name for base in type(observed).__mro__ if is_user_class(base) for name in vars(base))
            names = [*fields, *(name for name in members if not name.startswith(("__", "_abc_")))]
            self._escaped[id(fields)] = self.add(fields)  # it needs no snapshot, but may not be written
        for name in names:
            if not name.startswith(BOOKKEEPING):
                self.escape(fields[name] if name in fields else snapshots.class_member(type(observed), name)[1])

    def read_anywhere(self, name: str) -> None:
        """Note that the attribute `name` is read from an unknown object, which may be any `Observed` that escaped."""
        if name not in self._loose_names:
            self._loose_names.add(name)
            for observed in list(self._escaped_observed):
                self.escape_attributes(observed, None if name == "__dict__" else [name])

    def _guard_level(self, value: Any) -> Iterator[Any]:
        """Guard the object's own contents, and give the objects inside."""
        kind = type(value)
        if is_observed(value):
            self._escaped_observed.append(value)
            if "__dict__" in self._loose_names:
                self.escape_attributes(value)
            fields = [*instance_dict(value).items()]
            for name, field in fields:
                if not name.startswith(BOOKKEEPING) and (is_observed(field) or name in self._loose_names):
                    yield field
            for base in filter(is_user_class, kind.__mro__):
                yield from (vars(base)[name] for name in vars(base).keys() & self._loose_names)
        elif issubclass(kind, type | ModuleType):
            yield from self._guard_namespace(value)
        elif issubclass(kind, _VIEWS):
            yield from gc.get_referents(value)
        elif not issubclass(kind, Opaque):
            yield from wrapped_by(value)
            if issubclass(kind, tuple | frozenset):
                yield from value
            yield from self._take_snapshots(value)

    def _take_snapshots(self, value: Any) -> Iterator[Any]:
        contents = snapshots.of_contents(value)
        if contents and is_generator(value):
            self.generators.append((contents, user_line()))
            return
        taken = [contents] if contents else []
        if is_record(value):
            yield type(value)
            if type(value).__dictoffset__ or not isinstance(value, tuple):
                taken.append(snapshots.of_fields(value))
        for snapshot in taken:
            self.snapshots.setdefault(id(value), []).append(snapshot)
            self.guards.require(snapshot.holds)
            yield from snapshot.parts

    def _guard_namespace(self, owner: type | ModuleType) -> Iterator[Any]:
        if isinstance(owner, type):
            if not is_user_class(owner) or issubclass(owner, Enum | Opaque):
                return
            yield from owner.__bases__
        elif is_library(owner.__name__):
            return
        for name, member in list(vars(owner).items()):
            is_field = type(member).__name__ in ("member_descriptor", "_tuplegetter")
            if not is_field and not name.startswith(("__", "_abc_", "_field", BOOKKEEPING)):
                if not isinstance(owner, ObservedClass):
                    self.guards.read(read_member, owner, name)
                if not isinstance(member, ModuleType):  # or one module would bring in every other
                    yield member


def read_member(owner: Any, name: str, default: Any) -> Any:
    """What a class, module or instance itself holds under `name`, without binding it."""
    return owner.__dict__.get(name, default)
