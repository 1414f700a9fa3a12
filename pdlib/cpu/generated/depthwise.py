"""Depthwise convolution on channels-last data.

A strip is a stretch of one line of dst. Its sums are computed for a chunk of channels at a time, in tiles of
neighbouring pixels, and the product's `finish` writes them to dst.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Generic, NamedTuple

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, as_register, maximum, minimum, vector
from pdlib.cpu.codegen.subroutines import Callee, add_calling
from pdlib.cpu.codegen.unrolling import walk
from pdlib.cpu.generated.product.blocking import SCRATCH_GAP, Number, even_part
from pdlib.cpu.generated.product.finish import expect_f32, finish_of
from pdlib.cpu.generated.product.windows import Axis, channels_last_source, spatial_axes
from pdlib.cpu.generated.sizes import LINE, blocks_in, ceil_div
from pdlib.cpu.generated.tiles import in_fewest_vectors
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.tags import Tag
from pdlib.errors import UnimplementedError

TILE_PIXELS = 8
LINES_IN_L1 = 6 * 1024  # f32 of src: a chunk of channels, in all the lines that a window covers
FEWEST_CHUNK_CHANNELS = 64
MOST_STRIP_SUMS = 2 * 1024
BAND_STRIPS = 32  # all the chunks pass over so many strips before any goes further
A_RESULT = 32  # what loading and finishing a result costs, in multiply-adds
_WIDEST_SPAN = 62  # of src under a tile, which has a bit for each pixel


class _Taps(NamedTuple):
    """The window along a line, which the code is unrolled for."""

    size: int
    stride: int
    dilation: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def tile_pixels(self) -> int:
        return min(TILE_PIXELS, (_WIDEST_SPAN - self.extent) // self.stride + 1)

    @property
    def span(self) -> int:
        return (self.tile_pixels - 1) * self.stride + self.extent


class _Layout(NamedTuple, Generic[Number]):
    channels: Number
    image_step: Number
    kernel_lines: Number
    chunk_channels: Number
    strip_pixels: Number
    line_strips: Number
    strips: Number
    scratch_size: Number


def depthwise_kernel(request: Request) -> Kernel:
    """Weights are plain, with their channels innermost."""
    op, mds = request.op, dict(request.mds)
    assert isinstance(op, Convolution)
    if not request.is_fwd or op.algorithm == "winograd" or len(op.window.kernel) > 2:
        raise UnimplementedError("it covers only the forward pass of direct convolution in 1-D and 2-D")
    if not 1 < op.groups == mds["src"].shape[1] == mds["dst"].shape[1]:
        raise UnimplementedError("it covers only groups of one input and one output channel")
    expect_f32(request)
    taps = _Taps(op.window.kernel[-1], op.window.strides[-1], op.window.dilations[-1])
    if taps.extent > _WIDEST_SPAN:
        raise UnimplementedError(f"it covers only windows up to {_WIDEST_SPAN} wide")
    src = mds["src"] = channels_last_source(request)
    mds["weights"], finish = _channels_innermost(mds["weights"]), finish_of(request, mds, "dst", 1)
    down, across = spatial_axes(src, mds["dst"].shape, op.window)
    layout = _layout(src, down, across, math.prod(op.window.kernel[:-1]), taps)
    threads = threads_for_work(mds["dst"].size * (math.prod(op.window.kernel) + A_RESULT)) if layout.strips > 1 else 1
    axes = (None, 0, 1, 2) if src.ndim == 4 else (None, 0, None, 1)

    def emit(program: Program, at: Places) -> None:
        places = at["src"], at["weights"], program.scratch(4 * threads * layout.scratch_size)
        subroutines = [finish.subroutine(at, axes, layout.chunk_channels)]
        add_calling(program, compiled(_convolve, taps), threads, subroutines, *places, *layout, *down, *across)

    return Kernel("pdlib:depthwise", mds, emit)


@lru_cache(maxsize=256)
def _channels_innermost(weights: MemoryDesc) -> MemoryDesc:
    return weights.with_format(Tag(weights.letters, (*range(3, weights.ndim), 2, 0, 1)))


def _layout(src: MemoryDesc, down: Axis[int], across: Axis[int], kernel_lines: int, taps: _Taps) -> _Layout[int]:
    batch, channels = src.shape[:2]
    # With one line in the window, no line is read twice, and whole pixels stream best.
    fitting = max(LINES_IN_L1 // (kernel_lines * across.size), FEWEST_CHUNK_CHANNELS) if kernel_lines > 1 else channels
    chunk = even_part(channels, min(fitting, MOST_STRIP_SUMS // taps.tile_pixels), LINE)
    pixels = even_part(across.outputs, MOST_STRIP_SUMS // chunk, taps.tile_pixels)
    line_strips = ceil_div(across.outputs, pixels)
    strips, scratch_size = batch * down.outputs * line_strips, pixels * chunk + SCRATCH_GAP
    return _Layout(channels, src.element_strides[0], kernel_lines, chunk, pixels, line_strips, strips, scratch_size)


def _convolve(launch: Launch, taps: _Taps) -> None:
    finish, src, weights, scratch = Callee(launch), launch.pointer(), launch.pointer(), launch.pointer()
    layout = _Layout[Register](*launch.integers(len(_Layout._fields)))
    down, across = (Axis[Register](*launch.integers(len(Axis._fields))) for _ in range(2))
    sums = scratch + launch.thread * layout.scratch_size

    def convolve_strip(strip: Register, first_channel: Register) -> None:
        line, first_x = strip // layout.line_strips, strip % layout.line_strips * layout.strip_pixels
        image, y = line // down.outputs, line % down.outputs
        pixels = minimum(layout.strip_pixels, across.outputs - first_x)
        channels = minimum(layout.chunk_channels, layout.channels - first_channel)
        top = y * down.stride - down.before
        kernel_lines = _lines_before(-top, down), minimum(_lines_before(down.size - top, down), layout.kernel_lines)
        with loop(0, pixels, taps.tile_pixels) as x:
            left = (first_x + x) * taps.stride - across.before
            corner = src + (image * layout.image_step + top * down.step + left * across.step + first_channel)
            is_inside = _bits_between(-left, across.size - left)
            first_weights = weights + first_channel
            for channel, mask in in_fewest_vectors(channels):
                tile = [Variable(vector(0.0)) for _ in range(taps.tile_pixels)]
                with loop(*kernel_lines) as number:
                    sources = walk(corner + (number * down.dilation * down.step + channel), across.step, taps.span)
                    factors = walk(
                        first_weights + (number * taps.size * layout.channels + channel), layout.channels, taps.size
                    )
                    _add_line(tile, taps, sources, factors, is_inside, mask)
                places = walk(sums + (x * layout.chunk_channels + channel), layout.chunk_channels, len(tile))
                for place, total in zip(places, tile, strict=True):
                    place.store(0, total.value)
        finish(sums, pixels, channels, 0, image, y, first_x, first_channel)

    first, end = launch.share(layout.strips)
    with (
        loop(first, end, BAND_STRIPS) as band,
        loop(0, layout.channels, layout.chunk_channels) as first_channel,
        loop(band, minimum(band + BAND_STRIPS, end)) as strip,
    ):
        convolve_strip(strip, first_channel)


def _lines_before(distance: Register, down: Axis[Register]) -> Register:
    """How many lines of the kernel lie less than `distance` below its top."""
    return blocks_in(maximum(distance, 0), down.dilation)


def _bits_between(low: Register, high: Register) -> Register:
    below_low, below_high = ((as_register(1) << minimum(maximum(bit, 0), _WIDEST_SPAN)) - 1 for bit in (low, high))
    return below_high & ~below_low


def _add_line(
    tile: list[Variable],
    taps: _Taps,
    pixels: Iterator[Pointer],
    weights: Iterator[Pointer],
    is_inside: Register,
    mask: Register | None,
) -> None:
    """Load each pixel once, and add it to every sum whose window holds it."""
    uses: dict[int, list[tuple[Variable, int]]] = {}
    for number, total in enumerate(tile):
        for tap in range(taps.size):
            uses.setdefault(number * taps.stride + tap * taps.dilation, []).append((total, tap))
    factors: list[Register] = []
    for offset, pixel in enumerate(pixels):
        # A weight is loaded as late as possible, so that long kernels fit the registers.
        if offset < taps.extent and offset % taps.dilation == 0:
            factors.append(next(weights).load(0, mask))
        if offset in uses:
            with when((is_inside & (1 << offset)).ne(0)):
                values = pixel.load(0, mask)
                for total, tap in uses[offset]:
                    total.value = total.value + values * factors[tap]
