"""The calls of a plan for every size, as a table with holes that a set of sizes fills."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from pdlib.cpu.generated.interpreter import END, FIRST_PLACE, SCRATCH, STOP, ZERO, interpreter
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import ShapeError
from pdlib.graph.constants import Stored, leaves
from pdlib.graph.polynomials import value_of
from pdlib.graph.sizes import Symbolic
from pdlib.plan.arena import Arena, centred, shared_arena
from pdlib.plan.executable import Executable
from pdlib.plan.lowering import ARENA, SIZES, TAPE, Held, Location, Lowering
from pdlib.plan.task import Routine, Task, Tuner
from pdlib.plan.weights import Constants, Packed

_Where = tuple[Hashable, int, int | Task, int]  # an arena and its slot, the size of the storage there, and an offset
_A_CALL = 2**13  # bytes of Python objects


class Sizes:
    """The values of a trace's symbolic sizes for one call."""

    def __init__(self, variables: list[int]) -> None:
        self._variables, self._known = variables, dict[Symbolic, int]()

    def __call__(self, size: int | Symbolic) -> int:
        if type(size) is not Symbolic:
            return size  # type: ignore[return-value]
        if (found := self._known.get(size)) is None:
            found = self._known[size] = value_of(size.polynomial, self._variables)
        return found


class Schedule:
    """A call passes `count` arrays. If there is a `tape`, the last of them holds it."""

    def __init__(self, lowering: Lowering, count: int, tape: Arena | None = None) -> None:
        self.calls, self._count, self._extents = tuple(lowering.calls), count, lowering.extents
        self._arenas = {ARENA: shared_arena(self.calls), TAPE: tape or Arena([])}
        bases = dict.fromkeys(placed.storage.base for call in self.calls for placed in call.places.values())
        self.held = [base for base in bases if isinstance(base, Held)]
        self._slots: dict[Hashable, int] = {
            base: slot for slot, base in enumerate([*range(count), SIZES, *self.held], FIRST_PLACE)
        }
        self._slots |= {ARENA: SCRATCH, TAPE: FIRST_PLACE + count - 1}
        self.tasks = list(dict.fromkeys(call.task for call in self.calls if call.task))
        self._packings = list(dict.fromkeys((base.task, base.name) for base in self.held if base.task))
        self._constants: WeakValueDictionary[tuple[MemoryDesc, ...], Constants] = WeakValueDictionary()
        self._lay_out_table()

    @property
    def nbytes(self) -> int:
        """About the memory that it holds with its graph, and with the constants that no other schedule has."""
        arrays = {
            leaf for base in self.held for leaf in leaves(base.source) if type(leaf) is Stored and not leaf.followers
        }
        return _A_CALL * len(self.calls) + sum(
            math.prod(leaf.state.shape) * leaf.state.dtype.itemsize for leaf in arrays
        )

    def _lay_out_table(self) -> None:
        """A hole takes one of these numbers: each task's function, table and place for scratch, and each offset."""
        words: list[int] = []
        holes: dict[int, int] = {}
        tasks = {task: 3 * position for position, task in enumerate(self.tasks)}
        first_offset = 3 * len(tasks)
        self._offsets: dict[_Where, int] = {}
        self.entries = []

        def add_hole(number: int) -> None:
            holes[len(words)] = number
            words.append(0)

        for call in self.calls:
            self.entries.append(len(words))
            if call.task is None:
                words += STOP, 0
                continue
            add_hole(tasks[call.task])
            words += FIRST_PLACE + len(call.places), ZERO, 0, ZERO
            add_hole(tasks[call.task] + 1)
            words.append(SCRATCH)
            add_hole(tasks[call.task] + 2)
            for name in call.task.names:
                placed = call.places[name]
                words.append(self._slots[placed.storage.base])
                add_hole(first_offset + self._offsets.setdefault(self._where(placed), len(self._offsets)))
        self._words = np.array([*words, *END], np.int64)
        self._holes, self._fillings = np.array(list(holes), np.intp), np.array(list(holes.values()), np.intp)

    def _where(self, placed: Location) -> _Where:
        if (base := placed.storage.base) in (ARENA, TAPE):
            return base, self._arenas[base].slot_of[placed.storage], placed.storage.nbytes, placed.offset
        return None, 0, 0, placed.offset

    def executable(self, sizes: Sizes, tuner: Tuner | None = None, other_nbytes: int = 0) -> Executable:
        """The table for one set of sizes. `other_nbytes` counts the arrays that a call allocates."""

        def nbytes(size: int | Task) -> int:
            if not isinstance(size, Task):
                return sizes(size)
            workspace = size.routine(sizes).kernel.mds.get("workspace")
            return workspace.nbytes if workspace else 0

        starts: dict[Hashable, list[int]] = {base: arena.offsets(nbytes) for base, arena in self._arenas.items()}
        arena_nbytes, tape_nbytes, starts[None] = starts[ARENA][-1], starts[TAPE][-1], [0, 0]
        _expect_room(arena_nbytes + tape_nbytes + other_nbytes)
        routines = {task: task.routine(sizes, tuner) for task in self.tasks}
        constants = self._constants_for(routines)
        for routine in routines.values():
            routine.emit()
        # Without a generated kernel, the steps run from Python and LLVM stays unloaded.
        code = interpreter() if any(routine.is_generated for routine in routines.values()) else None
        numbers: list[int] = []
        end = arena_nbytes + max((routine.scratch_nbytes for routine in routines.values()), default=0)
        for routine in routines.values():
            numbers += (code.address, routine.table.address) if code and routine.table else (STOP, 0)
            numbers.append(centred(routine.scratch_nbytes, arena_nbytes, end))
        for base, slot, size, offset in self._offsets:
            numbers.append(centred(nbytes(size), starts[base][slot], starts[base][slot + 1]) + sizes(offset))
        table = self._words.copy()
        table[self._holes] = np.array(numbers, np.int64)[self._fillings]
        extents = np.array([sizes(size) for size in self._extents], np.int64)
        return Executable(
            self.calls, self.entries, routines, table, code, constants, extents, self._count, arena_nbytes, tape_nbytes
        )

    def _constants_for(self, routines: dict[Task, Routine]) -> Constants:
        key = tuple(routines[task].kernel.mds[name] for task, name in self._packings)
        if (constants := self._constants.get(key)) is None:
            mds = [routines[base.task].kernel.mds[base.name] if base.task else None for base in self.held]
            constants = self._constants[key] = Constants(
                [Packed.of(base.source, md) for base, md in zip(self.held, mds, strict=True)]
            )
            constants.arrays()  # packing may shrink the weights, so the peak is lower before LLVM loads
        return constants


@cache
def _memory_nbytes() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else float("inf")


def _expect_room(nbytes: int) -> None:
    if nbytes > _memory_nbytes():
        raise ShapeError(
            f"input: expected sizes whose values fit this machine's {_memory_nbytes():,} bytes of memory, "
            f"got ones that need {nbytes:,}"
        )
