"""Constants in the layouts that kernels want. Nothing here outlives the values that it was made from."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pdlib.cpu.memory import Memory
from pdlib.cpu.runtime.heap import release_free_memory
from pdlib.cpu.runtime.pages import pieces
from pdlib.desc.array_ops.views import Transpose
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.graph.constants import Derived, Source, States, Stored, current_states, evaluate, leaves, replacing
from pdlib.graph.passes.fold import Folded, only_rearranges
from pdlib.graph.passes.lossless import Halved
from pdlib.plan.coded import Coded

_WORTH_FREEING = 2**16  # bytes
_WORTH_TRIMMING = 2**23

_packed: weakref.WeakValueDictionary[tuple[int, MemoryDesc | None], Packed] = weakref.WeakValueDictionary()


class _Follower:
    """Has something `held` that was made from stored arrays, until one of them is replaced."""

    def __init__(self, stored: Sequence[Stored]) -> None:
        self.stored = stored
        self.held: Any = None

    def get(self, states: States, make: Callable[[States], Any]) -> Any:
        """What `make` gives for `states`. It is kept if those are the current ones."""
        with replacing:
            if self.held is not None and self._is_current(states):
                return self.held
        made = make(states)
        with replacing:
            if self._is_current(states):
                for leaf in self.stored:
                    leaf.followers.add(weakref.ref(self, leaf.followers.discard))
                self.held = made
        return made

    def _is_current(self, states: States) -> bool:
        return all(leaf.state is states[leaf] for leaf in self.stored)


class Packed(_Follower):
    """A source in one layout, or without one in C order. Plans that want the same share it."""

    def __init__(self, source: Source, md: MemoryDesc | None) -> None:
        super().__init__(leaves(source))
        self.source, self.md = source, md

    @staticmethod
    def of(source: Source, md: MemoryDesc | None) -> Packed:
        """The one form of `source` in `md`."""
        return _packed.get((id(source), md)) or _packed.setdefault((id(source), md), Packed(source, md))

    def data(self, states: States, room: Array | None = None) -> Array:
        """The bytes, for the given states of its leaves. If they have to be packed, that may happen in `room`."""
        if self.md is None and isinstance(self.source, Stored):
            return states[self.source].array
        data: Array = self.get(states, partial(self._pack, room))
        return data

    def _pack(self, room: Array | None, states: States) -> Array:
        values = evaluate(self.source, states)
        if self.md is None:
            data = np.asarray(values, order="C")
            self._stand_in(states, data, is_reordered=False)
            return data
        plain = packed = Memory.from_array(np.asarray(values, self.md.dtype).reshape(self.md.shape))
        if plain.md != self.md:
            packed = Memory._for_output(self.md) if room is None else Memory._wrap(self.md, room)
            plain._copy_to(packed)
        self._stand_in(states, packed, is_reordered=packed is not plain)
        return packed._data

    def _stand_in(self, states: States, copy: Array | Memory, is_reordered: bool) -> None:
        """Free what the stored array holds twice now: its int8 codes, or all its values."""
        source, state = self.source, states[self.stored[0]]
        shape = state.shape
        is_codes = copy.dtype in (np.int8, np.uint8) and math.prod(copy.shape) == math.prod(shape)
        is_worth_it = copy.nbytes >= _WORTH_FREEING and (is_reordered or _is_halved(source))
        if is_codes and isinstance(state, Coded) and isinstance(source, Derived):
            to_codes = _inverse(source.sources[0], states) or (lambda codes: codes.reshape(shape))
            state.share_codes(lambda: to_codes(np.asarray(copy)))
        elif is_worth_it and (to_values := _inverse(source, states)):
            state.keep_only(lambda: to_values(np.asarray(copy)))


def _is_halved(source: Source) -> bool:
    return isinstance(source, Derived) and isinstance(source.function, Halved)


def _inverse(source: Source, states: States) -> Callable[[Array], Array] | None:
    """For a source that loses nothing of one stored array, the function that gives that array back."""
    if isinstance(source, Stored):
        shape = states[source].shape
        return lambda values: values.reshape(shape)
    function = source.function
    is_lossless = only_rearranges(function) or _is_halved(source)
    if not is_lossless or (further := _inverse(source.sources[0], states)) is None:
        return None
    if not isinstance(function, Folded):
        return lambda values: further(values.astype(np.float32))
    own = function.shape
    axes = np.argsort(function.op.axes) if isinstance(function.op, Transpose) else None
    return further if axes is None else lambda values: further(values.reshape(own).transpose(axes))


class Constants(_Follower):
    """All the constants of a plan. While `held` is not None, it is their current bytes."""

    def __init__(self, packed: Sequence[Packed]) -> None:
        super().__init__(list(dict.fromkeys(leaf for form in packed for leaf in form.stored)))
        self._packed = packed

    def arrays(self, states: States | None = None) -> Arrays:
        """Their bytes for `states`, or for the current ones."""
        arrays: Arrays = self.get(current_states(self.stored) if states is None else states, self._gather)
        return arrays

    def _gather(self, states: States) -> Arrays:
        sizes = {form: form.md.nbytes for form in self._packed if form.md and form.held is None}
        fresh = dict(sorted(sizes.items(), key=itemgetter(1)))  # the largest last, when the others have made room
        data, freed = {}, 0
        for form, room in zip(fresh, pieces(list(fresh.values())), strict=True):
            data[form] = form.data(states, room)
            if (freed := freed + fresh[form]) >= _WORTH_TRIMMING:
                release_free_memory()  # the plain weights leave holes in the heap
                freed = 0
        return Arrays([data[form] if form in data else form.data(states) for form in self._packed])


class Arrays:
    """The bytes of a plan's constants. Whoever has their addresses may keep `token`, which keeps none of them alive."""

    __slots__ = ("items", "token")

    def __init__(self, items: list[Array]) -> None:
        self.items, self.token = items, object()
