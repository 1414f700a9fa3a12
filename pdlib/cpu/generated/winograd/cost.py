"""The cost model: where Winograd wins, and with which tile. It depends on shapes alone, so choices repeat."""

from typing import NamedTuple

from pdlib.cpu.generated.winograd.transforms import POINTS

# Costs count in multiply-adds at full speed.
_A_TRANSFORMED_VALUE = 50
_A_LOADED_WEIGHT = 32
_THE_EXTRA_CALLS = 6e6
_SAFE_LEAD = 0.85


class Problem(NamedTuple):
    """A 3x3 convolution with stride 1. `padding` is that before each axis, and may be negative."""

    batch: int
    reads: int
    writes: int
    src: tuple[int, ...]
    dst: tuple[int, ...]
    padding: tuple[int, ...]
    is_training: bool

    def tiles(self, tile: int) -> tuple[int, int]:
        """The number of tiles down and across."""
        return -(-self.dst[0] // tile), -(-self.dst[1] // tile)


def tiles_by_cost(problem: Problem) -> list[int]:
    """The tile sizes, cheapest first."""
    return sorted(POINTS, key=lambda tile: _cost(problem, tile))


def beats_direct(problem: Problem, tile: int) -> bool:
    """Whether Winograd is expected to be clearly faster."""
    pixels = problem.batch * problem.dst[0] * problem.dst[1]
    return _cost(problem, tile) < _SAFE_LEAD * _product_cost(problem, 9, pixels)


def _cost(problem: Problem, tile: int) -> float:
    (down, across), positions = problem.tiles(tile), (tile + 2) ** 2
    rows = problem.batch * down * across
    transformed = positions * rows * (problem.reads + problem.writes)
    return _product_cost(problem, positions, rows) + _A_TRANSFORMED_VALUE * transformed + _THE_EXTRA_CALLS


def _product_cost(problem: Problem, matrices: int, rows: int) -> float:
    """Loading weights overlaps with the arithmetic. In training they are also transformed again at every step."""
    a_weight = max(rows, _A_LOADED_WEIGHT) + problem.is_training * 2 * _A_TRANSFORMED_VALUE
    return matrices * problem.reads * problem.writes * a_weight
