"""The subroutine that lays out the windows of a convolution as the rows of a matrix, a block at a time."""

from typing import Generic, NamedTuple

from pdlib.cpu.codegen.control import as_long_as, in_vectors, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes
from pdlib.cpu.codegen.registers import Register, maximum, minimum, select, vector
from pdlib.cpu.codegen.subroutines import bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.product.blocking import Number
from pdlib.cpu.generated.product.finish import has_adjacent, with_adjacent
from pdlib.desc.checks import Shape
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.window import Window
from pdlib.errors import UnimplementedError


class Axis(NamedTuple, Generic[Number]):
    """A spatial axis of src with the window's way along it."""

    size: Number
    step: Number
    outputs: Number
    stride: Number
    dilation: Number
    before: Number


def channels_last_source(request: Request) -> MemoryDesc:
    """The layout of src. Data that is pinned in another order is left to oneDNN, which takes it or warns."""
    src, dst = request.mds["src"], request.mds["dst"]
    if not request.epilogue and not all(md.is_any or has_adjacent(md, 1) for md in (src, dst)):
        raise UnimplementedError("it covers only channels-last data")
    return with_adjacent(src, 1)


def spatial_axes(src: MemoryDesc, dst: Shape, window: Window) -> tuple[Axis[int], Axis[int]]:
    """Down and across. A sequence is an image of one row."""
    each = src.shape[2:], src.element_strides[2:], dst[2:], window.strides, window.dilations, window.before
    *down, across = map(Axis[int]._make, zip(*each, strict=True))
    return down[0] if down else Axis(1, 0, 1, 1, 1, 0), across


def window_arguments(src: MemoryDesc, dst: Shape, window: Window) -> Shape:
    """What `copy_windows` has bound, after the step between the rows that it writes."""
    down, across = spatial_axes(src, dst, window)
    channels, taps = src.shape[1], window.kernel[-1]
    run_taps = taps if across.dilation == 1 and across.step == channels else 1
    return *down, *across, src.element_strides[0], channels, run_taps, taps // run_taps


def copy_windows(call: Launch) -> None:
    """Copies `depth` values from `k` on, of the windows of `count` pixels of dst from `first_pixel` on.

    A window consists of runs that are contiguous in src: its rows where possible, and otherwise its taps. Each run is
    written in whole vectors, so the rows of the matrix need a vector of room at their ends.
    """
    bound = bound_arguments(call)
    row_step, down, across = bound.integer(), *(Axis[Register](*bound.integers(len(Axis._fields))) for _ in range(2))
    image_step, channels, run_taps, runs_across = bound.integers(4)
    src, matrix, (first_pixel, count, k, depth) = call.pointer(), call.pointer(), call.integers(4)
    run_length, pixel_step = run_taps * channels, across.stride * across.step
    done = Variable(0)
    with as_long_as(lambda: done.value < count):
        line, first_x = (first_pixel + done.value) // across.outputs, (first_pixel + done.value) % across.outputs
        end_x = minimum(across.outputs, first_x + count - done.value)
        image, top = src + line // down.outputs * image_step, line % down.outputs * down.stride - down.before
        with loop(k // run_length, (k + depth - 1) // run_length + 1) as run:
            start, stop = maximum(k - run * run_length, 0), minimum(k + depth - run * run_length, run_length)
            y, left = top + run // runs_across * down.dilation, run % runs_across * across.dilation - across.before
            sources = image + (y * down.step + left * across.step)
            targets = matrix + ((done.value - first_x) * row_step + run * run_length - k)
            size = select((y >= 0) & (y < down.size), across.size, 0)  # a line of padding has no pixels
            # Between these two, runs lie wholly inside the image.
            inner_x = minimum(maximum((across.stride - 1 - left) // across.stride, first_x), end_x)
            outer_x = minimum(maximum((size - run_taps - left + across.stride) // across.stride, inner_x), end_x)
            _copy_runs(sources + start, pixel_step, targets + start, row_step, inner_x, outer_x, stop - start)
            with loop(first_x, end_x - (outer_x - inner_x)) as edge:
                x = select(edge < inner_x, edge, edge + (outer_x - inner_x))
                first_tap = x * across.stride + left
                inside = -first_tap * channels, (size - first_tap) * channels
                _copy_padded_run(sources + x * pixel_step, targets + x * row_step, start, stop, *inside)
        done.value = done.value + end_x - first_x


def _copy_runs(
    sources: Pointer,
    source_step: Register,
    targets: Pointer,
    target_step: Register,
    first: Register,
    end: Register,
    length: Register,
) -> None:
    """The longer of the two loops goes inside: over pixels for a stem's few channels, and otherwise along the run."""
    is_short = length <= 4 * target().lanes
    with when(is_short):
        for position, mask in in_vectors(0, length):
            with loop(first, end) as x:
                (targets + position).store(x * target_step, (sources + position).load(x * source_step, mask))
    with when(~is_short), loop(first, end) as x:
        for position, mask in in_vectors(0, length):
            (targets + x * target_step).store(position, (sources + x * source_step).load(position, mask))


def _copy_padded_run(
    source: Pointer, copy: Pointer, start: Register, stop: Register, low: Register, high: Register
) -> None:
    """Only the values from `low` to `high` exist, and the others are zeros."""
    with loop(start, stop, target().lanes) as position:
        values = Variable(vector(0.0))
        # A load whose mask is empty can still be slow, if its address is not mapped.
        with when((position < high) & (position + target().lanes > low)):
            mask = first_lanes(minimum(high, stop) - position) & ~first_lanes(low - position)
            values.value = source.load(position, mask)
        copy.store(position, values.value)
