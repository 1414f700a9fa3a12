"""A lowered graph: steps on placed buffers, and the program that runs them."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from attrs import define, field, frozen

from pdlib.cpu.kernel import Kernel
from pdlib.cpu.runtime.program import Program, Ref, Runner, aligned
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.graph.constants import Packed, States

ARENA = "arena"


@define(eq=False)
class Storage:
    """Bytes at `offset` in `base`: the shared arena, a packed constant, or one of the arrays of a call."""

    nbytes: int
    base: Hashable = ARENA
    offset: int = 0


class Placed(NamedTuple):
    """A tensor that lies `offset` bytes into a storage."""

    md: MemoryDesc
    storage: Storage
    offset: int = 0


@frozen(eq=False)
class Step:
    """One kernel of a plan. `pd` is None for a step that runs in NumPy; `notes` give the planner's reasons."""

    name: str
    pd: PrimitiveDesc | None
    kernel: Kernel = field(repr=False)
    places: dict[str, Placed] = field(repr=False)
    notes: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """The primitive kind, or "numpy"."""
        return self.pd.kind if self.pd else "numpy"

    @property
    def impl(self) -> str:
        """The name of the kernel."""
        return self.kernel.name


class Schedule:
    """Runs `steps`. A call passes one array for each of `bases`."""

    def __init__(self, steps: Sequence[Step], bases: Sequence[Hashable]) -> None:
        self.steps, self.arena_nbytes = tuple(steps), _share_arena(steps)
        used = dict.fromkeys(placed.storage.base for step in steps for placed in step.places.values())
        self._packed = [base for base in used if isinstance(base, Packed)]
        self.stored = list(dict.fromkeys(leaf for packed in self._packed for leaf in packed.leaves))
        self._bases, self._moving, self._threads = [*bases, *self._packed], len(bases), get_num_threads()
        self.runner = self.make_runner()

    def constants(self, states: States) -> list[Array]:
        """The packed constants, for the runner."""
        return [packed.data(states) for packed in self._packed]

    def make_runner(self, before_each: Callable[[], None] | None = None) -> Runner:
        """A runner of the steps, which calls `before_each` ahead of every step and at the end."""
        steps, bases, arena_nbytes, threads = self.steps, self._bases, self.arena_nbytes, self._threads

        def emit(program: Program, places: Sequence[Ref]) -> None:
            starts = dict(zip(bases, places, strict=True)) | {ARENA: program.scratch(arena_nbytes)}
            for step in steps:
                if before_each:
                    program.add_python(before_each)
                at = {name: starts[kept.base].after(kept.offset + at) for name, (_, kept, at) in step.places.items()}
                with using_threads(threads):
                    program.add(step.kernel, at)
            if before_each:
                program.add_python(before_each)

        runner = Runner(emit)
        runner.prepare(self._moving, len(self._packed))
        return runner


def _share_arena(steps: Sequence[Step]) -> int:
    """Give each arena storage the first gap that is free from its first step to its last. Returns the size."""
    last_use = {placed.storage: index for index, step in enumerate(steps) for placed in step.places.values()}
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    gaps, size = [(0, 2**62)], 0
    for index, step in enumerate(steps):
        for _, storage, _ in step.places.values():
            if storage.base == ARENA and storage.nbytes and storage in last_use:
                nbytes = aligned(storage.nbytes)
                at = next(at for at, (start, stop) in enumerate(gaps) if stop - start >= nbytes)
                storage.offset, stop = gaps[at]
                gaps[at : at + 1] = [(storage.offset + nbytes, stop)] if storage.offset + nbytes < stop else []
                ending[last_use.pop(storage)].append((storage.offset, storage.offset + nbytes))
                size = max(size, storage.offset + nbytes)
        for start, stop in ending.pop(index, ()):
            low = high = bisect.bisect(gaps, (start, stop))
            if gaps[high][0] == stop:
                stop, high = gaps[high][1], high + 1
            if low and gaps[low - 1][1] == start:
                start, low = gaps[low - 1][0], low - 1
            gaps[low:high] = [(start, stop)]
    return size
