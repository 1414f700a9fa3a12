"""The subroutine that takes finished sums from the nearest cache, applies bias and epilogue, and writes dst."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pdlib.cpu.adapters.post_op_terms import epilogue_of
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.dots import to_bf16
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, lane_numbers, maximum, minimum, vector
from pdlib.cpu.codegen.subroutines import Subroutine, bound_arguments
from pdlib.cpu.codegen.unrolling import unrelated
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.formulas import evaluate, is_supported
from pdlib.cpu.generated.sizes import moving_strides
from pdlib.cpu.generated.tiles import in_fewest_vectors
from pdlib.cpu.kernel import Places
from pdlib.cpu.runtime.program import Ref
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.functions import expanded
from pdlib.desc.array_ops.terms import Term, in_order, rewritten, source
from pdlib.desc.checks import Shape
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

BATCH_AXES = 3
_ROUNDER = 2.0**23  # adding it leaves the nearest integer in the lowest bits


class Strided(NamedTuple):
    """An argument as rows: the steps along the axes that count rows, and the step within a row."""

    name: str
    outer: Shape
    inner: int
    data_type: str = "f32"
    is_one_row: bool = False  # whatever the sizes, as a bias is


def strided(name: str, md: MemoryDesc, inner_axis: int) -> Strided:
    """A plain tensor as rows along `inner_axis`. Axes of size 1 have the step 0, so they broadcast."""
    steps = moving_strides(md)
    inner = steps.pop(inner_axis)
    return Strided(name, tuple(steps), inner, md.data_type)


class Finish(NamedTuple):
    """`tensors` are dst and then the operands of `term` in order. The weights' scale and the bias are among them."""

    term: Term
    tensors: Sequence[Strided]

    def subroutine(self, at: Places, axes: Sequence[int | None], sums_step: int) -> Subroutine:
        """The subroutine, for `axes` of the tensors as the batch axes and the rows. None stands for a missing axis."""
        bound: list[Ref | int] = [sums_step]
        for tensor in self.tensors:
            bound += (at[tensor.name], *[0 if axis is None else tensor.outer[axis] for axis in axes], tensor.inner)
        dst, *operands = self.tensors
        forms = [_Form(tensor.data_type, min(tensor.inner, 2), tensor.is_one_row) for tensor in operands]
        term, factors = _without_factors(self.term, len(self.tensors))
        code = compiled(finish_rows, term, (_Form(dst.data_type, 1, False), *forms), len(factors))
        return Subroutine(code, [*bound, *factors])


@lru_cache(maxsize=256)
def _without_factors(term: Term, first_position: int) -> tuple[Term, tuple[float, ...]]:
    """`term` with further sources for its factors, so that layers which differ only in their scales share code."""
    factors: list[float] = []

    def replaced(part: Term) -> Term:
        if part.function != "mul" or part.data_type != "f32" or part.arguments[1].function != "number":
            return part
        factors.append(float(part.arguments[1].value))
        return part.arguments[0] * source(first_position + len(factors) - 1)

    return rewritten([term], replaced)[0], tuple(factors)


def expect_f32(request: Request, may_round: bool = False) -> None:
    """Decline other arithmetic. The operands of an epilogue may have any type."""
    if any(md.data_type != "f32" for name, md in request.mds.items() if request.op.tensor(name)):
        raise UnimplementedError("it covers only f32")
    if request.attr.scales or (request.attr.fpmath_mode != "strict" and not may_round):
        raise UnimplementedError("it takes no scales, and only the floating-point mode 'strict'")
    if not all(md.size for md in request.mds.values()):
        raise UnimplementedError("a tensor is empty")


def finish_of(request: Request, mds: dict[str, MemoryDesc], dst: str, column_axis: int) -> Finish:
    """What follows the sums of `request`. It settles the layouts of the tensors concerned in `mds`."""
    epilogue = _from_bare_sums(epilogue_of(request), "weights_scale" in mds, "bias" in mds)
    if not _is_computable(epilogue.term):
        raise UnimplementedError(f"it cannot compute the epilogue {epilogue.term}")
    mds[dst] = with_adjacent(mds[dst], column_axis)
    tensors = [strided(dst, mds[dst], column_axis)]
    for name in epilogue.operands:
        if not mds[name].is_plain:
            mds[name] = with_adjacent(mds[name], column_axis if mds[name].ndim > 1 else 0)
        if mds[name].ndim > 1:
            tensors.append(strided(name, mds[name], column_axis))
        else:
            tensors.append(strided(name, mds[name], 0)._replace(outer=(0,) * len(tensors[0].outer), is_one_row=True))
    return Finish(epilogue.term, tensors)


