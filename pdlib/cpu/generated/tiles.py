"""The innermost step of every generated product: a tile of sums that stays in registers."""

from collections.abc import Callable, Iterator, Sequence

from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.codegen.memory import Variable, first_lanes
from pdlib.cpu.codegen.registers import Operand, Register, vector
from pdlib.cpu.codegen.target import target

Tile = list[list[Register]]


def widest_tile() -> tuple[int, int]:
    """The rows, and the vectors in a row, of the tile that fills the registers best."""
    return (6, 4) if target().registers == 32 else (6, 2) if target().lanes == 8 else (4, 2)


def zero_tile(rows: int, vectors: int) -> Tile:
    """A tile of zeros."""
    return [[vector(0.0)] * vectors for _ in range(rows)]


def multiply_add(
    start: Tile,
    depth: Operand,
    left: Callable[[int, Register], Register],
    right: Callable[[Register], Sequence[Register]],
) -> Tile:
    """`start[row][j]` plus the sum, over `k` below `depth`, of the scalar `left(row, k)` times `right(k)[j]`."""
    sums = [[Variable(value) for value in row] for row in start]
    with loop(0, depth) as k:
        columns = right(k)
        for position, row in enumerate(sums):
            factor = vector(left(position, k))
            for total, column in zip(row, columns, strict=True):
                total.value = total.value + factor * column
    return [[total.value for total in row] for row in sums]


def in_fewest_vectors(count: Register) -> Iterator[tuple[Register, Register | None]]:
    """As `in_vectors` from 0. Where masks are free, every vector has one and the body is compiled only once."""
    if target().name == "avx512":
        with loop(0, count, target().lanes) as position:
            yield position, first_lanes(count - position)
    else:
        yield from in_vectors(0, count)
