"""Cuts a convolution into blocks, each of which goes through all the steps while it is in the cache."""

import math
from typing import NamedTuple

from pdlib.cpu.generated.winograd.cost import Problem

# A lane needs this many tiles to make up for loading the weights, and rows of this many values to make up for a call.
_FEWEST_TILES = 48
_SHORTEST_ROW = 512
_MOST_WEIGHTS_A_LANE = 2**20


class Block(NamedTuple):
    """Rows of tiles in some images. They are dealt out evenly to `lanes`, each of which stays with one thread."""

    images: range
    tile_rows: range
    lanes: int

    @property
    def rows_a_lane(self) -> int:
        """The rows of tiles in each lane."""
        return len(self.images) * len(self.tile_rows) // self.lanes


def blocks(problem: Problem, tile: int, threads: int) -> list[Block]:
    """Whole images where they are small, and otherwise bands of one image. The first block is the largest."""
    down, across = problem.tiles(tile)
    fewest_rows = math.ceil(_FEWEST_TILES / across)
    wanted = threads * max(2 * fewest_rows, math.ceil(_SHORTEST_ROW / min(problem.reads, problem.writes)))
    if down <= wanted:
        spans = [(images, range(down)) for images in _parts(problem.batch, wanted / down, threads)]
    else:
        spans = [(range(at, at + 1), band) for at in range(problem.batch) for band in _parts(down, wanted, threads)]
    is_light = (tile + 2) ** 2 * problem.reads * problem.writes <= _MOST_WEIGHTS_A_LANE

    def lanes(rows: int) -> int:
        """With one lane, the threads share out the positions instead, and each loads only its part of the weights."""
        return threads if is_light and rows % threads == 0 and rows >= threads * fewest_rows else 1

    return [Block(images, band, lanes(len(images) * len(band))) for images, band in spans]


def _parts(total: int, wanted: float, multiple: int) -> list[range]:
    size = math.ceil(total / max(round(total / wanted), 1) / multiple) * multiple
    return [range(start, min(start + size, total)) for start in range(0, total, size)]
