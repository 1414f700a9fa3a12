"""A plan's table for one set of sizes, and the loop that runs it."""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import define, field

from pdlib.cffi_build.library import ffi
from pdlib.cpu.codegen.compiler import Code
from pdlib.cpu.generated.interpreter import CURSOR, FIRST_PLACE, SCRATCH, STOP
from pdlib.cpu.runtime.program import address_of, allocate, return_scratch, take_scratch
from pdlib.desc.dtypes import Array
from pdlib.plan.lowering import Call
from pdlib.plan.task import Routine, Task
from pdlib.plan.weights import Arrays, Constants

_LARGEST_OWN_SCRATCH = 2**14  # a frame keeps this much, where borrowing it would show in the time of a call
_A_PRIMITIVE = 2**17  # about the bytes of code and tables that oneDNN keeps for one
_from_buffer = ffi.from_buffer


class _Frame:
    """The slots of one call at a time."""

    __slots__ = ("scratch", "slots", "token")

    def __init__(self, slots: Any, scratch: Array | None) -> None:
        self.slots, self.scratch = slots, scratch
        self.token: object = None  # of the constants that the slots point at


@define(eq=False)
class Executable:
    """Safe to run from many threads. Without `code`, the interpreter, every step runs from Python."""

    calls: Sequence[Call]
    entries: Sequence[int]  # where each call is in the table
    routines: Mapping[Task, Routine]
    table: Array
    code: Code | None
    constants: Constants
    extents: Array
    count: int
    arena_nbytes: int
    tape_nbytes: int
    _scratch_nbytes: int = field(init=False)
    _idle: list[_Frame] = field(init=False, factory=list)

    def __attrs_post_init__(self) -> None:
        self._scratch_nbytes = self.arena_nbytes + max(
            (each.scratch_nbytes for each in self.routines.values()), default=0
        )

    @property
    def nbytes(self) -> int:
        """About the memory that it holds, constants aside."""
        routines = sum(2**12 + _A_PRIMITIVE * routine.primitives for routine in self.routines.values())
        return self.table.nbytes + routines + _LARGEST_OWN_SCRATCH

    def run(self, arrays: Sequence[Array], constants: Arrays, call_back: Callable[[str], object] | None = None) -> None:
        """Run on the C-contiguous `arrays` of a call."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame(len(constants.items))
        slots, scratch, slot = frame.slots, frame.scratch, FIRST_PLACE
        for array in arrays:
            slots[slot] = _from_buffer(array)
            slot += 1
        if frame.token is not constants.token:
            for slot, array in enumerate(constants.items, FIRST_PLACE + self.count + 1):
                slots[slot] = _from_buffer(array)
            frame.token = constants.token
        if scratch is None:
            slots[SCRATCH] = _from_buffer(scratch := take_scratch(self._scratch_nbytes))
        if self.code is None or self.code.function(slots):
            self._finish(slots, [scratch, *arrays, self.extents, *constants.items], call_back)
        if frame.scratch is None:
            return_scratch(scratch)
        self._idle.append(frame)  # after an error it is dropped, with its cursor

    def _new_frame(self, constant_count: int) -> _Frame:
        slots = ffi.new("void *[]", FIRST_PLACE + self.count + 1 + constant_count)
        scratch = allocate(self._scratch_nbytes) if self._scratch_nbytes <= _LARGEST_OWN_SCRATCH else None
        slots[CURSOR], slots[FIRST_PLACE + self.count] = _from_buffer(self.table), _from_buffer(self.extents)
        if scratch is not None:
            slots[SCRATCH] = _from_buffer(scratch)
        return _Frame(slots, scratch)

    def _finish(self, slots: Any, bases: Sequence[Array], call_back: Callable[[str], object] | None) -> None:
        """Run each call at which the interpreter stops, and let it go on. One that failed raises its error here."""
        if self.code is None:
            for position in range(len(self.calls)):
                self._run_in_python(position, bases, call_back)
            return
        start, has_stopped = _from_buffer(self.table), True
        while has_stopped:
            entry = (ffi.cast("char *", slots[CURSOR]) - start) // 8
            self._run_in_python(bisect.bisect_left(self.entries, entry), bases, call_back)
            slots[CURSOR] = start + 8 * (entry + 2 + 2 * int(self.table[entry + 1]))
            has_stopped = self.code.function(slots)
        slots[CURSOR] = start

    def _run_in_python(self, position: int, bases: Sequence[Array], call_back: Callable[[str], object] | None) -> None:
        call = self.calls[position]
        if call.task is None:
            if call_back:
                call_back(call.label)
            return
        first = self.entries[position] + 2 + 2 * FIRST_PLACE
        places = self.table[first : first + 2 * len(call.places)].reshape(-1, 2).tolist()
        self.routines[call.task].run(
            [bases[slot - SCRATCH].reshape(-1).view(np.uint8)[offset:] for slot, offset in places]
        )

    def seconds(self, arrays: Sequence[Array], constants: Arrays) -> list[float]:
        """Run once, a call at a time, and return what each took."""
        bases = [take_scratch(self._scratch_nbytes), *arrays, self.extents, *constants.items]
        slots, times = np.array([0, 0, *map(address_of, bases)], np.int64), []
        table, c_slots = self.table.copy(), ffi.cast("void **", _from_buffer(slots))
        table[list(self.entries)] = STOP
        for position, entry in enumerate(self.entries):
            table[entry], slots[CURSOR] = self.table[entry], address_of(table) + 8 * entry
            is_native, start = self.code is not None and table[entry] != STOP, time.perf_counter()
            if self.code and is_native:
                self.code.function(c_slots)
            else:
                self._run_in_python(position, bases, None)
            times.append(time.perf_counter() - start)
        return_scratch(bases[0])
        return times
