"""How a reduction gathers values into a total, and how threads share one."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, constant, select, vector
from pdlib.cpu.generated.casts import HALVES, converted
from pdlib.cpu.generated.formulas import larger, smaller
from pdlib.desc.array_ops.terms import Term
from pdlib.desc.dtypes import DTYPES

WIDEST_ITEM = 8  # bytes; every room in scratch has space for items of this size

_COMBINE: dict[str, Callable[[Register, Register], Register]] = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "max": larger,
    "min": smaller,
}


class Fold:
    """One reduction. `kind` is that of its total: f64 for sums and products of floats, so that length does no harm."""

    def __init__(self, term: Term) -> None:
        self.term, self._function = term, term.function
        self._item = "f32" if term.data_type in HALVES else "u8" if term.data_type == "bool" else term.data_type
        if term.data_type == "bool":
            self._function = {"sum": "max", "prod": "min"}.get(term.function, term.function)
        is_widened = self._function == "mean" or (self._function in ("sum", "prod") and self._item == "f32")
        self.kind, self.combine = "f64" if is_widened else self._item, _COMBINE[self._function]

    def start(self) -> Register:
        """A vector of totals of nothing."""
        if self._function not in ("max", "min"):
            return vector(constant(self._function == "prod", self.kind))
        limits = None if self.kind[0] == "f" else np.iinfo(DTYPES[self.kind])
        low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        return vector(constant(low if self._function == "max" else high, self.kind))

    def gathered(self, total: Register, values: Sequence[Register], mask: Register | None = None) -> Register:
        """`total` with a few vectors more. They meet in pairs first, which shortens the chain and widens only once."""
        kind = "f32" if self._item == "f32" and self._function != "prod" else self.kind
        values = [vector(converted(value, self.term.data_type, kind)) for value in values]
        while len(values) > 1:
            values = list(map(self.combine, values[::2], values[1::2]))
        grown = self.combine(total, values[0].to(self.kind))
        return grown if mask is None else select(mask, grown, total)

    def result(self, total: Register, count: Register) -> Register:
        """The term's value, from the total of `count` values."""
        return converted(total / count.to("f64") if self._function == "mean" else total, self.kind, self.term.data_type)


class Team:
    """The threads that work on one row: each by itself, or all together if the kernel's next argument says so.

    The two arguments after that are the scratch, and the bytes of it that each thread has.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch, self.is_split = launch, launch.integer().ne(0)
        scratch, self._share = launch.pointer("u8"), launch.integer()
        self._free = scratch + launch.thread * self._share
        self.is_leader = ~self.is_split | launch.thread.eq(0)

    def room(self, kind: str, count: Register | int) -> Pointer:
        """A part of this thread's scratch."""
        room, self._free = self._free.to(kind), self._free + count * WIDEST_ITEM
        return room

    def kept_part(self, count: Register) -> tuple[Register, Register]:
        """This thread's part of the `count` items along the kept axes."""
        start, stop = self._launch.share(count)
        return select(self.is_split, 0, start), select(self.is_split, count, stop)

    def reduced_part(self, count: Register) -> tuple[Register, Register]:
        """This thread's part of the `count` items along the reduced axes."""
        start, stop = self._launch.share(count)
        return select(self.is_split, start, 0), select(self.is_split, stop, count)

    def meet(self) -> None:
        """Wait for the others."""
        with when(self.is_split):
            self._launch.barrier()

    def joined(self, fold: Fold, room: Pointer, load: Callable[[Pointer], Register]) -> Register:
        """The total of what the team has in its `room`s. Each thread adds them up in the same order."""
        first = room.to("u8") + select(self.is_split, -self._launch.thread * self._share, 0)
        total = Variable(load(first.to(room.kind)))
        with loop(1, select(self.is_split, self._launch.threads, 1)) as member:
            total.value = fold.combine(total.value, load((first + member * self._share).to(room.kind)))
        return total.value
