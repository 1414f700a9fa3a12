"""Where a block of transformed tiles lies in a thread's scratch.

Steps within a tile are constants, whatever its size, so inner loops need no registers for them. Steps between tiles
are odd numbers of cache lines, which spreads the tiles over the cache's sets.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Operand, Register, as_register
from pdlib.cpu.generated.sizes import LINE, ceil_div, rounded_up
from pdlib.cpu.generated.winograd.transforms import POINTS
from pdlib.cpu.runtime.program import Program, Ref

F32_BYTES = 4
PANEL = 64  # the most channels that are written at once
LARGEST_TILE = max(POINTS)
_MOST_POSITIONS = (LARGEST_TILE + 2) ** 2
DATA_STEP = _MOST_POSITIONS * LINE + LINE
PANEL_STEP = _MOST_POSITIONS * PANEL + LINE


class Data(NamedTuple):
    """Transformed patches, in the order (line of channels, tile, position, channel). There is room for `tiles`."""

    start: Pointer
    tiles: Register

    def at(self, tile: Operand, channel: Operand, position: Operand = 0) -> Pointer:
        """The address of one value."""
        channel = as_register(channel)
        line = channel >> (LINE.bit_length() - 1)
        return self.start + ((line * self.tiles + tile) * DATA_STEP + (channel & (LINE - 1))) + position * LINE


class Panel(NamedTuple):
    """Values in the order (row, position, written channel). A row is a tile, or a channel of the weights' gradient."""

    start: Pointer

    def at(self, row: Operand, channel: Operand, position: Operand = 0) -> Pointer:
        """The address of one value."""
        return self.start + (row * PANEL_STEP + channel) + position * PANEL


def data_size(tiles: int, channels: int) -> int:
    """The f32 that `Data` takes."""
    return ceil_div(channels, LINE) * tiles * DATA_STEP


def panel_width(channels: int) -> int:
    """The width of the fewest equal panels that hold `channels`."""
    lines = ceil_div(channels, LINE)
    return ceil_div(lines, ceil_div(lines, PANEL // LINE)) * LINE


def thread_rooms(program: Program, threads: int, sizes: Sequence[int]) -> tuple[int, list[Ref]]:
    """Scratch of each size, in f32, for each thread: the step between threads, and the first thread's places."""
    *starts, step = accumulate((rounded_up(size, LINE) for size in sizes), initial=0)
    scratch = program.scratch(threads * step * F32_BYTES)
    return step, [scratch.after(start * F32_BYTES) for start in starts]