@lru_cache(maxsize=256)
def _from_bare_sums(epilogue: Epilogue, has_scale: bool, has_bias: bool) -> Epilogue:
    result, operands = source(0), epilogue.operands
    if has_scale:
        operands += ("weights_scale",)
        result *= source(len(operands))
    if has_bias:
        operands += ("bias",)
        result += source(len(operands))
    (term,) = rewritten([epilogue.term], lambda part: result if part is source(0) else part)
    return Epilogue(term, operands)


def has_adjacent(md: MemoryDesc, axis: int) -> bool:
    """Whether the layout is plain, and its elements along `axis` lie side by side."""
    return md.is_plain and (md.element_strides[axis] == 1 or md.shape[axis] == 1)


def with_adjacent(md: MemoryDesc, axis: int) -> MemoryDesc:
    """`md` if the elements along `axis`, which is 1 or the last, are adjacent. Otherwise a layout where they are."""
    if has_adjacent(md, axis):
        return md
    return md.channels_last() if axis == 1 else md.plain()


@lru_cache(maxsize=256)
def _is_computable(term: Term) -> bool:
    parts = in_order(expanded([term]))
    return term.data_type == "f32" and all(part.function != "index" and is_supported(part) for part in parts)


class _Form(NamedTuple):
    """What the code knows of a tensor. `spacing` is 0 if a row repeats one value, and 1 if it is contiguous."""

    data_type: str
    spacing: int
    is_one_row: bool


class _Cursor:
    """Runs down a column of vectors, in the part of a tensor that one call covers."""

    def __init__(self, bound: Launch, corner: list[Register], form: _Form) -> None:
        self._start, self._form = bound.pointer(stored_kind(form.data_type)), form
        steps = bound.integers(len(corner))
        for position, step in list(zip(corner, steps, strict=True))[-1 if form.is_one_row else 0 :]:
            self._start += position * step
        self._row_step, self._column_step = steps[-2:]

    def start(self, column: Register, mask: Register | None) -> None:
        spacing = self._form.spacing
        place = self._start + column * (self._column_step if spacing > 1 else spacing)
        self._mask, self._address = mask, Variable(place.address)
        self._only_row = self._load(place) if self._form.is_one_row else None

    def advance(self, height: Register) -> Pointer:
        """This row's place. It also prefetches what the next call will want."""
        place = unrelated(Pointer(self._start.kind, self._address.value))
        self._address.value = (place + self._row_step).address
        if self._form.spacing == 1:
            place.prefetch(height * self._row_step)
        return place

    def read(self, height: Register) -> Register:
        return self._load(self.advance(height)) if self._only_row is None else self._only_row

    def _load(self, place: Pointer) -> Register:
        if self._form.spacing > 1:
            return place.gather(lane_numbers("s64") * self._column_step, self._mask)
        return place.load(0, self._mask) if self._form.spacing else vector(place[0])


def finish_rows(call: Launch, term: Term, forms: tuple[_Form, ...], factors: int) -> None:
    """Called with the sums, their rows and columns, and their corner in dst: batch indices, row and column."""
    bound = bound_arguments(call)
    sums, (height, columns, *corner), sums_step = call.pointer(), call.integers(4 + BATCH_AXES), bound.integer()
    dst, *operands = (_Cursor(bound, corner, form) for form in forms)
    numbers = [vector(bound.real()) for _ in range(factors)]

    def finish_vector(total: Register, mask: Register | None) -> None:
        sources = [total, *[operand.read(height) for operand in operands], *numbers]
        (result,) = evaluate([term], lambda leaf: sources[leaf.value])
        dst.advance(height).store(0, _stored(result, forms[0].data_type), mask)

    for column, mask in in_fewest_vectors(columns):
        for tensor in (dst, *operands):
            tensor.start(column, mask)
        with loop(0, height) as row:
            finish_vector(sums.load(row * sums_step + column), mask)


def _stored(result: Register, dst_type: str) -> Register:
    if dst_type == "u8":  # in this order, NaN becomes 0
        return (minimum(maximum(0.0, result), 255.0) + _ROUNDER).as_bits("u32").to("u8")
    return to_bf16(result) if dst_type == "bf16" else result
