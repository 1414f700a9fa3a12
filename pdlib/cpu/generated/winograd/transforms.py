"""The transforms of F(m, 3), derived from their points.

Along one axis, a tile of the result is `interpolated(evaluated(weights) * of_data(patch))`. With a tile of gradients in
place of the weights, the same formula gives the weights' gradient.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pdlib.cpu.codegen.registers import Register

# The points of each tile size, infinity aside. Opposite points are neighbours and share most of their arithmetic.
# Those of 4x4 lose a quarter as much precision as 0, ±1 and ±2. Larger tiles would pass the promised error.
POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 3: (0, 0.75, -0.75, 2), 2: (0, 1, -1)}

Transform = Callable[[Sequence[Register]], list[Register]]


def of_data(tile: int) -> Transform:
    """From the `tile + 2` pixels of a patch to the positions."""
    points, span = POINTS[tile], tile + 2
    roots = [*([other for other in points if other != point] for point in points), points]
    matrix = [[*np.poly(some)[::-1], 0][:span] for some in roots]
    return _product(matrix, [range(span - 1, -1, -2), range(span - 2, -1, -2)])


def evaluated(tile: int, terms: int) -> Transform:
    """From `terms` weights or gradients to the positions."""
    return _product(_powers(tile, terms), [range(0, terms, 2), range(1, terms, 2)])


def interpolated(tile: int, terms: int) -> Transform:
    """From the positions to `terms` results. It takes all the divisors, which cost nothing here."""
    points = POINTS[tile]
    divisors = [*(math.prod(point - other for other in points if other != point) for point in points), 1]
    rows = [[power / divisor for power in row] for row, divisor in zip(_powers(tile, terms), divisors, strict=True)]
    sizes = [*map(abs, points), math.inf]
    opposites = [[index for index, other in enumerate(sizes) if other == size] for size in dict.fromkeys(sizes)]
    return _product(list(zip(*rows, strict=True)), opposites)


def on_both_axes(
    transform: Transform, size: int, load: Callable[[int, int], Register]
) -> Iterator[tuple[int, int, Register]]:
    """Each row, column and value of the transformed square, whose input is `load(row, column)`."""
    columns = [transform([load(row, column) for row in range(size)]) for column in range(size)]
    for row, values in enumerate(zip(*columns, strict=True)):
        for column, value in enumerate(transform(values)):
            yield row, column, value


def _powers(tile: int, terms: int) -> list[list[float]]:
    return [*([point**power for power in range(terms)] for point in POINTS[tile]), [0.0] * (terms - 1) + [1.0]]


def _product(matrix: Sequence[Sequence[float]], groups: Sequence[Sequence[int]]) -> Transform:
    """`matrix @ values`. Rows that are proportional within a group of columns share that part of their sum."""

    def transform(values: Sequence[Register]) -> list[Register]:
        shared: dict[tuple[tuple[float, int], ...], Register] = {}

        def part(row: Sequence[float], columns: list[int]) -> tuple[float, Register]:
            leading = float(row[columns[0]])
            key = tuple((round(row[column] / leading, 12), column) for column in columns)
            if key not in shared:
                shared[key] = _weighted_sum([(factor, values[column]) for factor, column in key])
            return leading, shared[key]

        def product(row: Sequence[float]) -> Register:
            used = ([column for column in group if row[column]] for group in groups)
            return _weighted_sum([part(row, columns) for columns in used if columns])

        return [product(row) for row in matrix]

    return transform


def _weighted_sum(terms: list[tuple[float, Register]]) -> Register:
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else total + value * factor
    return total
