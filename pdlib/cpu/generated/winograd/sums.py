"""Tiles of sums that stay in registers across several loops, and end in a `Panel`."""

from collections.abc import Iterator

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, vector
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.generated.tiles import Tile, widest_tile
from pdlib.cpu.generated.winograd.buffers import PANEL_STEP

_MOST_ROWS = 12

Sums = list[list[Variable]]


def zero_sums(rows: int, vectors: int) -> Sums:
    """Sums that begin at zero."""
    return [[Variable(vector(0.0)) for _ in range(vectors)] for _ in range(rows)]


def values_of(sums: Sums) -> Tile:
    """What the sums hold now."""
    return [[total.value for total in row] for row in sums]


def assign(sums: Sums, tile: Tile) -> None:
    """Give the sums new values."""
    for totals, values in zip(sums, tile, strict=True):
        for total, value in zip(totals, values, strict=True):
            total.value = value


def row_tiles(count: Register, vectors: int) -> Iterator[tuple[Register, int]]:
    """For a `for` loop: the first row and the height of tiles of sums that cover exactly `count` rows."""
    rows, widest = widest_tile()
    most = min(rows * widest // vectors, _MOST_ROWS)
    rest = count % most
    with loop(0, count - rest, most) as row:
        yield row, most
    for rows in (1 << bit for bit in reversed(range((most - 1).bit_length()))):
        with when((rest & rows) > 0):
            yield count - (rest & (2 * rows - 1)), rows


def prefetch_tile(corner: Pointer, rows: int, width: int) -> None:
    """Fetch the part of a `Panel` that a tile will be stored in."""
    for row in range(rows):
        for offset in range(0, width, LINE):
            corner.prefetch(row * PANEL_STEP + offset)


def store_tile(tile: Tile, corner: Pointer, step: int, adds: Register) -> None:
    """Store sums in a `Panel`, or add them to it. A row's vectors are `step` apart."""
    sums = {
        row * PANEL_STEP + column * step: Variable(value)
        for row, values in enumerate(tile)
        for column, value in enumerate(values)
    }
    with when(adds):
        for offset, total in sums.items():
            total.value = total.value + corner.load(offset)
    for offset, total in sums.items():
        corner.store(offset, total.value)
