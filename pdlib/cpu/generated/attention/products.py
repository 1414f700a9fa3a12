"""The two products from which attention and its gradients are made.

Scores lie transposed, with a row for each key and a lane for each query. So keys are read where they are, and softmax
never adds across the lanes of a vector.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, minimum, select, transposed, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.unrolling import unrelated
from pdlib.cpu.generated.attention.pairs import multiply_add_pairs, paired
from pdlib.cpu.generated.attention.rows import Rows, clamped_rows, load_columns, prefetch_rows
from pdlib.cpu.generated.sizes import rounded_up
from pdlib.cpu.generated.tiles import multiply_add, widest_tile, zero_tile

QUERY_BLOCK = 64  # both are multiples of 16
KEY_BLOCK = 48
SPARE_ROWS = 8  # that a tile may overshoot
_BUSY_SUMS = 8  # fewer sums than these wait for each other
_MOST_STRIDED_ROWS, _MOST_DENSE_ROWS = 8, 12  # of a tile; each strided row takes a register for its address


def turned_size(width: int) -> int:
    """The room that `turn` fills."""
    return rounded_up(width, target().lanes) * QUERY_BLOCK


def turn(
    rows: Rows, count: Register, width: int, turned: Pointer, factor: Register | None = None, in_pairs: bool = False
) -> None:
    """Give each of the `width` columns of a block of queries, or each pair of them in bf16, a row of `turned`."""
    lanes = target().lanes
    with loop(0, count, lanes) as query:
        starts = clamped_rows(rows.after(query), count - query, lanes)
        with loop(0, width, lanes) as column:
            place = unrelated(turned + (column * (QUERY_BLOCK // 2 if in_pairs else QUERY_BLOCK) + query))
            columns = transposed([load_columns(start, column, width) for start in starts])
            scaled = (values if factor is None else values * factor for values in columns)
            for number, values in enumerate(map(paired, scaled, scaled) if in_pairs else scaled):
                place.store(number * QUERY_BLOCK, values)


def _in_steps(count: Register, sizes: Sequence[int]) -> Iterator[tuple[Register, int]]:
    """For a `for` loop: cover `count` with the largest steps that fit. Only those of the last size may overshoot."""
    done = Variable(0)
    for size in sizes:
        with as_long_as(partial(lambda least: done.value + least <= count, 1 if size == sizes[-1] else size)):
            position = done.value
            yield position, size
            done.value = position + size


def _tile_heights(vectors: int, most: int) -> list[int]:
    """The rows of the tile that fills the registers, and of the smallest that keeps the processor busy."""
    rows, widest = widest_tile()
    tallest = min(rows * widest // vectors, most)
    return sorted({tallest, min(tallest, -(-_BUSY_SUMS // vectors))}, reverse=True)


def dot_products(
    rows: Rows,
    count: Register,
    width: int,
    turned: Pointer,
    queries: Register,
    scores: Pointer,
    upcoming: Callable[[Register, int], None] | None = None,
    in_pairs: bool = False,
) -> None:
    """`scores[key, query] = rows[key] @ turned[:, query]`. `upcoming` may prefetch for the keys of each large tile.

    With `in_pairs`, `rows` and `turned` hold words of bf16.
    """
    lanes, widest = target().lanes, widest_tile()[1]

    def tile(first_key: Register, height: int, first_query: Register, vectors: int) -> None:
        starts = clamped_rows(rows.after(first_key), count - first_key, height)
        sums = (multiply_add_pairs if in_pairs else multiply_add)(
            zero_tile(height, vectors),
            width,
            lambda row, k: starts[row][k],
            lambda k: [(turned + first_query + k * QUERY_BLOCK).load(j * lanes) for j in range(vectors)],
        )
        place = unrelated(scores + (first_key * QUERY_BLOCK + first_query))
        for row, values in enumerate(sums):
            for j, value in enumerate(values):
                place.store(row * QUERY_BLOCK + j * lanes, value)

    for first_vector, vectors in _in_steps((queries + (lanes - 1)) // lanes, [n for n in (4, 2, 1) if n <= widest]):
        for first_key, height in _in_steps(count, _tile_heights(vectors, _MOST_STRIDED_ROWS)):
            if vectors == widest:
                with when(first_vector.eq(0)):
                    if not in_pairs:  # those were just written
                        prefetch_rows(rows.after(first_key + height), height, width)
                    if upcoming:
                        upcoming(first_key, height)
            tile(first_key, height, first_vector * lanes, vectors)


@cache
def panel_width(width: int) -> int:
    """The columns that `add_weighted_rows` takes at a time: as many as suit the registers, with the least padding."""
    lanes, widest = target().lanes, widest_tile()[1]
    choices = [widest, widest + 1, *range(widest - 1, 1, -1)] if lanes > 4 else [widest]
    return lanes if width <= lanes else min((n * lanes for n in choices), key=lambda step: rounded_up(width, step))


def padded_width(width: int) -> int:
    """The stride of the sums that `add_weighted_rows` adds to."""
    return rounded_up(width, panel_width(width))


def clear(sums: Pointer, count: Register, width: int) -> None:
    """Zero `count` rows of sums."""
    with loop(0, count) as row:
        for column in range(0, padded_width(width), target().lanes):
            (sums + row * padded_width(width)).store(column, vector(0.0))


def add_weighted_rows(
    sums: Pointer,
    count: Register,
    weight: Callable[[Register, Register], Register],
    rows: Rows,
    terms: Register,
    width: int,
    *,
    panel: Pointer | None = None,
    kept: Pointer | None = None,
    nonzero_terms: Callable[[Register], Register] | None = None,
    adjust: Callable[[Register], Register] = lambda values: values,
    in_pairs: bool = False,
) -> None:
    """`sums[i] = kept[i] * sums[i] + weight(i, k) * adjust(rows[k])`, over `k` below `terms`, for `i` below `count`.

    Rows that many tiles read are worth copying to a `panel`, where they are aligned and do not evict each other.
    `nonzero_terms(n)` bounds the terms that count for the first `n` sums. With `in_pairs`, which needs a panel,
    `weight(i, k)` is the bf16 word of the terms `2 * k` and `2 * k + 1`.
    """
    lanes, step, stride = target().lanes, panel_width(width), padded_width(width)
    offsets, heights = range(0, step, lanes), _tile_heights(step // lanes, _MOST_DENSE_ROWS)

    def read(k: Register, column: Register) -> list[Register]:
        return [adjust(load_columns(rows.row(k), column + offset, width, step)) for offset in offsets]

    def read_pair(k: Register, column: Register) -> list[Register]:
        first, second = read(2 * k, column), read(minimum(2 * k + 1, terms - 1), column)
        return [paired(even, select(2 * k + 1 < terms, odd, 0.0)) for even, odd in zip(first, second, strict=True)]

    def tile(first: Register, height: int, column: Register) -> None:
        products = (multiply_add_pairs if in_pairs else multiply_add)(
            zero_tile(height, len(offsets)),
            minimum(terms, nonzero_terms(first + height)) if nonzero_terms else terms,
            lambda row, k: weight(first + row, k),
            lambda k: [(panel + k * step).load(offset) for offset in offsets] if panel else read(k, column),
        )
        place = unrelated(sums + (first * stride + column))
        for row, values in enumerate(products):
            with when(first + row < count) if row and height == heights[-1] else nullcontext():
                for offset, value in zip(offsets, values, strict=True):
                    before = place.load(row * stride + offset)
                    place.store(row * stride + offset, value + (before * kept[first + row] if kept else before))

    with loop(0, stride, step) as column:
        if panel:
            with loop(0, (terms + 1) // 2 if in_pairs else terms) as k:
                for offset, values in zip(offsets, (read_pair if in_pairs else read)(k, column), strict=True):
                    (panel + k * step).store(offset, values)
        for first, height in _in_steps(count, heights):
            tile(first, height, column)
