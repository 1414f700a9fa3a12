"""The cost model: where Winograd wins, and how its work is cut up. It times nothing, so its choices repeat.

Costs are those of the busiest thread. They count in multiply-adds of one vector, so they hold at any vector width.
"""

import math
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE, ceil_div
from pdlib.cpu.generated.tiles import widest_tile
from pdlib.cpu.generated.winograd.buffers import F32_BYTES, LARGEST_TILE, panel_width
from pdlib.cpu.generated.winograd.products import register_rows
from pdlib.cpu.generated.winograd.weights import TAPS

# Sizes, in bytes
CACHE = 850_000  # what a thread keeps in its second cache
LARGEST_PACKED = 4 * 2**20  # of transformed weights that are kept, however few the tiles
LARGEST_TRANSFORMED = 16 * 2**20  # of those that are kept for MANY_TILES, or made at each call
LARGEST_DATA = 8 * 2**20  # of a thread's block of transformed patches
LARGEST_PARTS = 32 * 2**20  # of the partial gradients

# Counts of tiles
MANY_TILES = 128
SMALLEST_BLOCK = 12  # where the weights stay in the cache
STREAMING_BLOCK = 54  # the least where they do not
LARGEST_BLOCK = 102
GRADIENT_BLOCK = 16
PIECE_READS = 64  # the read channels of a piece of the weights' gradient

# Costs
A_TRANSFORMED_VALUE = 7  # of data or of results
A_TILE = 250  # finding it and testing it, or finishing one panel of it
A_STREAMED_WEIGHT = 8  # a line of transformed weights from beyond the cache
A_STREAMED_TAP = 4
A_TRANSFORMED_WEIGHT = 7
A_CHUNKED_PRODUCT = 1.1
A_WEIGHT_IN_REGISTERS = 2.5
A_GRADIENT_SUM = 2  # adding a block's product to its sum
A_REORDERED_TAP = 24
A_DIRECT_PRODUCT = 1.08
A_DIRECT_GRADIENT = 1.25
A_CALL = 4000
SAFE_LEAD = 0.85
A_SMALLER_TILE = 1.05  # it must be clearly better, since each tile size is compiled separately


class Method(Enum):
    """When the weights are transformed."""

    PACKED = auto()
    EACH_CALL = auto()
    CHUNKS = auto()
    REGISTERS = auto()
    NEVER = auto()  # in the pass that makes their gradient


class Problem(NamedTuple):
    """A 3x3 convolution with stride 1. `size` is the result's. `padding` comes before each axis, or is negative."""

    batch: int
    reads: int
    writes: int
    size: tuple[int, ...]
    padding: tuple[int, ...]
    is_backward: bool

    def tiles(self, tile: int) -> int:
        """The number of tiles."""
        return self.batch * ceil_div(self.size[0], tile) * ceil_div(self.size[1], tile)

    def transformed_nbytes(self, tile: int) -> int:
        """About the size of the transformed weights."""
        return (tile + 2) ** 2 * self.reads * self.writes * F32_BYTES


class Schedule(NamedTuple):
    """The work is cut into `tile_parts` by `panel_parts`, and a part's tiles into blocks of `block`."""

    cost: float
    tile: int
    method: Method
    threads: int
    tile_parts: int
    panel_parts: int
    block: int


def methods_for(problem: Problem, tile: int, may_pack: bool) -> tuple[Method, ...]:
    """The methods whose memory is in proportion."""
    nbytes = problem.transformed_nbytes(tile)
    if may_pack and nbytes <= (LARGEST_TRANSFORMED if problem.tiles(tile) >= MANY_TILES else LARGEST_PACKED):
        return (Method.PACKED,)
    return Method.CHUNKS, Method.REGISTERS, *([Method.EACH_CALL] if nbytes <= LARGEST_TRANSFORMED else [])


@lru_cache(maxsize=1024)
def cheapest(problem: Problem, tile: int, methods: tuple[Method, ...], threads: int) -> Schedule:
    """The best schedule for the forward or the backward-data pass."""
    return min(_schedules(problem, tile, methods, threads), key=lambda schedule: schedule.cost)


