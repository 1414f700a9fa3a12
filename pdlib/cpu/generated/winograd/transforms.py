"""The matrices of F(m, 3), and how one of them runs along an axis."""

from functools import cache
from typing import NamedTuple

import numpy as np

from pdlib.desc.dtypes import Array

# The points at which the polynomials are evaluated, infinity aside. For m = 4, the textbook's 0, ±1 and ±2 lose three
# times as many digits as these. Larger tiles would pass the promised error of 2e-5.
POINTS = {4: (0, 1, -1, 0.5, -2), 3: (0, 1, -1, 2), 2: (0, 1, -1)}
# Up to this size, one banded matrix for a whole axis costs less than a call for each group of tiles.
LONGEST_BANDED = 16


class Transforms(NamedTuple):
    """Along one axis, a tile of the result is `result @ ((weights @ w) * (data @ x))`."""

    data: Array
    weights: Array
    result: Array


@cache
def transforms(tile: int) -> Transforms:
    """The Toom-Cook matrices for `tile` outputs."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.linalg.inv(evaluation(tile + 2)).T.round(12), evaluation(3), evaluation(tile).T)


class Run(NamedTuple):
    """Products with `matrix`, of which the first reads the axis from `start` and makes the tile `first`.

    Each repeat is two tiles further on, because neighbouring tiles overlap and oneDNN takes no view that does.
    """

    matrix: Array
    start: int
    first: int
    repeats: int


def data_runs(tile: int, tiles: int, size: int, padding: int) -> list[Run]:
    """How to transform `tiles` tiles of an axis of `size`, the first of which begins `padding` before the axis.

    Padding is never stored: the tiles at the edges use the matrix without the columns that would meet it. A single run
    may be banded, with a row for each tile and position.
    """
    data, starts = transforms(tile).data, [index * tile - padding for index in range(tiles)]

    def matrix_over(start: int, low: int, high: int) -> Array:
        return data @ (np.arange(start, start + tile + 2)[:, None] == np.arange(low, high))  # type: ignore[no-any-return]

    def reach(first: int, last: int) -> tuple[int, int]:
        """What these tiles read; one place, with the weight zero, if they lie wholly in the padding."""
        low = min(max(starts[first], 0), size - 1)
        return low, max(min(starts[last] + tile + 2, size), low + 1)

    low, high = reach(0, -1)
    if high - low <= LONGEST_BANDED:
        banded = np.vstack([matrix_over(start, low, high) for start in starts])
        return [Run(banded, low, 0, 1)]
    inner = [index for index, start in enumerate(starts) if 0 <= start <= size - tile - 2]
    del inner[2 * min(tiles // 2, size // (2 * tile)) :]  # oneDNN wants room for a whole step after the last repeat
    edges = {index: reach(index, index) for index in sorted(set(range(tiles)).difference(inner))}
    return [
        *(Run(data, starts[group[0]], group[0], len(group)) for group in (inner[::2], inner[1::2]) if group),
        *(Run(matrix_over(starts[index], *span), span[0], index, 1) for index, span in edges.items()),
    ]
