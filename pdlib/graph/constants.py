"""What a graph knows ahead of a call: stored arrays, and values derived from them."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array

# Held while stored arrays are replaced, and while anyone reads several that must belong together.
replacing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=replacing.acquire, after_in_parent=replacing.release, after_in_child=replacing.release)


class State:
    """The values of a stored array from one replacement to the next."""

    __slots__ = ("_array", "_fits_bf16", "_lent", "_read_back", "dtype", "shape")

    def __init__(self, array: Array) -> None:
        self.shape: Shape = array.shape
        self.dtype, self._lent = array.dtype, weakref.ref(array)
        self._array: Array | None = _read_only(array)
        self._read_back: Callable[[], Array] | None = None
        self._fits_bf16: bool | None = None

    @property
    def array(self) -> Array:
        """The values, read-only and in C order."""
        if (array := self._array) is None and (array := self._lent()) is None:
            assert self._read_back is not None
            array = _read_only(np.array(self._read_back(), order="C"))
            self._lent = weakref.ref(array)
        return array

    @property
    def fits_bf16(self) -> bool:
        """See `fits_bf16`. It is worked out once."""
        if self._fits_bf16 is None:
            self._fits_bf16 = fits_bf16(self.array)
        return self._fits_bf16

    def keep_only(self, read_back: Callable[[], Array]) -> None:
        """Let go of the plain values, which `read_back` can make again from a packed copy."""
        self._read_back = read_back
        self._array = None


class Deferred(State):
    """f32 values that are made when they are first read, as initial weights mostly never are."""

    __slots__ = ("_make",)

    def __init__(self, shape: Shape, make: Callable[[], Array]) -> None:
        super().__init__(np.empty(0, np.float32))
        self.shape = shape
        self._make: Callable[[], Array] | None = make

    @property
    def array(self) -> Array:
        if self._make is not None:
            with replacing:
                if (make := self._make) is not None:
                    State.__init__(self, make())
                    self._make = None
        return super().array


def fits_bf16(values: Array) -> bool:
    """Whether `values` are f32 whose lower sixteen bits are all zero. Most arrays fail in their first few."""
    if values.dtype != np.float32:
        return False
    bits = values.view(np.uint32)
    return not any(np.bitwise_or.reduce(part, None) & 0xFFFF for part in (bits.flat[:64], bits))


def _read_only(array: Array) -> Array:
    for owner in (array, array.base):
        if isinstance(owner, np.ndarray):
            owner.flags.writeable = False
    return array


class Stored:
    """An array that is replaced as a whole and never written, so that a call keeps the values it began with.

    Each of its `followers` has an attribute `held`, which becomes None at the next replacement.
    """

    def __init__(self, array: Array) -> None:
        self.state = State(array)
        self.followers: set[weakref.ref[Any]] = set()


def replace(arrays: Mapping[Any, Array], also: Iterable[tuple[object, str, object]] = ()) -> None:
    """Hand each `Stored` a C-contiguous array that nobody else holds, and set the attributes `also`: all or none.

    Each of `also` is an object, the name of an attribute whose setting runs no Python code, and its value.
    """
    changes = [*also, *((stored, "state", State(array)) for stored, array in arrays.items())]
    changes += [(stored, "followers", set()) for stored in arrays]
    with replacing:
        followers = {reference() for stored in arrays for reference in stored.followers} - {None}
        changes += [(follower, "held", None) for follower in followers]
        # Python code runs neither between the assignments nor, with the old values kept, to free one. So no
        # KeyboardInterrupt and no other thread can come in.
        old = [getattr(target, name, None) for target, name, _ in changes]
        deque(itertools.starmap(setattr, changes), 0)
    del old


def _restore(cls: type[Any], array: Array) -> Any:
    """How version 1 pickled a parameter. Its state follows, and says whether it takes gradients."""
    return cls(array, requires_grad=False)


class Derived:
    """`function(*sources)`, computed with NumPy whenever a source has changed. Make one with `derived`."""

    __slots__ = ("__weakref__", "depth", "function", "leaves", "sources")

    def __init__(self, function: Callable[..., Array], sources: tuple[Source, ...]) -> None:
        self.function, self.sources = function, sources
        self.leaves = tuple(dict.fromkeys(leaf for source in sources for leaf in leaves(source)))
        self.depth: int = 1 + max((source.depth for source in sources if isinstance(source, Derived)), default=0)


Source = Stored | Derived
States = Mapping[Stored, State]

_by_content: weakref.WeakValueDictionary[Any, Stored] = weakref.WeakValueDictionary()
_by_recipe: weakref.WeakValueDictionary[Any, Derived] = weakref.WeakValueDictionary()


def stored_copy(array: Array) -> Stored:
    """A copy of a C-contiguous array, shared by every graph that uses the same values."""
    key = array.shape, array.dtype, hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
    return _by_content.get(key) or _by_content.setdefault(key, Stored(array.copy()))


def derived(function: Callable[..., Array], *sources: Source) -> Derived:
    """The one `Derived` of a hashable function and its sources."""
    key = function, tuple(map(id, sources))  # the value keeps the sources alive
    return _by_recipe.get(key) or _by_recipe.setdefault(key, Derived(function, sources))


def leaves(source: Source) -> tuple[Stored, ...]:
    """The stored arrays that `source` depends on."""
    return (source,) if isinstance(source, Stored) else source.leaves


def current_states(stored: Iterable[Stored]) -> States:
    """What each of `stored` holds at one moment."""
    with replacing:
        return {leaf: leaf.state for leaf in stored}


def evaluate(source: Source, states: States, known: dict[Derived, Array] | None = None) -> Array:
    """The values of `source`."""
    if isinstance(source, Stored):
        return states[source].array
    known = {} if known is None else known
    if source not in known:
        with np.errstate(all="ignore"):
            known[source] = source.function(*(evaluate(inner, states, known) for inner in source.sources))
    return known[source]
