"""Subroutines that round operands on their way into scratch, and lay them out in words of several steps of depth."""

from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.codegen.dots import as_words, to_bf16
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes
from pdlib.cpu.codegen.registers import (
    Operand,
    Register,
    across,
    constant,
    maximum,
    minimum,
    select,
    shuffle,
    transposed,
)
from pdlib.cpu.codegen.subroutines import bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.product.panels import widest_panel
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.generated.tiles import in_fewest_vectors
from pdlib.desc.array_ops.narrow_product import U8_ZERO

# A row of s8 starts with a line of words that holds its scale, and what the weights' zero adds to each of its sums.
SCALE, EXCESS, CODES = 0, 1, LINE

_SMALLEST_PEAK = 1e-30
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits
_ROUNDER_BITS = 0x4B400000


def rows_to_int8(call: Launch) -> None:
    """Each row gets the scale that fits its largest value. With a NaN or an infinity, that scale is NaN."""
    bound = bound_arguments(call)
    (source_step, copy_step), smoothing = bound.integers(2), bound.pointer()
    source, matrix, (offset, rows, k, depth) = call.pointer(), call.pointer(), call.integers(4)
    factors, zeros = smoothing + k, constant(0, "s32", target().lanes)
    with loop(0, rows) as row:
        values, copy = source + (offset + k + row * source_step), matrix + row * copy_step
        peaks, total = Variable(zeros), Variable(zeros)
        for position, mask in in_vectors(0, depth):
            # As integers, the sizes of floats keep their order and NaN is the largest.
            size = abs(values.load(position, mask) * factors.load(position, mask)).as_bits("s32")
            peaks.value = maximum(peaks.value, size)
        peak = maximum(across(maximum, peaks.value).as_bits("f32"), _SMALLEST_PEAK)
        stretch = 127.0 / peak
        for position, mask in in_vectors(0, depth):
            smoothed = values.load(position, mask) * factors.load(position, mask)
            codes = (smoothed * stretch + _ROUNDER).as_bits("s32") - _ROUNDER_BITS
            (copy + CODES).to("s8").store(position, codes.to("s8"))
            total.value = total.value + codes
        copy[SCALE] = peak / 127.0 + (peak - peak)
        copy.to("s32")[EXCESS] = across(Register.__add__, total.value) * U8_ZERO


def rows_to_bf16(call: Launch, data_type: str) -> None:
    """From rows that are contiguous in depth. The copies need a vector of room at their ends."""
    source_step, copy_step = bound_arguments(call).integers(2)
    source, matrix, (offset, rows, k, depth) = call.pointer(stored_kind(data_type)), call.pointer(), call.integers(4)
    with loop(0, rows) as row:
        values, copy = source + (offset + k + row * source_step), (matrix + row * copy_step).to("u16")
        for position, mask in in_vectors(0, depth):
            loaded = values.load(position, mask)
            copy.store(position, loaded if data_type == "bf16" else to_bf16(loaded))


def adjacent_rows_to_bf16(call: Launch) -> None:
    """From a left operand whose rows lie side by side, as they do in the copy."""
    depth_step, copy_step = bound_arguments(call).integers(2)
    source, matrix, (offset, rows, k, depth) = call.pointer(), call.pointer("s32"), call.integers(4)
    _pair_lines(source + (offset + k * depth_step), depth_step, matrix, copy_step, depth, rows)


def panel_to_bf16(call: Launch) -> None:
    """From a right operand whose columns are adjacent."""
    depth_step = bound_arguments(call).integer()
    source, panel, (depth, columns) = call.pointer(), call.pointer("s32"), call.integers(2)
    _pair_lines(source, depth_step, panel, widest_panel(), depth, columns)


def _pair_lines(
    source: Pointer, step: Register, copy: Pointer, copy_step: Operand, depth: Register, count: Register
) -> None:
    lanes = target().lanes
    in_turn = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    with loop(0, (depth + 1) >> 1) as pair:
        has_second = 2 * pair + 1 < depth
        first, words = source + 2 * pair * step, copy + pair * copy_step
        second = (first + step).choose(has_second, first)
        for position, mask in in_vectors(0, count):
            halves = first.load(position, mask), select(has_second, second.load(position, mask), 0.0)
            words.store(position, as_words(shuffle(to_bf16(halves[0]), to_bf16(halves[1]), in_turn)))


def transpose_panel_to_bf16(call: Launch) -> None:
    """From a right operand that is contiguous in depth. The panel needs room for whole vectors of words of depth."""
    column_step, lanes = bound_arguments(call).integer(), target().lanes
    source, panel, (depth, columns) = call.pointer(), call.pointer("s32"), call.integers(2)
    with loop(0, columns, lanes) as first:
        starts = [source + minimum(first + lane, columns - 1) * column_step for lane in range(lanes)]
        for word, _ in in_fewest_vectors((depth + 1) >> 1):
            halves = [(2 * word + half, first_lanes(depth - 2 * word - half)) for half in (0, lanes)]
            pairs = ([to_bf16(start.load(*half)) for half in halves] for start in starts)
            for number, row in enumerate(transposed([as_words(shuffle(a, b, range(2 * lanes))) for a, b in pairs])):
                (panel + (word * widest_panel() + first)).store(number * widest_panel(), row)
