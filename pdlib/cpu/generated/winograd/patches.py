"""Tiles of an image, and the patches of pixels that they read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, first_lanes, stack_array
from pdlib.cpu.codegen.registers import Operand, Register, across, minimum, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.runtime.program import Ref
from pdlib.desc.memory_desc import MemoryDesc


class Tile(NamedTuple):
    """Where a tile of the result begins, and how much of it lies inside the result."""

    image: Register
    top: Register
    left: Register
    rows: Register
    columns: Register


class Grid(NamedTuple):
    """The result, cut into tiles of `size` that are numbered image by image and row by row."""

    size: int
    tiles: Register
    height: Register
    width: Register

    def tile(self, number: Register) -> Tile:
        """The tile with this number."""
        down, sideways = ((extent + (self.size - 1)) // self.size for extent in (self.height, self.width))
        row = number // sideways
        top, left = row % down * self.size, number % sideways * self.size
        return Tile(
            row // down, top, left, minimum(self.height - top, self.size), minimum(self.width - left, self.size)
        )

    def blocks(self, part: Register, parts: Register, largest: Register) -> Iterator[tuple[Register, Register]]:
        """For a `for` loop: the first tile and the count of each block in one of `parts` equal shares of the tiles."""
        first, stop = part * self.tiles // parts, (part + 1) * self.tiles // parts
        with loop(first, stop, largest) as start:
            yield start, minimum(stop - start, largest)


class Image(NamedTuple):
    """A tensor whose channels are adjacent, with the padding before each axis. `zeros` stands for a padded pixel."""

    start: Pointer
    zeros: Pointer
    channels: Register
    height: Register
    width: Register
    image_step: Register
    row_step: Register
    pixel_step: Register
    top: Register
    left: Register

    @staticmethod
    def arguments(place: Ref, md: MemoryDesc, padding: tuple[int, ...]) -> tuple[Ref | int, ...]:
        """What `read` takes."""
        image_step, _, row_step, pixel_step = md.element_strides
        return place, *md.shape[1:], image_step, row_step, pixel_step, *padding

    @staticmethod
    def read(launch: Launch, zeros: Pointer) -> Image:
        """The next arguments."""
        return Image(launch.pointer(), zeros, *launch.integers(8))

    def some_channels(self, first: Register, most: Operand) -> Image:
        """The image of up to `most` channels, from `first` on."""
        return self._replace(start=self.start + first, channels=minimum(self.channels - first, most))


class Patch(NamedTuple):
    """The square of `span` pixels that a tile reads."""

    image: Image
    tile: Tile
    span: int

    def pixel(self, row: Operand, column: Operand) -> Pointer:
        """The channels of one pixel."""
        image, tile = self.image, self.tile
        y, x = tile.top - image.top + row, tile.left - image.left + column
        is_inside = (y.to("u64") < image.height.to("u64")) & (x.to("u64") < image.width.to("u64"))
        pixel = image.start + tile.image * image.image_step + y * image.row_step + x * image.pixel_step
        return pixel.choose(is_inside, image.zeros)

    def room(self) -> Pointer:
        """Room for `copy`."""
        return stack_array("f32", self.span**2 * target().lanes)

    def copy(self, channel: Register, room: Pointer) -> None:
        """Put one vector of channels of each pixel side by side, with zeros past the last channel."""
        mask = first_lanes(self.image.channels - channel)
        with loop(0, self.span) as row, loop(0, self.span) as column:
            room.store((row * self.span + column) * target().lanes, self.pixel(row, column).load(channel, mask))

    @contextmanager
    def vectors(self, size: int) -> Iterator[tuple[Register, Callable[[int, int], Register]]]:
        """A loop over vectors of channels. It gives the first channel, and a function that loads a row and column.

        A last, partial vector is read from a copy, so that the loop's body is written once and has no masks.
        Loads also fetch the pixels that the next tile of `size` adds.
        """
        lanes, span, room = target().lanes, self.span, self.room()
        addresses = stack_array("pointer", span**2)
        with loop(0, span) as row:
            for column in range(span):
                addresses[row * span + column] = self.pixel(row, column).address
        with loop(0, self.image.channels, lanes) as channel:
            with when(channel + lanes > self.image.channels):
                self.copy(channel, room)
                with loop(0, span**2) as pixel:
                    addresses[pixel] = (room + (pixel * lanes - channel)).address
            ahead = channel + self.image.pixel_step * size

            def load(row: int, column: int) -> Register:
                pixel = Pointer("f32", addresses[row * span + column])
                if min(row, column) >= span - size:
                    pixel.prefetch(ahead)
                return pixel.load(channel)

            yield channel, load


def fill_with_zeros(start: Pointer, count: Operand) -> None:
    """Clear `count` values, rounded up to whole vectors."""
    with loop(0, count, target().lanes) as offset:
        start.store(offset, vector(0.0))


def sum_of(values: Iterable[Register]) -> Register:
    """The sum, without the addition of zero with which `sum` begins."""
    return reduce(operator.add, values)


def lane_sum(values: Register) -> Register:
    """The sum of a vector's lanes."""
    return across(operator.add, values)
