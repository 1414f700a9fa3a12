"""The subroutine that takes finished sums from the nearest cache, applies bias and epilogue, and writes dst."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pdlib.cpu.adapters.post_op_terms import epilogue_of
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.dots import to_bf16
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register, lane_numbers, maximum, minimum, vector
from pdlib.cpu.codegen.subroutines import Subroutine, bound_arguments
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.formulas import evaluate, is_supported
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


def strided(name: str, md: MemoryDesc, inner_axis: int) -> Strided:
    """A plain tensor as rows along `inner_axis`. Axes of size 1 have the step 0, so they broadcast."""
    steps = [step if size > 1 else 0 for size, step in zip(md.shape, md.element_strides, strict=True)]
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
        forms = tuple([(tensor.data_type, min(tensor.inner, 2)) for tensor in self.tensors[1:]])
        return Subroutine(compiled(finish_rows, self.term, forms, self.tensors[0].data_type), bound)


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
            tensors.append(strided(name, mds[name], 0)._replace(outer=(0,) * len(tensors[0].outer)))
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


class _Rows:
    """The part of a tensor that one call covers. `spacing` is 0 if a row repeats one value, 1 if it is contiguous."""

    def __init__(self, bound: Launch, corner: list[Register], data_type: str, spacing: int) -> None:
        self._start, self._spacing = bound.pointer(stored_kind(data_type)), spacing
        steps = bound.integers(len(corner))
        for position, step in zip(corner, steps, strict=True):
            self._start += position * step
        self._row_step, self._column_step = steps[-2:]

    def at(self, row: Register, column: Register) -> Pointer:
        return self._start + column * (self._column_step if self._spacing > 1 else self._spacing) + row * self._row_step

    def load(self, row: Register, column: Register, mask: Register | None) -> Register:
        place = self.at(row, column)
        if self._spacing > 1:
            return place.gather(lane_numbers("s64") * self._column_step, mask)
        return place.load(0, mask) if self._spacing else vector(place[0])

    def prefetch(self, row: Register, column: Register) -> None:
        if self._spacing == 1:
            self.at(row, column).prefetch()


def finish_rows(call: Launch, term: Term, forms: tuple[tuple[str, int], ...], dst_type: str) -> None:
    """Called with the sums, their rows and columns, and their corner in dst: batch indices, row and column."""
    bound = bound_arguments(call)
    sums, (height, columns, *corner), sums_step = call.pointer(), call.integers(4 + BATCH_AXES), bound.integer()
    dst, *operands = (_Rows(bound, corner, *form) for form in ((dst_type, 1), *forms))

    def finish_vector(row: Register, column: Register, mask: Register | None) -> None:
        sources = [sums.load(row * sums_step + column), *[operand.load(row, column, mask) for operand in operands]]
        for tensor in (dst, *operands):
            tensor.prefetch(row + height, column)  # what the next call will want
        (result,) = evaluate([term], lambda leaf: sources[leaf.value])
        dst.at(row, column).store(0, _stored(result, dst_type), mask)

    for column, mask in in_fewest_vectors(columns):
        with loop(0, height) as row:
            finish_vector(row, column, mask)


def _stored(result: Register, dst_type: str) -> Register:
    if dst_type == "u8":  # in this order, NaN becomes 0
        return (minimum(maximum(0.0, result), 255.0) + _ROUNDER).as_bits("u32").to("u8")
    return to_bf16(result) if dst_type == "bf16" else result
