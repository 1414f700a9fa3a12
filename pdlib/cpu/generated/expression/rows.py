"""The schedule whose vectors run along a reduced axis. All passes over a row follow each other while it is cached."""

from collections.abc import Iterator
from contextlib import contextmanager

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Variable
from pdlib.cpu.codegen.registers import Operand, Register, across, minimum, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.expression.folds import WIDEST_ITEM, Fold, Team
from pdlib.cpu.generated.expression.scope import Rooms, Scope
from pdlib.cpu.generated.expression.variant import Pass, Variant
from pdlib.cpu.generated.expression.walk import Arguments, Place, Span, moved, vectors_in
from pdlib.desc.array_ops.terms import Term

_PART_ROOM = 8  # items; a cache line for each partial total


def scratch_bytes(variant: Variant, padded_row: int) -> int:
    """What each thread needs, for rows of this many elements in whole vectors."""
    return (len(variant.formula.reductions) * _PART_ROOM + len(variant.kept) * padded_row) * WIDEST_ITEM


def reduce_rows(launch: Launch, variant: Variant, is_flat: bool) -> None:
    """A row consists of lines along the vector axis. It `is_flat` if it has just one."""
    schedule = _Rows(launch, variant, is_flat)
    arguments, outer = schedule.arguments, schedule.outer
    with outer.blocks(arguments.origin, schedule.team.kept_part(outer.rows)) as block, loop(0, block.height) as number:
        schedule.compute(Scope(arguments, moved(block.place, outer.strides, number)))


class _Rows:
    def __init__(self, launch: Launch, variant: Variant, is_flat: bool) -> None:
        self.variant, self.team, self.arguments = variant, Team(launch), Arguments(launch, variant)
        self.outer, self.lines = self.arguments.nest(), self.arguments.nest()
        width, lanes = self.arguments.width, target().lanes
        self.count, self.padded_width = self.lines.rows * width, vectors_in(width) * lanes
        self.part = self.team.reduced_part(self.lines.rows * vectors_in(width))
        self.only_span = Span(self.part[0] * lanes, minimum(self.part[1] * lanes, width)) if is_flat else None
        self.folds = {term: Fold(term) for term in variant.formula.reductions}
        self.parts = {term: self.team.room(fold.kind, _PART_ROOM) for term, fold in self.folds.items()}
        length = self.lines.rows * self.padded_width
        self.rooms = {term: self.team.room(stored_kind(term.data_type), length) for term in variant.kept}

    def compute(self, row: Scope) -> None:
        variant, earlier = self.variant, list[Term]()
        # Read before the threads meet, since the leader may store over them.
        row.values([leaf for leaf in variant.formula.leaves if leaf not in variant.per_element])
        if not variant.formula.reductions:
            self.team.meet()
        for sweep in variant.passes:
            row.hoist(sweep.terms, variant.per_element)
            totals = {self.folds[term]: Variable(self.folds[term].start()) for term in sweep.reductions}
            with self._each_line(row.place) as (place, offset, span):
                line = row.row(place, {term: self.rooms[term] + offset for term in earlier})
                line.hoist(sweep.terms, variant.stepping)
                _sweep_line(line, span, sweep, totals, {term: self.rooms[term] + offset for term in sweep.kept})
            earlier += sweep.kept
            self._finish(row, {fold: Variable(across(fold.combine, total.value)) for fold, total in totals.items()})
        with when(self.team.is_leader):
            row.store(variant.row_outputs)

    @contextmanager
    def _each_line(self, origin: Place) -> Iterator[tuple[Place, Operand, Span]]:
        """A line's place, where it lies in the rooms, and this thread's stretch of it."""
        if self.only_span:
            yield origin, 0, self.only_span
            return
        with self.lines.blocks(origin, self.part, self.arguments.width) as block, loop(0, block.height) as line:
            yield moved(block.place, self.lines.strides, line), (block.row + line) * self.padded_width, block.span

    def _finish(self, row: Scope, totals: dict[Fold, Variable]) -> None:
        if not totals:
            return
        with when(self.team.is_split):
            for fold, total in totals.items():
                self.parts[fold.term][0] = total.value
            self.team.meet()
            for fold, total in totals.items():
                total.value = self.team.joined(fold, self.parts[fold.term], lambda part: part[0])
            self.team.meet()
        row.known.update({fold.term: fold.result(total.value, self.count) for fold, total in totals.items()})


def _sweep_line(line: Scope, span: Span, sweep: Pass, totals: dict[Fold, Variable], kept: Rooms) -> None:
    def take(positions: list[Register], mask: Register | None) -> None:
        scopes = [line.vector(at, mask) for at in positions]
        for fold, total in totals.items():
            total.value = fold.gathered(total.value, [scope.values(fold.term.arguments)[0] for scope in scopes], mask)
        for scope in scopes:
            scope.keep(kept)
            scope.store(sweep.outputs)

    rest, lanes = span.start, target().lanes
    if sweep.unroll > 1:
        length = select(span.start < span.stop, span.stop - span.start, 0)
        rest = span.start + (length & -(sweep.unroll * lanes))
        with loop(span.start, rest, sweep.unroll * lanes) as at:
            take([at + vector * lanes for vector in range(sweep.unroll)], None)
    for at, mask in span.vectors(rest):
        take([at], mask)
