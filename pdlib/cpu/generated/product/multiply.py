"""Subroutines that compute one tile of sums. Rows of sums lie `widest_panel()` apart."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.dots import add_bf16_pairs, add_byte_quads
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes, stack_array
from pdlib.cpu.codegen.registers import BITS, Operand, Register, constant, minimum, rounded, shuffle, vector
from pdlib.cpu.codegen.subroutines import bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.unrolling import walk
from pdlib.cpu.generated.casts import converted, stored_kind
from pdlib.cpu.generated.product.panels import IN_A_WORD, tile_height, widest_panel
from pdlib.cpu.generated.product.rounding import CODES, EXCESS, SCALE
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.generated.tiles import Tile

BUSY_SUMS = 8  # independent sums that hide the latency of a multiply-add
MOST_CHAINS = 4
LOWEST_SHARING_TILE = 4  # lower tiles are alone on their panel, so they prefetch every line of it themselves
SHARED_PREFETCHES = 2  # in each step of depth

_MULTIPLY_ADDS: dict[str, Callable[[Register, Register, Register], Register]] = {
    "f32": lambda total, factor, column: total + factor * column,
    "bf16": add_bf16_pairs,
    "int8": add_byte_quads,
    "bf16_words": add_bf16_pairs,
    "u8_words": lambda total, factor, column: add_byte_quads(total, column, factor),
}


class Call(NamedTuple):
    """What the driver asks for. The tile prefetches from `ahead`, `pace` bytes further with each step of depth."""

    left: Pointer
    right: Pointer
    sums: Pointer
    ahead: Pointer
    pace: Register
    height: Register
    depth: Register
    columns: Register
    adds_to_sums: Register

    @classmethod
    def read(cls, call: Launch, left: str, right: str) -> Self:
        """The arguments in a subroutine whose operands have these kinds."""
        return cls(call.pointer(left), call.pointer(right), call.pointer(), call.pointer("u8"), *call.integers(5))


def panel_tile(call: Launch, vectors: int, is_contiguous: bool, arithmetic: str, right_type: str) -> None:
    """Rows times a panel that is `vectors` wide. The rows have any strides, unless `is_contiguous` in depth."""
    left_row, left_step, right_step = bound_arguments(call).integers(3)
    kinds = ("f32", stored_kind(right_type)) if arithmetic == "f32" else ("s32", "s32")
    tile, lanes, in_a_word = Call.read(call, *kinds), target().lanes, IN_A_WORD[arithmetic]
    if in_a_word > 1:
        tile = tile._replace(depth=(tile.depth + (in_a_word - 1)) // in_a_word, pace=tile.pace * in_a_word)
    with when(tile.adds_to_sums > 0), loop(0, tile.height * widest_panel(), LINE) as position:
        tile.sums.prefetch(position)
    for height in _each_height(tile.height):
        rows = list(walk(tile.left, left_row, height))
        starts = [row + CODES for row in rows] if arithmetic == "int8" else rows
        steps = 1 if is_contiguous else left_step, right_step
        sums = _panel_sums(tile, starts, steps, vectors, arithmetic, right_type)
        if arithmetic == "int8":
            sums = [_scaled(totals, row) for totals, row in zip(sums, rows, strict=True)]
        elif arithmetic == "u8_words":
            sums = [[total.to("f32") for total in totals] for totals in sums]
        places = [row * widest_panel() + column * lanes for row in range(height) for column in range(vectors)]
        totals = [Variable(total) for row in sums for total in row]
        with when(tile.adds_to_sums > 0):
            for place, total in zip(places, totals, strict=True):
                total.value = total.value + tile.sums.load(place)
        for place, total in zip(places, totals, strict=True):
            tile.sums.store(place, total.value)


def _scaled(totals: list[Register], row: Pointer) -> list[Register]:
    excess, scale = row[EXCESS], row.to("f32")[SCALE]
    return [rounded((total - excess).to("f32") * scale) for total in totals]


def _each_height(height: Register) -> Iterator[int]:
    for known in range(tile_height(), 0, -1):
        with when(height.eq(known)):
            yield known


def _panel_sums(
    tile: Call, rows: list[Pointer], steps: tuple[Operand, Register], vectors: int, arithmetic: str, right_type: str
) -> Tile:
    (left_step, right_step), lanes, multiply_add = steps, target().lanes, _MULTIPLY_ADDS[arithmetic]
    lines = -(-vectors * lanes * BITS[tile.right.kind] // (32 * LINE))
    zero = constant(0, "s32" if arithmetic in ("int8", "u8_words") else "f32", lanes)
    prefetches = lines if len(rows) < LOWEST_SHARING_TILE else min(lines, SHARED_PREFETCHES)
    ahead = [tile.ahead + tile.pace * number // prefetches for number in range(prefetches)]
    # A few sums would wait for each other, so each is split into chains that take the steps of depth in turn.
    chains = max(min(BUSY_SUMS // (len(rows) * vectors), MOST_CHAINS), 1)
    sums = [[[Variable(zero) for _ in range(chains)] for _ in range(vectors)] for _ in rows]

    def add_step(k: Register, chain: int) -> None:
        for line in ahead:
            line.prefetch(k * tile.pace, level=2)
        columns = [(tile.right + k * right_step).load(column * lanes) for column in range(vectors)]
        if arithmetic == "f32":
            columns = [converted(column, right_type, "f32") for column in columns]
        for row, totals in zip(rows, sums, strict=True):
            factor = vector(row[k * left_step])
            for total, column in zip(totals, columns, strict=True):
                total[chain].value = multiply_add(total[chain].value, factor, column)

    whole = tile.depth - tile.depth % chains
    with loop(0, whole, chains) as k:
        for chain in range(chains):
            add_step(k + chain, chain)
    if chains > 1:
        with loop(whole, tile.depth) as k:
            add_step(k, 0)
    return [[sum((part.value for part in rest), first.value) for first, *rest in row] for row in sums]


def dot_tile(call: Launch, right_type: str) -> None:
    """Rows times columns, both contiguous in depth. It needs no panel, and pays with a sum across each vector."""
    left_row, right_column = bound_arguments(call).integers(2)
    tile, lanes = Call.read(call, "f32", stored_kind(right_type)), target().lanes
    group, whole = widest_panel() // lanes, tile.depth & -lanes
    partial = stack_array("f32", tile_height() * group * lanes)
    with loop(0, tile.columns, group) as first:
        columns = [tile.right + minimum(first + number, tile.columns - 1) * right_column for number in range(group)]
        for height in _each_height(tile.height):
            rows = list(walk(tile.left, left_row, height))
            for number, dot in enumerate(_dots(rows, columns, whole, group * right_column, right_type)):
                partial.store(number * lanes, dot)
        with loop(0, tile.height) as row:
            totals = [Variable(partial.load((row * group + number) * lanes)) for number in range(group)]
            with when(whole < tile.depth):
                mask = first_lanes(tile.depth - whole)
                rest = tile.left.load(row * left_row + whole, mask)
                for total, column in zip(totals, columns, strict=True):
                    total.value = total.value + rest * converted(column.load(whole, mask), right_type, "f32")
            place, sums = row * widest_panel() + first, Variable(_sum_of_each([total.value for total in totals]))
            with when(tile.adds_to_sums > 0):
                sums.value = sums.value + tile.sums.load(place, lanes=group)
            tile.sums.store(place, sums.value)


def _dots(
    rows: list[Pointer], columns: list[Pointer], depth: Register, next_columns: Register, right_type: str
) -> list[Register]:
    sums = [[Variable(vector(0.0)) for _ in columns] for _ in rows]
    ahead = columns[0] + next_columns  # adjacent columns are one stream, which is asked for in order
    with loop(0, depth, target().lanes) as k:
        loaded = [converted(column.load(k), right_type, "f32") for column in columns]
        for line in range(0, len(columns) * target().lanes, 32 * LINE // BITS[ahead.kind]):
            (ahead + k * len(columns)).prefetch(line)
        for row, totals in zip(rows, sums, strict=True):
            factor = row.load(k)
            for total, column_values in zip(totals, loaded, strict=True):
                total.value = total.value + factor * column_values
    return [total.value for totals in sums for total in totals]


def _sum_of_each(vectors: list[Register]) -> Register:
    """A short vector with the sum of each one's lanes."""
    count = len(vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_neighbours_added(first, second, 2 * first.lanes) for first, second in pairs]
    (sums,) = vectors
    while sums.lanes > count:
        sums = _neighbours_added(sums, sums, sums.lanes)
    return sums


def _neighbours_added(first: Register, second: Register, lanes: int) -> Register:
    return shuffle(first, second, range(0, lanes, 2)) + shuffle(first, second, range(1, lanes, 2))