def _schedules(problem: Problem, tile: int, methods: tuple[Method, ...], threads: int) -> Iterator[Schedule]:
    lanes, positions, width = target().lanes, (tile + 2) ** 2, panel_width(problem.writes)
    all_tiles, all_panels = problem.tiles(tile), ceil_div(problem.writes, width)
    for panel_parts in range(1, min(threads, all_panels) + 1):
        tile_parts = min(threads // panel_parts, all_tiles)
        tiles, panels = ceil_div(all_tiles, tile_parts), ceil_div(all_panels, panel_parts)
        vectors = panels * width // lanes
        transforms = positions * (ceil_div(problem.reads, lanes) + vectors) * A_TRANSFORMED_VALUE
        fixed = A_CALL + tiles * (transforms + (1 + panels) * A_TILE)
        weights = positions * problem.reads * vectors
        for method in methods:
            block, a_weight = _blocks(problem, tile, method, tiles, weights * lanes * F32_BYTES)
            if method is Method.EACH_CALL:
                a_weight += (A_TRANSFORMED_WEIGHT + A_STREAMED_WEIGHT) * all_panels / panels / threads
            used = tile_parts * panel_parts
            yield Schedule(fixed + weights * a_weight, tile, method, used, tile_parts, panel_parts, block)


def _blocks(problem: Problem, tile: int, method: Method, tiles: int, weights_nbytes: int) -> tuple[int, float]:
    """The size of a block, and what each vector of transformed weights costs for all of a thread's `tiles`."""
    a_position = (tile + 2) ** 2 * F32_BYTES
    a_tile = a_position * (problem.reads + panel_width(problem.writes))
    rows = register_rows(tile) if method is Method.REGISTERS else widest_tile()[0]
    largest = (CACHE - weights_nbytes) // a_tile
    stays = largest >= SMALLEST_BLOCK and method in (Method.PACKED, Method.EACH_CALL)
    if not stays:
        largest = LARGEST_BLOCK if method is Method.CHUNKS else max(CACHE // a_tile, STREAMING_BLOCK)
    largest = max(min(largest, LARGEST_BLOCK, LARGEST_DATA // a_tile) // rows, 1) * rows
    blocks = ceil_div(tiles, largest)
    block = ceil_div(ceil_div(tiles, blocks), rows) * rows
    if method is Method.REGISTERS:
        return block, ceil_div(tiles, rows) * (rows + A_WEIGHT_IN_REGISTERS)
    if method is Method.CHUNKS:
        return block, tiles * A_CHUNKED_PRODUCT + blocks * A_TRANSFORMED_WEIGHT
    return block, tiles + (1 if stays else blocks) * A_STREAMED_WEIGHT * target().lanes / LINE


def gradient_schedule(problem: Problem, tile: int, threads: int) -> Schedule:
    """The schedule of the backward-weights pass."""
    lanes, positions, width = target().lanes, (tile + 2) ** 2, panel_width(problem.writes)
    pieces = ceil_div(problem.reads, PIECE_READS) * ceil_div(problem.writes, width)
    reads = min(problem.reads, PIECE_READS)
    most_parts = 1 + LARGEST_PARTS // (TAPS * problem.reads * problem.writes * F32_BYTES)
    parts = min(threads // math.gcd(pieces, threads), most_parts, ceil_div(problem.tiles(tile), GRADIENT_BLOCK))
    tiles, sums = ceil_div(problem.tiles(tile), parts), positions * reads * width // lanes
    blocks = ceil_div(tiles, GRADIENT_BLOCK)
    transforms = positions * (ceil_div(reads, lanes) + width // lanes) * A_TRANSFORMED_VALUE + 2 * A_TILE
    a_job = tiles * (transforms + sums) + sums * (blocks * A_GRADIENT_SUM + A_TRANSFORMED_VALUE)
    cost = A_CALL + ceil_div(pieces * parts, threads) * a_job
    return Schedule(cost, tile, Method.NEVER, min(threads, pieces * parts), parts, 1, ceil_div(tiles, blocks))


def in_order_of_choice(schedules: Iterable[Schedule]) -> list[Schedule]:
    """The cheapest first."""
    return sorted(schedules, key=lambda one: one.cost * (1 if one.tile == LARGEST_TILE else A_SMALLER_TILE))


def beats_direct(problem: Problem, schedule: Schedule, threads: int, reorders_weights: bool) -> bool:
    """Whether Winograd is expected to be clearly faster."""
    lanes = target().lanes
    taps = TAPS * problem.reads * ceil_div(problem.writes, lanes) / threads
    a_product = A_DIRECT_GRADIENT if schedule.method is Method.NEVER else A_DIRECT_PRODUCT
    direct = taps * (problem.batch * math.prod(problem.size) * a_product + A_STREAMED_TAP * lanes / LINE)
    return schedule.cost + reorders_weights * taps * A_REORDERED_TAP < SAFE_LEAD * direct
