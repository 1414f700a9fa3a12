"""Reads and writes rows whose width is known when a kernel is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.memory import Pointer, first_lanes
from pdlib.cpu.codegen.registers import Operand, Register, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.unrolling import unrelated
from pdlib.cpu.generated.sizes import LINE

PREFETCHED_WIDTH = 128  # of a row of keys or values that is needed soon; 0 turns prefetching off


class Rows(NamedTuple):
    """A matrix whose rows are contiguous."""

    start: Pointer
    stride: Operand

    def row(self, number: Operand) -> Pointer:
        """Where a row starts."""
        return self.start + number * self.stride

    def after(self, count: Operand) -> Rows:
        """The matrix without its first rows."""
        return Rows(self.row(count), self.stride)


def load_columns(row: Pointer, column: Operand, width: int, step: int = 0) -> Register:
    """A vector of a row, with zeros beyond its `width`. The caller covers the row `step` columns at a time."""
    return row.load(column, _inside(column, width, step))


def store_columns(row: Pointer, column: Operand, width: int, values: Register) -> None:
    """Write the lanes that lie within the `width` of a row."""
    row.store(column, values, _inside(column, width))


def vectors_of(row: Pointer, width: int) -> list[Register]:
    """A whole row, padded with zeros."""
    return [load_columns(row, column, width) for column in range(0, width, target().lanes)]


def store_vectors(row: Pointer, width: int, vectors: Sequence[Register]) -> None:
    """Write a whole row."""
    for column, values in zip(range(0, width, target().lanes), vectors, strict=True):
        store_columns(row, column, width, values)


def lane_products(vectors: Sequence[Register], row: Pointer, width: int) -> Register:
    """A vector whose lanes add up to the dot product of `vectors` and a row."""
    first, *others = (left * right for left, right in zip(vectors, vectors_of(row, width), strict=True))
    return sum(others, first)


def _inside(column: Operand, width: int, step: int = 0) -> Register | None:
    lanes = target().lanes
    is_whole = width % (step or lanes) == 0 or (not isinstance(column, Register) and column + lanes <= width)
    return None if is_whole else first_lanes(width - column)


def clamped_rows(rows: Rows, count: Register, wanted: int) -> list[Pointer]:
    """The first `wanted` rows. The last of the `count` that exist stands in for the others."""
    starts = [rows.start]
    for number in range(1, wanted):
        starts.append(starts[-1] + select(count > number, rows.stride, 0))
    return [unrelated(start) for start in starts]


def prefetch_rows(rows: Rows, count: int, width: int, level: int = 1) -> None:
    """Ask for rows, which need not exist. The processor cannot foresee them when they are far apart."""
    with loop(0, count) as number:
        for column in range(0, min(width, PREFETCHED_WIDTH), LINE):
            rows.row(number).prefetch(column, level)
