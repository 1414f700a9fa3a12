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
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.graph.constants import Source, States, Stored, current_states, evaluate, leaves, replacing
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
            if _is_halved(self.source):
                self._replace_plain(states, lambda: data)
            self._replace_codes(states, values, lambda: data)
            return data
        memory = Memory.from_array(np.asarray(values, self.md.dtype).reshape(self.md.shape))
        if memory.md == self.md:
            self._replace_codes(states, values, lambda: np.asarray(memory))
            return memory._data
        packed = Memory._for_output(self.md) if room is None else Memory._wrap(self.md, room)
        memory._copy_to(packed)
        if packed.nbytes >= _WORTH_FREEING:
            self._replace_plain(states, lambda: np.asarray(packed))
        self._replace_codes(states, values, lambda: np.asarray(packed))
        return packed._data

    def _replace_plain(self, states: States, read: Callable[[], Array]) -> None:
        if undo := _inverse(self.source, states):
            states[self.stored[0]].keep_only(lambda: undo(read()))

    def _replace_codes(self, states: States, values: Array, read: Callable[[], Array]) -> None:
        if isinstance(self.source, Stored) or values.dtype not in (np.int8, np.uint8) or not self.stored:
            return
        state = states[self.stored[0]]
        if isinstance(state, Coded) and values.size == math.prod(shape := state.shape):
            undo = _inverse(self.source.sources[0], states) or (lambda codes: codes.reshape(shape))
            state.share_codes(lambda: undo(read()))


def _is_halved(source: Source) -> bool:
    return not isinstance(source, Stored) and isinstance(source.function, Halved)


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
    own: Shape = function.shape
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
