"""What a plan knows ahead of a call: stored arrays, values derived from them, and their packed forms."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from attrs import frozen

from pdlib.cpu.memory import Memory
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc

_versions = itertools.count(1)


class State(NamedTuple):
    """A read-only array and the version under which it was stored."""

    version: int
    array: Array


class Stored:
    """An array that is replaced as a whole and never written, so that a call keeps the values it began with."""

    latest_version = 0  # lets a plan see in one comparison that nothing at all has changed
    state: State

    def __init__(self, array: Array) -> None:
        self.adopt(array)

    def adopt(self, array: Array) -> None:
        """Take over a C-contiguous array that nobody else holds."""
        for owner in (array, array.base):
            if isinstance(owner, np.ndarray):
                owner.flags.writeable = False
        self.state = State(next(_versions), array)
        Stored.latest_version = self.state.version

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.state.array), {k: v for k, v in vars(self).items() if k != "state"}


def _restore(cls: type[Stored], array: Array) -> Stored:
    stored = cls.__new__(cls)
    stored.adopt(np.array(array))
    return stored


@frozen
class Derived:
    """`function(*sources)`, computed with NumPy whenever a source has changed."""

    function: Callable[..., Array]
    sources: tuple[Stored | Derived, ...]


Source = Stored | Derived
States = Mapping[Stored, State]

_by_content: WeakValueDictionary[Any, Stored] = WeakValueDictionary()
_packed: WeakValueDictionary[tuple[Source, MemoryDesc], Packed] = WeakValueDictionary()


def stored_copy(array: Array) -> Stored:
    """A copy of a C-contiguous array, shared by every plan that uses the same values."""
    key = array.shape, array.dtype, hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
    return _by_content.get(key) or _by_content.setdefault(key, Stored(array.copy()))


def leaves(source: Source) -> list[Stored]:
    """The stored arrays that `source` depends on."""
    if isinstance(source, Stored):
        return [source]
    return list(dict.fromkeys(leaf for inner in source.sources for leaf in leaves(inner)))


def current_states(stored: Iterable[Stored]) -> States:
    """What each of `stored` holds now."""
    return {leaf: leaf.state for leaf in stored}


def evaluate(source: Source, states: States) -> Array:
    """The values of `source`."""
    if isinstance(source, Stored):
        return states[source].array
    with np.errstate(all="ignore"):
        return source.function(*(evaluate(inner, states) for inner in source.sources))


class Packed:
    """A source in one layout. Plans that want the same share it."""

    def __init__(self, source: Source, md: MemoryDesc) -> None:
        self.source, self.md, self.leaves = source, md, leaves(source)
        self._held: tuple[list[int], Array] | None = None

    @staticmethod
    def of(source: Source, md: MemoryDesc) -> Packed:
        """The one packed form of `source` in `md`."""
        return _packed.get((source, md)) or _packed.setdefault((source, md), Packed(source, md))

    def data(self, states: States) -> Array:
        """The bytes for the given versions of its leaves."""
        versions, held = [states[leaf].version for leaf in self.leaves], self._held
        if held is None or held[0] != versions:
            held = self._held = versions, self._pack(evaluate(self.source, states))
        return held[1]

    def _pack(self, values: Array) -> Array:
        values = np.asarray(values, self.md.dtype).reshape(self.md.shape)
        memory = Memory.from_array(values)
        return (memory if memory.md == self.md else memory.reorder(self.md))._data
