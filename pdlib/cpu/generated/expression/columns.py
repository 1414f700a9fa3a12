"""The schedule whose vectors run along a kept axis. It reads memory in order, and has a strip of totals in scratch."""

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, minimum
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.expression.folds import WIDEST_ITEM, Fold, Team
from pdlib.cpu.generated.expression.scope import Scope
from pdlib.cpu.generated.expression.variant import Pass, Variant
from pdlib.cpu.generated.expression.walk import Arguments, Block, Span, moved, vectors_in
from pdlib.desc.array_ops.terms import Term

STRIP_WIDTH = 1024  # columns that are reduced together
_ROOM = STRIP_WIDTH + 16  # items; rooms that are a whole page apart would share their sets of the cache


def scratch_bytes(variant: Variant, padded_strip: int) -> int:
    """What each thread needs, for strips of this many elements in whole vectors."""
    rooms = len(variant.formula.reductions) + len(variant.row_terms)
    return (rooms * _ROOM + len(variant.kept) * padded_strip) * WIDEST_ITEM


def reduce_columns(launch: Launch, variant: Variant, is_grouped: bool) -> None:
    """A strip has one line for each position along the reduced axes.

    The first argument says how many neighbouring columns share a result, as the channels of a group norm do. If there
    are several it `is_grouped`, and one strip has all the columns.
    """
    schedule = _Columns(launch, variant, is_grouped)
    arguments, outer, per_row = schedule.arguments, schedule.outer, vectors_in(schedule.arguments.width)
    if is_grouped:
        first, stop = schedule.team.kept_part(outer.rows)
        part = first * per_row, stop * per_row
    else:
        part = schedule.team.kept_part(outer.rows * per_row)
    with (
        outer.blocks(arguments.origin, part, arguments.width) as block,
        loop(0, block.height) as number,
        loop(block.span.start, block.span.stop, STRIP_WIDTH) as start,
    ):
        corner = moved(moved(block.place, outer.strides, number), arguments.strides, start)
        schedule.compute(Scope(arguments, corner), Span(0, minimum(block.span.stop - start, STRIP_WIDTH)))


class _Columns:
    def __init__(self, launch: Launch, variant: Variant, is_grouped: bool) -> None:
        self.is_grouped, group = is_grouped, launch.integer()
        self.variant, self.team, self.arguments = variant, Team(launch), Arguments(launch, variant, group)
        self.outer, self.lines = self.arguments.nest(), self.arguments.nest()
        self.part, formula = self.team.reduced_part(self.lines.rows), variant.formula
        self.padded_width = vectors_in(minimum(self.arguments.width, STRIP_WIDTH)) * target().lanes
        self.varying = variant.stepping | formula.following(formula.reductions)
        self.folds = {term: Fold(term) for term in formula.reductions}
        self.totals = {term: self.team.room(fold.kind, _ROOM) for term, fold in self.folds.items()}
        lengths: dict[Term, Register | int] = dict.fromkeys(variant.row_terms, _ROOM)
        lengths |= dict.fromkeys(variant.kept, self.lines.rows * self.padded_width)
        self.rooms = {term: self.team.room(stored_kind(term.data_type), length) for term, length in lengths.items()}

    def compute(self, strip: Scope, span: Span) -> None:
        variant, earlier = self.variant, list[Term]()
        if grouped := {term: self.rooms[term] for term in variant.grouped_sources}:
            for at, mask in span.vectors():
                strip.vector(at, mask).keep(grouped)
            strip = strip.row(strip.place, grouped)
        for sweep in variant.passes:
            strip.hoist(sweep.terms, self.varying | variant.per_element)
            strip = self._prepared(strip, span, sweep)
            with self.lines.blocks(strip.place, self.part) as block:
                rest = block.height & -sweep.unroll
                with loop(0, rest, sweep.unroll) as line:
                    self._sweep(strip, span, sweep, earlier, block, [line + step for step in range(sweep.unroll)])
                if sweep.unroll > 1:
                    with loop(rest, block.height) as line:
                        self._sweep(strip, span, sweep, earlier, block, [line])
            earlier += sweep.kept
            strip = self._finished(strip, span, sweep)
        with when(self.team.is_leader):
            for at, mask in span.vectors():
                strip.vector(at, mask).store(variant.row_outputs)

    def _prepared(self, strip: Scope, span: Span, sweep: Pass) -> Scope:
        """Clear the totals, and compute what all lines share."""
        wanted = [term for term in self.variant.row_terms_of(sweep) if term in self.varying and term not in strip.rooms]
        shared = {term: self.rooms[term] for term in wanted}
        for at, mask in span.vectors():
            strip.vector(at, mask).keep(shared)
            for term in sweep.reductions:
                self.totals[term].store(at, self.folds[term].start())
        return strip.row(strip.place, shared)

    def _sweep(
        self, strip: Scope, span: Span, sweep: Pass, earlier: list[Term], block: Block, at: list[Register]
    ) -> None:
        """Take the lines `at` these positions of the block together."""
        lines = []
        for position in at:
            offset = (block.row + position) * self.padded_width
            place = moved(block.place, self.lines.strides, position)
            line = strip.row(place, {term: self.rooms[term] + offset for term in earlier})
            line.hoist(sweep.terms, self.varying)
            lines.append((line, {term: self.rooms[term] + offset for term in sweep.kept}))
        for column, mask in span.vectors():
            scopes = [line.vector(column, mask) for line, _ in lines]
            for term in sweep.reductions:
                values, totals = [scope.values(term.arguments)[0] for scope in scopes], self.totals[term]
                totals.store(column, self.folds[term].gathered(totals.load(column), values))
            for scope, (_, kept) in zip(scopes, lines, strict=True):
                scope.keep(kept)
                scope.store(sweep.outputs)

    def _finished(self, strip: Scope, span: Span, sweep: Pass) -> Scope:
        """Turn totals into results. The threads meet in any case, since the leader may store over what they read."""
        self.team.meet()
        for term in sweep.reductions:
            (self._finish_groups if self.is_grouped else self._finish_columns)(term, span)
        if sweep.reductions:
            self.team.meet()
        return strip.row(strip.place, {term: self.rooms[term] for term in sweep.reductions})

    def _finish_columns(self, term: Term, span: Span) -> None:
        fold, room = self.folds[term], self.rooms[term]
        with loop(0, span.stop, target().lanes) as at:
            total = self.team.joined(fold, self.totals[term] + at, Pointer.load)
            room.store(at, fold.result(total, self.lines.rows).to(room.kind))

    def _finish_groups(self, term: Term, span: Span) -> None:
        fold, room, group = self.folds[term], self.rooms[term], self.arguments.group
        with loop(0, span.stop, group) as first:
            total = Variable(fold.start()[0])
            with loop(first, first + group) as at:
                column = self.team.joined(fold, self.totals[term] + at, lambda part: part[0])
                total.value = fold.combine(total.value, column)
            result = fold.result(total.value, self.lines.rows * group).to(room.kind)
            with loop(first, first + group) as at:
                room[at] = result
