"""Works out what reading a name, an attribute or an item will give, and guards that alone. Runs no user code."""

import functools
import os
from collections import deque
from enum import Enum
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pdlib.tracing.watching.guards import read_index, read_length, read_membership
from pdlib.tracing.watching.observed import BOOKKEEPING, ObservedClass, Opaque, is_observed
from pdlib.tracing.watching.origins import is_import, is_library, is_user_class, is_user_function
from pdlib.tracing.watching.outside import ATOMS, BOUND, Outside, is_record, read_member
from pdlib.tracing.watching.refusals import is_generator, randomness_error, refuse_if_unrepeatable, write_error
from pdlib.tracing.watching.snapshots import MISSING, class_member, instance_dict

UNKNOWN: Any = object()  # a value that was not followed: all old objects that it can be or hold have escaped
UNKNOWN_WRITER: Any = object()  # a method of an unknown value, with the name of one that writes
WRITING_METHODS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "remove", "pop", "popleft", "popitem", "clear"}
    | {"sort", "reverse", "rotate", "add", "discard", "update", "setdefault", "move_to_end", "subtract"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
    | {"fill", "put", "resize", "partition", "__setitem__", "__delitem__", "__setattr__", "__delattr__", "__iadd__"}
)
CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray, type(os.environ))
_C_METHODS = (type(list.append), type(list.__len__), type(vars(dict)["fromkeys"]))


class ResultOf(NamedTuple):
    """Stands for what a user's function is about to return."""

    code: CodeType


def is_key(value: Any) -> bool:
    """Whether `value` is known and can be hashed and compared without running user code."""
    if type(value) is tuple:
        return all(map(is_key, value))
    return type(value) in ATOMS - {object} or isinstance(value, Enum)


def _inherits(value: object, base: type, name: str) -> bool:
    return issubclass(type(value), base) and class_member(type(value), name)[1] is getattr(base, name)


def _is_opaque_iterator(value: object) -> bool:
    """Whether `value` advances in code that is not followed. A file that takes output is not counted."""
    advance = class_member(type(value), "__next__")[1]
    if advance is MISSING or is_user_function(advance):
        return False
    return not hasattr(type(value), "write") or getattr(value, "mode", "w") in ("r", "rb")


