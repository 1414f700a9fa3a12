"""Factors in bf16. Two neighbouring terms of a sum share a word, which is stored and moved as if it were one f32."""

from collections.abc import Callable, Sequence

from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.dots import add_bf16_pairs, as_words, to_bf16
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Operand, Register, shuffle, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.rows import Rows, vectors_of
from pdlib.cpu.generated.sizes import rounded_up
from pdlib.cpu.generated.tiles import Tile

OVERFLOWS_BF16 = 2.0**128 - 2.0**119  # the least f32 that is rounded to infinity


def paired(first: Register, second: Register) -> Register:
    """The word of each lane of `first` and the same lane of `second`."""
    in_turn = [lane + half for lane in range(first.lanes) for half in (0, first.lanes)]
    return as_words(shuffle(to_bf16(first), to_bf16(second), in_turn)).as_bits("f32")


def rounded(values: Register) -> Register:
    """The nearest bf16, as f32."""
    return paired(vector(0.0), values)


def words_in_row(width: int) -> int:
    """The stride of what `paired_rows` writes."""
    return rounded_up(width, target().lanes) // 2


def paired_rows(rows: Rows, count: Register, width: int, room: Pointer) -> Rows:
    """A copy in `room`, with a word for every two columns."""
    copy = Rows(room, words_in_row(width))
    with loop(0, count) as row:
        for number, values in enumerate(vectors_of(rows.row(row), width)):
            copy.row(row).to("u16").store(number * values.lanes, to_bf16(values))
    return copy


def multiply_add_pairs(
    start: Tile,
    depth: Operand,
    left: Callable[[int, Register], Register],
    right: Callable[[Register], Sequence[Register]],
) -> Tile:
    """As `multiply_add`, where `left` and `right` give the words of the `depth` terms."""
    sums = [[Variable(value) for value in row] for row in start]
    with loop(0, (depth + 1) // 2) as k:
        columns = [column.as_bits("s32") for column in right(k)]
        for position, row in enumerate(sums):
            factor = vector(left(position, k).as_bits("s32"))
            for total, column in zip(row, columns, strict=True):
                total.value = add_bf16_pairs(total.value, column, factor)
    return [[total.value for total in row] for row in sums]
