"""The two forms of the weights: blocked 3x3 taps, and a transformed matrix for each position."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from attrs import frozen

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Operand, Register, minimum
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE, ceil_div, rounded_up
from pdlib.cpu.generated.tiles import widest_tile
from pdlib.cpu.generated.winograd.buffers import F32_BYTES, panel_width
from pdlib.cpu.generated.winograd.transforms import evaluated, on_both_axes
from pdlib.cpu.opaque import Transformed
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.memory_desc import MemoryDesc

TAPS = 9


@lru_cache(maxsize=256)
def blocked_md(reads: int, writes: int, is_backward: bool) -> MemoryDesc:
    """The layout of `Taps`."""
    if is_backward:
        return MemoryDesc((reads, writes, 3, 3), "f32", f"oIhw{target().lanes}i")
    return MemoryDesc((writes, reads, 3, 3), "f32", f"Oihw{target().lanes}o")


class Taps(NamedTuple):
    """Weights whose written channels are blocked in vectors, with the nine taps of a vector side by side.

    `step` leads to the next tap. The backward pass convolves with the weights turned round, so there it is negative.
    """

    start: Pointer
    reads: Register
    writes: Register
    step: Register
    read_step: Register
    written_step: Register

    @staticmethod
    def arguments(place: Ref, reads: int, writes: int, is_backward: bool) -> tuple[Ref | int, ...]:
        """What `read` takes."""
        lanes = target().lanes
        if is_backward:
            last_tap = place.after((TAPS - 1) * lanes * F32_BYTES)
            return last_tap, reads, writes, -lanes, rounded_up(writes, lanes) * TAPS, TAPS
        return place, reads, writes, lanes, lanes * TAPS, reads * TAPS

    @staticmethod
    def read(launch: Launch) -> Taps:
        """The next arguments."""
        return Taps(launch.pointer(), *launch.integers(5))

    def at(self, read: Operand, written: Register) -> Pointer:
        """The first tap of a vector of channels. Past the last vector it gives the last again."""
        last = (self.writes - 1) & -target().lanes
        return self.start + minimum(written, last) * self.written_step + self.read_step * read


def strip_width(width: int) -> int:
    """How many of a panel's `width` channels a product holds in registers."""
    return min(width, widest_tile()[1] * target().lanes)


class Matrices(NamedTuple):
    """A panel of transformed weights, in the order (position, strip, read channel, written channel)."""

    start: Pointer
    reads: Register
    width: int

    @staticmethod
    def of_panel(start: Pointer, written: Register, reads: Register, width: int, tile: int) -> Matrices:
        """The panel that begins with the channel `written`, where all the panels follow `start`."""
        return Matrices(start + written // width * (tile + 2) ** 2 * (reads * width + LINE), reads, width)

    def at(self, position: Operand, read: Operand, written: Register | int) -> Pointer:
        """The address of one value."""
        strip = strip_width(self.width)
        within = written % strip
        offset = self.reads * (written - within) + read * strip + within
        return self.start + offset + (self.reads * self.width + LINE) * position


def matrices_size(tile: int, reads: int, width: int) -> int:
    """The f32 that `Matrices` takes."""
    return (tile + 2) ** 2 * (reads * width + LINE)


def transform_weights(
    taps: Taps, read: Operand, written: Register, matrices: Matrices, tile: int, rows: tuple[Operand, Operand]
) -> None:
    """Fill a range of the rows of `matrices` from the taps that begin at the channels `read` and `written`."""
    with loop(*rows) as row, loop(0, matrices.width, target().lanes) as column:
        source, place = taps.at(row + read, written + column), matrices.at(0, row, column)
        position_step = matrices.reads * matrices.width + LINE
        for _, _, value in on_both_axes(evaluated(tile, 3), 3, lambda y, x: source.load(taps.step * (y * 3 + x))):
            place.store(0, value)
            place += position_step


def _transform_all(launch: Launch, tile: int, width: int) -> None:
    taps, start = Taps.read(launch), launch.pointer()
    with loop(0, taps.writes, width) as written:
        matrices = Matrices.of_panel(start, written, taps.reads, width, tile)
        transform_weights(taps, 0, written, matrices, tile, launch.share(taps.reads))


@frozen
class WinogradWeights(Transformed):
    """Every panel's `Matrices`. Extreme tiles use the taps that follow them."""

    tile: int
    reads: int
    writes: int
    is_backward: bool

    @property
    def name(self) -> str:
        return f"winograd {self.tile}x{self.tile}"

    @property
    def plain(self) -> MemoryDesc:
        return blocked_md(self.reads, self.writes, self.is_backward)

    @property
    def form_nbytes(self) -> int:
        width = panel_width(self.writes)
        return ceil_div(self.writes, width) * matrices_size(self.tile, self.reads, width) * F32_BYTES

    def emit_transform(self, program: Program, plain: Ref, form: Ref, threads: int = 0) -> None:
        code = compiled(_transform_all, self.tile, panel_width(self.writes))
        taps = Taps.arguments(plain, self.reads, self.writes, self.is_backward)
        program.add_generated(code, threads or threads_for_work(self.form_nbytes), *taps, form)
