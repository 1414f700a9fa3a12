"""How generated pooling walks the windows, their taps and the channels. Every image has three axes here."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pdlib.cpu.codegen.control import in_vectors, loop, when
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Operand, Register, as_register, maximum, minimum
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import blocks_in

VECTORS_AT_ONCE = 4  # of channels, for each turn of the loops over the taps


class Taps(NamedTuple):
    """A run of one window's taps along one axis, from the tap numbered `first`, which reads at `position`."""

    first: Operand
    length: Operand
    position: Register


class Axis(NamedTuple):
    """One spatial axis. An average counts the taps from `counted_from` to `counted_to`. Steps are in elements."""

    size: Register
    windows: Register
    kernel: Register
    stride: Register
    dilation: Register
    before: Register
    counted_from: Register
    counted_to: Register
    src_step: Register
    dst_step: Register

    def start(self, window: Register) -> Register:
        """The position of a window's first tap, which is negative in the padding."""
        return window * self.stride - self.before

    def taps_between(self, window: Register, low: Operand, high: Register) -> Taps:
        """The taps of a window from the position `low` up to `high`. Only a window that sticks out costs a division."""
        start, first, stop = self.start(window), Variable(0), Variable(self.kernel)
        with when(start < low):
            first.value = blocks_in(low - start, self.dilation)
        with when(start + (self.kernel - 1) * self.dilation >= high):
            stop.value = blocks_in(high - start, self.dilation)
        return Taps(first.value, maximum(stop.value - first.value, 0), start + first.value * self.dilation)

    def taps(self, window: Register) -> Taps:
        """The taps of a window that lie on the input."""
        return self.taps_between(window, 0, self.size)

    def counted(self, window: Register) -> Operand:
        """This axis's factor of an average's divisor, which is at least 1."""
        return maximum(self.taps_between(window, self.counted_from, self.counted_to).length, 1)

    def windows_over(self, position: Register) -> Iterator[tuple[Register, Register]]:
        """For a `for` loop: each window that reads the input at `position`, and the number of the tap that does."""
        reach = position + self.before
        first = blocks_in(maximum(reach - (self.kernel - 1) * self.dilation, 0), self.stride)
        with loop(first, minimum(reach // self.stride + 1, self.windows)) as window:
            distance = position - self.start(window)
            with when((distance % self.dilation).eq(0)):
                yield window, distance // self.dilation


def whole_or_clipped(
    axis: Axis, window: Register, unrolled: int, are_others_whole: Register
) -> Iterator[tuple[Taps, Operand, bool]]:
    """For a `for` loop: a window's taps, their factor of the divisor, and whether they are all `unrolled` of them."""
    is_whole, start = as_register(False), axis.start(window)
    if unrolled:
        is_whole = are_others_whole & (start >= 0) & (start <= axis.size - unrolled)
        with when(is_whole):
            yield Taps(0, unrolled, start), unrolled, True
    with when(~is_whole):
        yield axis.taps(window), axis.counted(window), False


def each_tap(
    place: Pointer, axes: Sequence[Axis], taps: Sequence[Taps], number: Operand = 0
) -> Iterator[tuple[Pointer, Register]]:
    """For a `for` loop: where each tap reads, and its number in the kernel. `place` is where the first one reads.

    Counts that are Python numbers unroll.
    """
    if not axes:
        yield place, as_register(number)
        return
    axis, (first, count, _) = axes[0], taps[0]
    step, number = axis.dilation * axis.src_step, axis.kernel * number + first
    if isinstance(count, Register):
        with loop(0, count) as tap:
            yield from each_tap(place + tap * step, axes[1:], taps[1:], number + tap)
    else:
        for index in range(int(count)):
            yield from each_tap(place + step * index, axes[1:], taps[1:], number + index)


def first_number(axes: Sequence[Axis], taps: Sequence[Taps]) -> Register:
    """The number that `each_tap` starts with."""
    number = as_register(0)
    for axis, along in zip(axes, taps, strict=True):
        number = number * axis.kernel + along.first
    return number


def divisor(factors: Sequence[Operand], kind: str) -> Register:
    """The product of the axes' factors, as a float, because it may outgrow an integer."""
    first, *others = (as_register(factor).to(kind) for factor in factors)
    return math.prod(others, start=first)


class Channels(NamedTuple):
    """Some channels of a pixel, as one vector that may span several registers."""

    start: Register
    lanes: int
    mask: Register | None

    def load(self, pixel: Pointer) -> Register:
        """Their values."""
        return pixel.load(self.start, self.mask, lanes=self.lanes)

    def store(self, pixel: Pointer, values: Register) -> None:
        """Write their values."""
        pixel.store(self.start, values, self.mask)


def each_run(channels: Register, vectors: int) -> Iterator[Channels]:
    """For a `for` loop: the channels, `vectors` registers at a time while they last."""
    lanes, end = target().lanes, as_register(0)
    if vectors > 1:
        end = channels & -(vectors * lanes)
        with loop(0, end, vectors * lanes) as start:
            yield Channels(start, vectors * lanes, None)
    for start, mask in in_vectors(end, channels):
        yield Channels(start, lanes, mask)