class Reads:
    """Each method takes operands that may be `UNKNOWN`, and returns the result, `UNKNOWN` or a `ResultOf`."""

    def __init__(self, outside: Outside) -> None:
        self.outside, self._guards = outside, outside.guards
        self._caches: list[tuple[object, str]] = []

    def use(self, *values: Any) -> None:
        """Note that code which is not followed gets these values."""
        for value in values:
            if type(value) in ATOMS or type(value) is ResultOf:
                continue
            refuse_if_unrepeatable(value, -1)
            source = value.__self__ if type(value) in BOUND else value
            if self.outside.has(source):
                if is_generator(source):
                    raise randomness_error()
                if _is_opaque_iterator(source):
                    raise write_error(f"an iterator ({type(source).__name__}) by advancing it")
                is_writer = source is not value and value.__name__ in WRITING_METHODS - {"setdefault"}
                if is_writer and isinstance(source, CONTAINERS):
                    raise write_error(f"the contents of an existing {type(source).__name__}")
                self.outside.escape(source)

    def global_name(self, frame: FrameType, name: str) -> Any:
        """A global or a builtin."""
        value = frame.f_globals.get(name, MISSING)
        if value is MISSING and name in frame.f_builtins:
            return frame.f_builtins[name]
        if not is_import(name, value):
            self._guards.read(dict.get, frame.f_globals, name)
        if is_user_function(value):
            self._guards.read(getattr, value, "__code__")  # a notebook's autoreload swaps it
        return self._found(value)

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name`."""
        kind = type(owner)
        if owner is UNKNOWN:
            self.outside.read_anywhere(name)
            return UNKNOWN_WRITER if name in WRITING_METHODS else UNKNOWN
        if kind in ATOMS or name.startswith(BOOKKEEPING):
            return UNKNOWN
        if issubclass(kind, Opaque):
            return self._guards.read(getattr, owner, name) if name in kind._WATCHED else UNKNOWN
        if not self.outside.has(owner):
            return self._attribute_of_new(owner, name)
        if name == "__class__":
            return kind
        if issubclass(kind, ModuleType):
            return self._module_attribute(owner, name)
        if issubclass(kind, type):
            return self._class_attribute(owner, name)
        if kind is np.ndarray and name in ("shape", "ndim", "size") and owner.flags.writeable:
            return self._guards.read(getattr, owner, name)
        return self._instance_attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        """`owner[key]`."""
        if self.outside.has(owner):
            if owner is os.environ and type(key) is str:
                return self.variable(key)
            if _inherits(owner, dict, "__getitem__") and is_key(key):
                value = self.entry(owner, key)
                if value is MISSING and getattr(owner, "default_factory", None) is not None:
                    raise write_error(f"a defaultdict by reading the missing key {key!r}")
                return self._found(value)
            if _inherits(owner, list, "__getitem__") and type(key) is int:
                return self._found(self._guards.read(read_index, owner, key))
            if _inherits(owner, tuple, "__getitem__") and type(key) is int:
                return self._found(read_index(owner, key, MISSING))
            if result := self.special_method(owner, "__getitem__"):
                return result
        self.use(owner, key)
        return UNKNOWN

    def entry(self, owner: dict[Any, Any], key: Any) -> Any:
        """An old dict's value, or `MISSING`."""
        return self.outside.add(self._guards.read(dict.get, owner, key))

    def variable(self, name: str) -> Any:
        """A variable of the environment."""
        self._guards.read(dict.get, vars(os.environ)["_data"], os.environ.encodekey(name))
        return UNKNOWN

    def length(self, owner: Any) -> Any:
        """`len(owner)`."""
        if self.outside.has(owner):
            if any(_inherits(owner, base, "__len__") for base in (list, dict, set)):
                return self._guards.read(read_length, owner, None)
            if type(owner) is np.ndarray:
                self.attribute(owner, "shape")
                return UNKNOWN
            if self.special_method(owner, "__len__"):
                return UNKNOWN
        self.use(owner)
        return UNKNOWN

    def truth(self, value: Any) -> None:
        """`bool(value)`."""
        if hasattr(type(value), "__bool__"):
            self.use(value)
        elif hasattr(type(value), "__len__"):
            self.length(value)

    def membership(self, owner: Any, key: Any) -> None:
        """`key in owner`."""
        if owner is os.environ and type(key) is str:
            self.variable(key)
        elif type(owner) in (dict, set) and is_key(key) and self.outside.has(owner):
            self._guards.read(read_membership, owner, key)
        else:
            self.use(owner, key)

    def special_method(self, owner: object, name: str) -> ResultOf | None:
        """The result of a method such as `__len__`, if the user wrote it, so that its own reads will be followed."""
        base, method = class_member(type(owner), name)
        if not is_user_function(method):
            return None
        if not isinstance(base, ObservedClass):
            self._guards.read(read_member, base, name)
        return ResultOf(method.__code__)

    def finish(self) -> None:
        """Guard the cached properties that the run filled."""
        for owner, name in self._caches:
            if name in instance_dict(owner):
                self.outside.escape(self.attribute(owner, name))

    def _found(self, value: Any) -> Any:
        return UNKNOWN if value is MISSING else self.outside.add(value)

    def _attribute_of_new(self, owner: Any, name: str) -> Any:
        member = class_member(type(owner), name)[1]
        if name not in instance_dict(owner) and type(member) in (FunctionType, *_C_METHODS):
            return member.__get__(owner, type(owner))
        return UNKNOWN

    def _module_attribute(self, module: ModuleType, name: str) -> Any:
        if is_library(module.__name__):
            return self._found(getattr(module, name, MISSING))
        if name == "__dict__":
            return self._found(vars(module))
        return self._found(self._guards.read(dict.get, vars(module), name))

    def _class_attribute(self, cls: type, name: str) -> Any:
        base, member = class_member(cls, name)
        if issubclass(cls, Enum) and name in cls.__members__:
            return self._found(cls.__members__[name])
        if name == "__dict__":
            self.outside.escape(cls)
            return UNKNOWN
        self._guard_lookup(cls, base, name)
        if type(member) in (classmethod, staticmethod, *_C_METHODS):
            return self._found(member.__get__(None, cls))
        is_computed = hasattr(type(member), "__get__") and type(member) is not FunctionType
        return UNKNOWN if is_computed else self._found(member)

    def _guard_lookup(self, cls: type, definer: type | None, name: str) -> None:
        for base in cls.__mro__:
            if is_user_class(base) and not isinstance(base, ObservedClass):
                is_mixin = isinstance(cls, ObservedClass)
                if base is definer or not is_mixin:
                    self._guards.read(read_member, base, name)
            if base is definer:
                break

    def _instance_attribute(self, owner: Any, name: str) -> Any:
        kind, fields = type(owner), instance_dict(owner)
        base, member = class_member(kind, name)
        if name == "__dict__":
            if is_observed(owner):
                self.outside.escape_attributes(owner)
            return self._found(fields)
        if type(member).__name__ == "_tuplegetter":
            return self._found(member.__get__(owner))
        is_plain = not is_user_function(class_member(kind, "__getattribute__")[1])
        is_stored = name in fields and not hasattr(type(member), "__set__")
        if is_plain and (is_stored or type(member) is MemberDescriptorType):
            if is_observed(owner):
                return self._found(fields[name] if is_stored else getattr(owner, name, MISSING))
            return self._found(self._guards.read(getattr, owner, name))
        self._guard_lookup(kind, base, name)
        if type(member) is functools.cached_property:
            self._caches.append((owner, name))
        elif is_plain and kind.__dictoffset__ and is_record(owner) and not is_observed(owner):
            self._guards.read(read_member, owner, name)  # the instance may come to hide its class's member
        return self._member(owner, name, member) if is_plain else self._computed(owner)

    def _member(self, owner: Any, name: str, member: Any) -> Any:
        kind = type(member)
        if kind in (FunctionType, classmethod, staticmethod, *_C_METHODS):
            self.outside.add(member)
            return member.__get__(owner, type(owner))
        if kind is property and is_user_function(member.fget):
            return ResultOf(member.fget.__code__)
        if kind is functools.cached_property and is_user_function(member.func):
            return UNKNOWN
        if member is MISSING:
            if not hasattr(type(owner), "__getattr__"):  # absent, unless the owner is a proxy
                return UNKNOWN if is_observed(owner) else self._found(self._guards.read(getattr, owner, name))
            return self.special_method(owner, "__getattr__") or self._computed(owner)
        if not hasattr(kind, "__get__"):
            return self._found(member)
        if is_user_function(instance_dict(member).get("__wrapped__")) and not is_user_class(kind):
            return MethodType(member, owner)
        self.outside.escape(member)
        return self._computed(owner)

    def _computed(self, owner: Any) -> Any:
        self.outside.escape(owner)
        return UNKNOWN
