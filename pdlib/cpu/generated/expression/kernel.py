"""The entry of the implementation list: picks a schedule for an expression from its strides."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.expression import columns, elementwise, rows
from pdlib.cpu.generated.expression.formula import Formula, formula_of
from pdlib.cpu.generated.expression.space import Axis, merged, resolved, table
from pdlib.cpu.generated.expression.variant import LaneStep, Variant, variant_of
from pdlib.cpu.generated.sizes import moving_strides
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program, aligned
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

NAME = "pdlib:expression"

TENSOR_WORK = 3  # what an element of a tensor is worth in multiply-adds, beyond its instructions
NARROW = 4  # an axis this short gets smaller tiles, and is not reduced within a vector
MOST_INTERLEAVED = 32  # instructions, which are written once for each element of such an axis
MOST_TURNED = 4  # sources that are transposed in tiles; further ones are gathered
MOST_KEPT = 2**18  # elements of a row up to which costly terms are kept and not computed again
SHORTEST_SPLIT = 4096  # elements of a reduction from which threads may share it
FEWEST_SPLIT_LINES = 16  # for each thread that shares a strip of columns
ROWS_TO_BALANCE = 4  # with this many rows for each thread, one more or less does not matter
WIDEST_GROUP = 32  # innermost reduced elements up to which neighbouring rows are reduced together
FEWEST_GROUPED_LINES = 16  # it takes this many to pay for joining a group's columns one by one

_Steps = tuple[int, ...]


class _Schedule(NamedTuple):
    """`body(launch, *settings)` gets the `first` words, any scratch, the tensors and then the `table`."""

    body: Callable[..., None]
    settings: tuple[Hashable, ...]
    table: list[int]
    first: tuple[int, ...] = ()
    scratch_for_each: int | None = None


def expression_kernel(request: Request) -> Kernel:
    """It takes every plain layout as it is."""
    op = request.op
    assert isinstance(op, Expression)
    mds, order = resolved([request.mds[name] for name in op.tensors])
    shapes = [md.shape for md in mds]
    if any(0 in shape for shape in shapes):
        raise UnimplementedError("a tensor is empty")
    formula = formula_of(op, tuple([md.data_type for md in mds]))
    sources, outputs = [mds[term.value] for term in formula.sources], mds[op.count :]
    indices = [[int(axis == term.value) for axis in range(len(order))] for term in formula.indices]
    strides = list(zip(*map(moving_strides, sources), *indices, *map(moving_strides, outputs), strict=True))
    space = [max(sizes) for sizes in zip(*shapes, strict=True)]
    inner_first = [axis for axis in reversed(order) if space[axis] > 1]
    kept = merged([(space[axis], strides[axis]) for axis in inner_first if axis not in op.axes])
    threads = threads_for_work(math.prod(space) * (formula.instructions + TENSOR_WORK * len(mds)))
    if op.axes or formula.reductions:
        reduced = merged([(space[axis], strides[axis]) for axis in inner_first if axis in op.axes])
        is_innermost = bool(reduced) and inner_first[0] in op.axes
        schedule = _Reducing(formula, _spans(formula, reduced), threads).best(kept, reduced, is_innermost)
    else:
        schedule = _elementwise(formula, kept, threads)
    names = [op.sources[term.value] for term in formula.sources] + op.targets

    def emit(program: Program, at: Places) -> None:
        body, settings, words, first, share = schedule
        scratch = () if share is None else (program.scratch(threads * share), share)
        program.add_generated(compiled(body, *settings), threads, *first, *scratch, *[at[n] for n in names], *words)

    return Kernel(NAME, dict(zip(op.tensors, mds, strict=True)), emit)


def _elementwise(formula: Formula, axes: list[Axis], threads: int) -> _Schedule:
    along, *others = axes or [_single(formula)]
    variant, lanes = variant_of(formula, _steps(along)), target().lanes
    strided = [operand for operand in range(len(formula.sources)) if along.strides[operand] > 1]
    if strided and others and _is_worth_interleaving(formula, along, others[0]):
        variant, words = variant_of(formula, _steps(others[0])), table(others[0], others[1:], [along])
        return _Schedule(elementwise.interleaved, (variant, along.size), words)
    for position, (size, strides) in enumerate(others if strided else ()):
        if turned := tuple(operand for operand in strided if strides[operand] == 1)[:MOST_TURNED]:
            bands = Axis(-(-size // lanes), tuple(stride * lanes for stride in strides))
            tile = tuple(NARROW if side <= NARROW else lanes for side in (size, along.size))
            words = table(along, [bands, *others[:position], *others[position + 1 :]])
            return _Schedule(elementwise.in_bands, (variant, turned, tile), words, (size,))
    if others and others[0].size > NARROW:
        # What the rows share is computed once for a strip of columns, as in a reduction over the rows.
        spans = _spans(formula, others[:1])
        if variant_of(formula, variant.steps, spans).has_dear_row_terms:
            return _Reducing(formula, spans, threads).along_kept([along, *others[1:]], others[:1])
    return _Schedule(elementwise.along_rows, (variant,), table(along, others))


def _is_worth_interleaving(formula: Formula, along: Axis, across: Axis) -> bool:
    """Whether the one output is dense along both axes, of which the inner is short, and no source jumps across."""
    *sources, output = across.strides
    is_dense = len(formula.results) == 1 and (along.strides[-1], output) == (1, along.size)
    return is_dense and along.size <= NARROW and max(sources) <= 1 and formula.instructions <= MOST_INTERLEAVED


class _Reducing(NamedTuple):
    """Chooses among the schedules that reduce. `spans` says which operands move along the reduced axes."""

    formula: Formula
    spans: tuple[bool, ...]
    threads: int

    def best(self, kept: list[Axis], reduced: list[Axis], is_innermost: bool) -> _Schedule:
        if not is_innermost:
            return self.along_kept(kept or [_single(self.formula)], reduced)
        if kept and (grouped := self._in_groups(kept, reduced)):
            return grouped
        if kept and reduced[0].size <= NARROW < kept[0].size:
            return self.along_kept(kept, reduced)
        return self._along_reduced(kept, reduced)

    def along_kept(self, kept: list[Axis], reduced: list[Axis], group: int = 1, steps: _Steps = ()) -> _Schedule:
        (along, *outer), lines, threads = kept, _size(reduced), self.threads
        length = lines * _padded(min(along.size, columns.STRIP_WIDTH))
        variant = self._variant(steps or _steps(along), length)
        # Threads that share out narrow columns would each read a piece of every page.
        is_narrow = along.size < threads * columns.STRIP_WIDTH and _is_uneven(_size(outer), threads)
        is_split = is_narrow and length >= SHORTEST_SPLIT and lines >= threads * FEWEST_SPLIT_LINES
        words, share = table(along, outer, reduced), aligned(columns.scratch_bytes(variant, length))
        return _Schedule(columns.reduce_columns, (variant, group > 1), words, (group, is_split), share)

    def _along_reduced(self, kept: list[Axis], reduced: list[Axis]) -> _Schedule:
        along, *lines = reduced
        length = _size(lines) * _padded(along.size)
        variant = self._variant(_steps(along), length)
        is_split = _is_uneven(_size(kept), self.threads) and length >= SHORTEST_SPLIT
        share = aligned(rows.scratch_bytes(variant, length))
        return _Schedule(rows.reduce_rows, (variant, not lines), table(along, kept, lines), (is_split,), share)

    def _in_groups(self, kept: list[Axis], reduced: list[Axis]) -> _Schedule | None:
        """A short reduced axis and the kept one around it as one run of columns, where the strides allow that."""
        (group, inner), (count, outer) = reduced[0], kept[0]
        is_small = group <= WIDEST_GROUP and group * count <= columns.STRIP_WIDTH
        if not is_small or _size(reduced[1:]) < FEWEST_GROUPED_LINES or self.formula.indices:
            return None
        steps, strides = list(_steps(reduced[0])), list(inner)
        for operand, spans in enumerate(self.spans):
            if outer[operand] != inner[operand] * group:
                if spans:
                    return None
                steps[operand], strides[operand] = LaneStep.EACH_GROUP, outer[operand]
        return self.along_kept([Axis(group * count, tuple(strides)), *kept[1:]], reduced[1:], group, tuple(steps))

    def _variant(self, steps: _Steps, length: int) -> Variant:
        keeping = variant_of(self.formula, steps, self.spans, True)
        return keeping if length <= MOST_KEPT or not keeping.kept else variant_of(self.formula, steps, self.spans)


def _spans(formula: Formula, reduced: list[Axis]) -> tuple[bool, ...]:
    if not reduced:  # they all have size 1; answer as for longer ones, so that the code is the same
        return (True,) * len(formula.leaves) + tuple(result in formula.unreduced for result in formula.results)
    return tuple(map(any, zip(*[axis.strides for axis in reduced], strict=True)))


def _single(formula: Formula) -> Axis:
    return Axis(1, (1,) * (len(formula.leaves) + len(formula.results)))


def _steps(axis: Axis) -> _Steps:
    return tuple([stride if stride <= 1 else LaneStep.ANY for stride in axis.strides])


def _size(axes: list[Axis]) -> int:
    return math.prod([axis.size for axis in axes])


def _padded(width: int) -> int:
    return width + -width % target().lanes


def _is_uneven(count: int, threads: int) -> bool:
    return count % threads != 0 and count < ROWS_TO_BALANCE * threads
