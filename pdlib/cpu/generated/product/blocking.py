"""How a product is cut up among the threads and the caches."""

from typing import Generic, NamedTuple, TypeVar

from pdlib.cpu.generated.product.panels import LINE, tile_height

DEEPEST_CHUNK = 512  # a panel of this depth and the next one stay in L2 beside a block of rows
DEEPEST_STREAMED_CHUNK = 4096  # for one tile of rows, which reads a panel only once
BLOCK_BYTES = 256 * 1024  # of the left operand
MOST_BLOCK_ROWS = 192
MOST_OPEN_COLUMNS = 1024  # whose sums wait in scratch for the next chunk of depth
WIDEST_ALIASING = 2048  # rows a multiple of a power of two apart take as much of L2 as that many f32, up to this
ROWS_THAT_HIDE_LOADING = 32  # fewer rows wait for weights that come from beyond L2
MOST_RESIDENT_WEIGHTS = 32 * 1024  # so many f32 are taken to be in every core's L2
SHARED_ROW_COST = 8  # what a row costs, in columns, if several cores read it
SCRATCH_GAP = 1024  # f32 between the scratch of two threads, so that neither prefetches lines that the other writes

Number = TypeVar("Number")


class Blocking(NamedTuple, Generic[Number]):
    """Threads share a grid of parts. In its part, each takes groups of panels, blocks of rows and chunks of depth."""

    row_parts: Number
    column_parts: Number
    group_panels: Number
    block_rows: Number
    chunk_depth: Number


def blocking_for(
    batch: int, rows: int, depth: int, columns: int, width: int, row_step: int, threads: int, is_copied: bool
) -> Blocking[int]:
    """For `batch` products of `rows` that lie `row_step` apart. `is_copied` if an operand passes through scratch."""
    panels, height = -(-columns // width), tile_height()
    row_parts, column_parts = _grid(batch * rows, rows, depth, columns, width, threads) if threads > 1 else (1, 1)
    chunks = -(-depth // (DEEPEST_STREAMED_CHUNK if rows <= height and not is_copied else DEEPEST_CHUNK))
    chunk_depth = -(-depth // (chunks * LINE)) * LINE
    footprint = 4 * max(chunk_depth, min(row_step & -row_step, WIDEST_ALIASING))
    block_rows = min(max(min(BLOCK_BYTES // footprint, MOST_BLOCK_ROWS) // height, 1) * height, rows)
    group_panels = panels if chunks == 1 else min(panels, MOST_OPEN_COLUMNS // width)
    return Blocking(row_parts, column_parts, group_panels, block_rows, chunk_depth)


def _grid(all_rows: int, rows: int, depth: int, columns: int, width: int, threads: int) -> tuple[int, int]:
    """The parts of the rows and of the panels with which the slowest thread ends soonest."""
    panels = -(-columns // width)
    fewest_rows = tile_height() if depth * columns <= MOST_RESIDENT_WEIGHTS else ROWS_THAT_HIDE_LOADING
    fewest_rows *= max(all_rows // rows // threads, 1)

    def cost(grid: tuple[int, int]) -> int:
        own_rows, own_columns = -(-all_rows // grid[0]), min(-(-panels // grid[1]) * width, columns)
        return max(own_rows, fewest_rows) * own_columns + (grid[1] > 1) * own_rows * SHARED_ROW_COST

    return min([(min(threads // parts, all_rows), parts) for parts in range(1, min(threads, panels) + 1)], key=cost)
