"""Products with a thread's share of packed weights.

A block is 16 units. A panel holds one gate of one block, for every input channel. The sums for one row of data lie
block by block, and within a block gate by gate.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.memory import Pointer, Variable, stack_array
from pdlib.cpu.codegen.registers import Operand, Register, as_register, minimum, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.tiles import Tile, multiply_add, zero_tile
from pdlib.desc.checks import Shape
from pdlib.desc.memory_desc import MemoryDesc

BLOCK = 16
PANELS_AT_ONCE = 4  # every row passes these before the next are read
MOST_ROWS = 192  # of one product
TALLEST_TILE = 6
FEWEST_SUMS = 8  # in flight, to keep the multipliers busy


@lru_cache(maxsize=256)
def packed(shape: Shape) -> MemoryDesc:
    """The one layout of weights (L, D, channels, G, H), whatever the sequence, the CPU and the threads."""
    return MemoryDesc(shape, "f32", f"ldgOi{BLOCK}o")


class Panels(NamedTuple):
    """`own_blocks` blocks from `first_block` on, out of `blocks`, of weights with `depth` input channels."""

    weights: Pointer
    depth: Register
    gates: int
    blocks: Register
    first_block: Register
    own_blocks: Register

    def sums_of(self, sums: Pointer, row: Register) -> Pointer:
        """Where `multiply` puts a row's sums."""
        return sums + row * self.own_blocks * (self.gates * BLOCK)

    def read(self, sums: Pointer, unit: Register) -> list[Register]:
        """From a row's sums, those of each gate for a vector of units, which are counted from the first own one."""
        first = sums + (unit & -BLOCK) * (self.gates - 1) + unit
        return [first.load(gate * BLOCK) for gate in range(self.gates)]

    def multiply(
        self, rows: Register, row_at: Callable[[Register], Pointer], sums: Pointer, is_reversed: Operand
    ) -> None:
        """Write the products with `rows` rows. Callers change direction, to start with what the cache still holds."""
        count, tallest = self.own_blocks * self.gates, _tallest()
        last_group, places = (count - 1) & -PANELS_AT_ONCE, stack_array("pointer", MOST_ROWS)
        with loop(0, rows) as number:  # from a table, each row of a tile gets a register and costs no arithmetic
            places[number] = row_at(number).address
        with loop(0, count, PANELS_AT_ONCE) as turn:
            group, row = select(as_register(is_reversed), last_group - turn, turn), Variable(0)
            with as_long_as(lambda: row.value < rows):
                rest = rows - row.value
                # The last two tiles share the rows evenly, because a low tile waits for its loads.
                chosen = select(rest <= tallest, rest, minimum((rest + 1) >> 1, tallest))
                for height in range(1, tallest + 1):
                    with when(chosen.eq(height)):
                        self._tiles([row.value + offset for offset in range(height)], group, places, sums)
                row.value = row.value + chosen

    def _tiles(self, rows: list[Register], group: Register, places: Pointer, sums: Pointer) -> None:
        count, width = self.own_blocks * self.gates, _widest(len(rows))
        end = minimum(group + PANELS_AT_ONCE, count)
        if self.gates == 1 and width == PANELS_AT_ONCE:  # with so few panels, a short last group is worth its own code
            is_short = end - group <= PANELS_AT_ONCE // 2
            with when(is_short), loop(group, end) as panel:
                self._tile(rows, [panel], places, sums)
            end = select(is_short, group, end)
        with loop(group, end, width) as first:
            # Past the end, the last panel is computed again.
            self._tile(rows, [minimum(first + offset, count - 1) for offset in range(width)], places, sums)

    def _tile(self, rows: list[Register], panels: list[Register], places: Pointer, sums: Pointer) -> None:
        parts = range(0, BLOCK, target().lanes)
        numbers = [panel % self.gates * self.blocks + self.first_block + panel // self.gates for panel in panels]
        columns = [self.weights + number * self.depth * BLOCK + part for number in numbers for part in parts]
        tile = _products([Pointer("f32", places[row]) for row in rows], columns, self.depth)
        offsets = [panel * BLOCK + part for panel in panels for part in parts]
        for row, values in zip(rows, tile, strict=True):
            place = self.sums_of(sums, row)
            for offset, value in zip(offsets, values, strict=True):
                place.store(offset, value)


def _tallest() -> int:
    return min(TALLEST_TILE, (target().registers - 2) // (BLOCK // target().lanes) - 1)


def _widest(height: int) -> int:
    """The most panels whose sums and weights fit the registers. One row multiplies the weights as it loads them."""
    width, vectors = PANELS_AT_ONCE, BLOCK // target().lanes * (height + (height > 1))
    while width > 1 and width * vectors > target().registers - 2:
        width //= 2
    return width


def _products(rows: Sequence[Pointer], columns: Sequence[Pointer], depth: Register) -> Tile:
    start, done = zero_tile(len(rows), len(columns)), as_register(0)
    if len(rows) == 1 and len(columns) < FEWEST_SUMS:
        start, done = [_by_pairs(rows[0], columns, depth >> 1)], depth & -2
    return multiply_add(
        start,
        depth - done,
        lambda row, k: rows[row][done + k],
        lambda k: [column.load((done + k) * BLOCK) for column in columns],
    )


def _by_pairs(row: Pointer, columns: Sequence[Pointer], pairs: Register) -> list[Register]:
    """One row's products, with sums of their own for the even and the odd channels."""
    even, odd = ([Variable(zero) for zero in zeros] for zeros in zero_tile(2, len(columns)))
    with loop(0, pairs * 2, 2) as k:
        for offset, totals in enumerate((even, odd)):
            factor = row[k + offset]
            for total, column in zip(totals, columns, strict=True):
                total.value = total.value + factor * column.load((k + offset) * BLOCK)
    return [first.value + second.value for first, second in zip(even, odd, strict=True)]
