"""How a product is cut up among the threads and the caches."""

from typing import Generic, Literal, NamedTuple, TypeVar

from pdlib.cpu.generated.product.panels import tile_height
from pdlib.cpu.generated.sizes import LINE

DEEPEST_CHUNK = 512  # a panel of this depth and the next one stay in L2 beside a block of rows
DEEPEST_STREAMED_CHUNK = 4096  # for dot products, and for one tile of rows, which reads a panel only once
DEEPEST_WAITING_CHUNK = 192  # for rows that wait for their weights: nothing hides the loading of the first piece
SCALED_CHUNK = 512  # each chunk of a row of int8 has its own scale, so this must not depend on the rows
BLOCK_BYTES = 256 * 1024  # of the left operand
MOST_BLOCK_ROWS = 192
MOST_OPEN_COLUMNS = 1024  # whose sums wait in scratch for the next chunk of depth
WIDEST_ALIASING = 2048  # rows a multiple of a power of two apart take as much of L2 as that many f32, up to this
ROWS_THAT_HIDE_LOADING = 32  # fewer rows wait for weights that come from beyond L2
MOST_RESIDENT_WEIGHTS = 32 * 1024  # so many f32 are taken to be in every core's L2
SHARED_ROW_COST = 8  # what a row costs, in columns, if several cores read it
FINISHED_WORK = 8192  # depth times width of the tiles that share a call of the epilogue
MOST_FINISHED_TILES = 4
SCRATCH_GAP = 1024  # f32 between the scratch of two threads, so that neither prefetches lines that the other writes

Number = TypeVar("Number")


class Blocking(NamedTuple, Generic[Number]):
    """Threads share a grid of parts. In its part, each takes groups of panels, blocks of rows and chunks of depth."""

    row_parts: Number
    column_parts: Number
    group_panels: Number
    block_rows: Number
    chunk_depth: Number
    finished_tiles: Number  # in one call of the epilogue


# How tiles read the right operand: in panels that are stored so or lie in a plain matrix, as columns, or from a copy.
Reading = Literal["packed", "in_place", "dots", "copied", "transposed"]


class Matrices(NamedTuple):
    """`products` in a batch, each of `rows` that lie `row_step` apart, and panels of `width`."""

    products: int
    rows: int
    depth: int
    columns: int
    width: int
    row_step: int


def blocking_for(
    sizes: Matrices, reading: Reading, copies_rows: bool, threads: int, scales_rows: bool = False
) -> Blocking[int]:
    """The blocks for these sizes, on at most so many threads. Depth counts words."""
    _, rows, depth, columns, width, row_step = sizes
    panels, height = -(-columns // width), tile_height()
    row_parts, column_parts = _grid(sizes, threads) if threads > 1 else (1, 1)
    deepest = DEEPEST_CHUNK
    if scales_rows:
        deepest = SCALED_CHUNK
    elif not copies_rows and (reading == "dots" or (rows <= height and reading in ("packed", "in_place"))):
        deepest = DEEPEST_STREAMED_CHUNK
    elif reading == "packed" and rows <= ROWS_THAT_HIDE_LOADING and depth * columns > MOST_RESIDENT_WEIGHTS:
        deepest = DEEPEST_WAITING_CHUNK
    chunk_depth = even_part(depth, deepest, LINE)
    footprint = 4 * max(chunk_depth, min(row_step & -row_step, WIDEST_ALIASING))
    block_rows = min(max(min(BLOCK_BYTES // footprint, MOST_BLOCK_ROWS) // height, 1) * height, rows)
    group_panels = panels if chunk_depth >= depth else min(panels, MOST_OPEN_COLUMNS // width)
    finished_tiles = max(min(FINISHED_WORK // (depth * width), MOST_FINISHED_TILES), 1)
    return Blocking(row_parts, column_parts, group_panels, block_rows, chunk_depth, finished_tiles)


def even_part(total: int, about_most: int, multiple: int) -> int:
    """The size, a multiple of `multiple`, that cuts `total` into the fewest parts of nearly equal size."""
    parts = -(-total // about_most)
    return -(-total // (parts * multiple)) * multiple


def _grid(sizes: Matrices, threads: int) -> tuple[int, int]:
    """The parts of the rows and of the panels with which the slowest thread ends soonest."""
    products, rows, depth, columns, width, _ = sizes
    panels, all_rows = -(-columns // width), products * rows
    fewest_rows = tile_height() if depth * columns <= MOST_RESIDENT_WEIGHTS else ROWS_THAT_HIDE_LOADING
    fewest_rows *= max(products // threads, 1)

    def cost(grid: tuple[int, int]) -> int:
        own_rows, own_columns = -(-all_rows // grid[0]), min(-(-panels // grid[1]) * width, columns)
        return max(own_rows, fewest_rows) * own_columns + (grid[1] > 1) * own_rows * SHARED_ROW_COST

    return min([(min(threads // parts, all_rows), parts) for parts in range(1, min(threads, panels) + 1)], key=cost)
