"""The entry of the implementation list: picks a schedule for an expression from its strides."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.expression import columns, elementwise, rows
from pdlib.cpu.generated.expression.formula import Formula, formula_of
from pdlib.cpu.generated.expression.space import Axis, merged, moving_strides, resolved, table
from pdlib.cpu.generated.expression.variant import UNROLL, Step, Variant, variant_of
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program, aligned
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

NAME = "pdlib:expression"

TENSOR_WORK = 3  # what an element of a tensor is worth in multiply-adds, beyond its instructions
NARROW = 4  # an axis this short gets smaller tiles, and is not reduced within a vector
MOST_TURNED = 4  # sources that are transposed in tiles; further ones are gathered
MOST_KEPT = 2**18  # elements of a row up to which costly terms are kept and not computed again
SHORTEST_SPLIT = 4096  # elements of a reduction from which threads may share it
ROWS_TO_BALANCE = 4  # with this many rows for each thread, one more or less does not matter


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
        schedule = _reducing(formula, kept, reduced, bool(reduced) and inner_first[0] in op.axes, threads)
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
    for position, (size, strides) in enumerate(others if strided else ()):
        if turned := tuple(operand for operand in strided if strides[operand] == 1)[:MOST_TURNED]:
            bands = Axis(-(-size // lanes), tuple(stride * lanes for stride in strides))
            tile = tuple(NARROW if side <= NARROW else lanes for side in (size, along.size))
            words = table(along, [bands, *others[:position], *others[position + 1 :]])
            return _Schedule(elementwise.in_bands, (variant, turned, tile), words, (size,))
    if others and others[0].size > NARROW:
        # What the rows share is computed once for a strip of columns, as in a reduction over the rows.
        spans = tuple(map(bool, others[0].strides))
        if variant_of(formula, variant.steps, spans).has_dear_row_terms:
            return _along_kept(formula, spans, [along, *others[1:]], others[:1], threads)
    return _Schedule(elementwise.along_rows, (variant,), table(along, others))


def _reducing(formula: Formula, kept: list[Axis], reduced: list[Axis], is_innermost: bool, threads: int) -> _Schedule:
    if reduced:
        spans = tuple(map(any, zip(*[axis.strides for axis in reduced], strict=True)))
    else:  # as with longer axes, so that the code is the same
        spans = (True,) * len(formula.leaves) + tuple(result in formula.unreduced for result in formula.results)
    if is_innermost and (reduced[0].size > NARROW or not kept or kept[0].size <= NARROW):
        return _along_reduced(formula, spans, kept, reduced, threads)
    return _along_kept(formula, spans, kept or [_single(formula)], reduced, threads)


def _along_reduced(
    formula: Formula, spans: tuple[bool, ...], kept: list[Axis], reduced: list[Axis], threads: int
) -> _Schedule:
    along, *lines = reduced
    length = _size(lines) * _padded(along.size)
    variant = _variant(formula, along, spans, length)
    is_split = _is_uneven(_size(kept), threads) and length >= SHORTEST_SPLIT
    share = aligned(rows.scratch_bytes(variant, length))
    return _Schedule(rows.reduce_rows, (variant, not lines), table(along, kept, lines), (is_split,), share)


def _along_kept(
    formula: Formula, spans: tuple[bool, ...], kept: list[Axis], reduced: list[Axis], threads: int
) -> _Schedule:
    along, *outer = kept
    length = _size(reduced) * _padded(min(along.size, columns.STRIP_WIDTH))
    variant = _variant(formula, along, spans, length)
    # Threads that share out short lines would each read a piece of every page.
    is_long = length >= SHORTEST_SPLIT and _size(reduced) >= threads * UNROLL * ROWS_TO_BALANCE
    is_split = is_long and _is_uneven(_size(outer), threads) and along.size < threads * columns.STRIP_WIDTH
    share = aligned(columns.scratch_bytes(variant, length))
    return _Schedule(columns.reduce_columns, (variant,), table(along, outer, reduced), (is_split,), share)


def _variant(formula: Formula, along: Axis, spans: tuple[bool, ...], length: int) -> Variant:
    steps = _steps(along)
    keeping = variant_of(formula, steps, spans, True)
    return keeping if length <= MOST_KEPT or not keeping.kept else variant_of(formula, steps, spans, False)


def _single(formula: Formula) -> Axis:
    return Axis(1, (1,) * (len(formula.leaves) + len(formula.results)))


def _steps(axis: Axis) -> tuple[int, ...]:
    return tuple([stride if stride <= 1 else Step.ANY for stride in axis.strides])


def _size(axes: list[Axis]) -> int:
    return math.prod([axis.size for axis in axes])


def _padded(width: int) -> int:
    return width + -width % target().lanes


def _is_uneven(count: int, threads: int) -> bool:
    return count % threads != 0 and count < ROWS_TO_BALANCE * threads
