"""Generated loops over a space whose sizes, strides and number of axes are known only when the kernel runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes
from pdlib.cpu.codegen.registers import Operand, Register, as_register, lane_numbers, maximum, minimum, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.expression.variant import LaneStep, Variant

Place = list[Any]  # for each operand a `Pointer`, or the `Register` of an index


def moved(place: Place, strides: Sequence[Register], count: Register) -> Place:
    """The place `count` steps further along an axis."""
    return [start + count * stride for start, stride in zip(place, strides, strict=True)]


def vectors_in(width: Operand) -> Register:
    """How many vectors cover `width` elements."""
    return (as_register(width) + (target().lanes - 1)) >> (target().lanes.bit_length() - 1)


class Span:
    """A stretch of the vector axis that starts at a whole vector. Many rows can share its mask."""

    def __init__(self, start: Operand, stop: Register) -> None:
        self.start, self.stop = as_register(start), stop
        self._end = stop & -target().lanes
        self._mask = first_lanes(stop - self._end)

    def vectors(self, start: Register | None = None) -> Iterator[tuple[Register, Register | None]]:
        """As `control.in_vectors`."""
        with loop(self.start if start is None else start, self._end, target().lanes) as at:
            yield at, None
        with when((self._end < self.stop) & (self.start < self.stop)):
            yield self._end, self._mask


class Block(NamedTuple):
    """`height` rows along a nest's first axis, from `first`. `row` numbers that row in the whole nest."""

    place: Place
    row: Register
    first: Register
    height: Register
    span: Span


class Nest:
    """Axes, innermost first, whose positions are rows. `strides` are those of the first."""

    def __init__(self, words: Pointer, operands: int) -> None:
        self._rank, self.rows, self._axes, self._entry = words[0], words[1], words + 2, 1 + operands
        self._size, *self.strides = (self._axes[word] for word in range(self._entry))
        self.end = self._axes + self._rank * self._entry

    @contextmanager
    def blocks(self, origin: Place, part: tuple[Register, Register], width: Operand = 1) -> Iterator[Block]:
        """Loop over a `part` of all the vectors of rows of `width` elements. It may start and stop inside a row."""
        position, stop, lanes, per_row = Variable(part[0]), part[1], target().lanes, vectors_in(width)
        with as_long_as(lambda: position.value < stop):
            left, row, start = stop - position.value, position.value // per_row, position.value % per_row
            first, end = row % self._size, minimum(per_row, start + left)
            height = maximum(minimum(select(start.eq(0), left // per_row, 0), self._size - first), 1)
            yield Block(self._place(origin, row), row, first, height, Span(start * lanes, minimum(end * lanes, width)))
            position.value += height * (end - start)

    def _place(self, origin: Place, row: Register) -> Place:
        offsets, rest = [Variable(0) for _ in origin], Variable(row)
        with loop(0, self._rank * self._entry, self._entry) as word:
            axis = self._axes + word
            size = axis[0]
            position, rest.value = rest.value % size, rest.value // size
            for operand, offset in enumerate(offsets):
                offset.value += position * axis[1 + operand]
        return [start + offset.value for start, offset in zip(origin, offsets, strict=True)]


class Arguments:
    """Every schedule's last arguments: the tensors, and `space.table`. `width` and `strides` are the vector axis's."""

    def __init__(self, launch: Launch, variant: Variant, group: Operand = 1) -> None:
        self.variant, self.group, formula = variant, as_register(group), variant.formula
        sources = [launch.pointer(stored_kind(term.data_type)) for term in formula.sources]
        outputs = [launch.pointer(stored_kind(term.data_type)) for term in formula.results]
        self.origin: Place = [*sources, *(as_register(0) for _ in formula.indices), *outputs]
        self.width, *self.strides = launch.integers(1 + len(self.origin))
        self.lane_offsets = {
            operand: lane_numbers("s64") * stride
            for operand, stride in enumerate(self.strides)
            if variant.steps[operand] == LaneStep.ANY
        }
        self._words = launch.rest()

    def nest(self) -> Nest:
        """The next nest of the table."""
        nest = Nest(self._words, len(self.origin))
        self._words = nest.end
        return nest
