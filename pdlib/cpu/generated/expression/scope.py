"""Computes terms at one place of the space, given those that the loops around it have computed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from attrs import evolve, field, frozen

from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register, lane_numbers, rounded, vector
from pdlib.cpu.generated.expression.formula import is_softmax_weight, needed
from pdlib.cpu.generated.expression.variant import LaneStep
from pdlib.cpu.generated.expression.walk import Arguments, Place
from pdlib.cpu.generated.formulas import applied
from pdlib.cpu.generated.vector_math import exp_of_negative
from pdlib.desc.array_ops.terms import Term

Rooms = Mapping[Term, Pointer]


@frozen
class Scope:
    """The vector that is `at` elements along the vector axis from `place` or, without `at`, the scalar at `place`.

    `rooms` hold terms that were computed earlier, along the vector axis and padded to whole vectors.
    """

    arguments: Arguments
    place: Place
    known: dict[Term, Register] = field(factory=dict)
    rooms: Rooms = field(factory=dict)
    at: Register | None = None
    mask: Register | None = None

    def row(self, place: Place, rooms: Rooms | None = None) -> Scope:
        """An inner scope at another place."""
        return Scope(self.arguments, place, dict(self.known), {**self.rooms, **(rooms or {})})

    def vector(self, at: Register, mask: Register | None) -> Scope:
        """An inner scope for one vector of this row."""
        return evolve(self, known=dict(self.known), at=at, mask=mask)

    def hoist(self, terms: Iterable[Term], varying: Collection[Term]) -> None:
        """Compute the parts of `terms` that are not `varying`, for the inner scopes."""
        self.values([term for term in needed(terms, self._has) if term not in varying])

    def values(self, terms: Sequence[Term]) -> list[Register]:
        """Compute `terms`. What is the same in all lanes may be a scalar."""
        for term in needed(terms, self._has):
            if term not in self.known:
                self.known[term] = self._computed(term)
        return [self.known[term] for term in terms]

    def keep(self, rooms: Rooms) -> None:
        """Compute terms and put them in their rooms."""
        assert self.at is not None
        for room, value in zip(rooms.values(), self.values(list(rooms)), strict=True):
            room.store(self.at, vector(value).to(room.kind))

    def store(self, outputs: Sequence[int]) -> None:
        """Compute outputs, and only then store them: one may be the memory of a source."""
        formula, steps = self.arguments.variant.formula, self.arguments.variant.steps
        for output, value in zip(outputs, self.values([formula.results[output] for output in outputs]), strict=True):
            operand = len(formula.leaves) + output
            dst: Pointer = self.place[operand]
            if self.at is None:
                dst[0] = value.to(dst.kind)
            elif steps[operand] == LaneStep.ONE:
                dst.store(self.at, vector(value).to(dst.kind), self.mask)
            else:
                start, offsets = self._strided(operand, self.at)
                start.scatter(offsets, value.to(dst.kind), self.mask)

    def _has(self, term: Term) -> bool:
        return term in self.known or term in self.rooms

    def _computed(self, term: Term) -> Register:
        formula = self.arguments.variant.formula
        if term in self.rooms or term in formula.leaves:
            value = self._loaded(term)
            return value.to("bool") if term.data_type == "bool" else value
        arguments = [self.known[argument] for argument in term.arguments]
        value = exp_of_negative(*arguments) if is_softmax_weight(term) else applied(term, arguments)
        return rounded(value) if term in formula.shared_arguments else value

    def _loaded(self, term: Term) -> Register:
        if term in self.rooms:
            assert self.at is not None
            return self.rooms[term].load(self.at)
        operand = self.arguments.variant.formula.leaves[term]
        step = self.arguments.variant.steps[operand]
        if term.function == "index":
            first: Register = self.place[operand]
            return first if self.at is None or step == LaneStep.NONE else first + self.at + lane_numbers("s64")
        src: Pointer = self.place[operand]
        if self.at is None or step == LaneStep.NONE:
            return src[0]
        if step == LaneStep.ONE:
            return src.load(self.at, self.mask)
        start, offsets = self._strided(operand, self.at)
        return start.gather(offsets, self.mask)

    def _strided(self, operand: int, at: Register) -> tuple[Pointer, Register]:
        stride = self.arguments.strides[operand]
        if self.arguments.variant.steps[operand] == LaneStep.EACH_GROUP:
            middles = at.to("f32") + lane_numbers("f32") + 0.5
            return self.place[operand], (middles / self.arguments.group.to("f32")).to("s32").to("s64") * stride
        return self.place[operand] + at * stride, self.arguments.lane_offsets[operand]
