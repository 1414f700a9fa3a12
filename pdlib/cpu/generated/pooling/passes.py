"""The code of pooling's two passes. A maximum's workspace holds the number of the tap that gave it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, as_register, constant, maximum, minimum, select, vector
from pdlib.cpu.generated.pooling.windows import (
    VECTORS_AT_ONCE,
    Axis,
    Channels,
    Taps,
    divisor,
    each_run,
    each_tap,
    first_number,
    whole_or_clipped,
)
from pdlib.cpu.generated.sizes import blocks_in

_Reads = Iterator[tuple[Pointer, Register]]


class Variant(NamedTuple):
    """All that the code depends on."""

    kind: str
    sum_kind: str  # in which an average adds; empty for a maximum
    lowest: float  # where a maximum starts. From -inf, NaN wins it.
    winner_kind: str  # of the workspace; empty without one
    unrolled: tuple[int, int]  # the height and width of a flat kernel without dilation, or zeros


class _Arguments(NamedTuple):
    src: Pointer
    dst: Pointer
    winners: Pointer
    batch: Register
    channels: Register
    src_step: Register
    dst_step: Register
    axes: list[Axis]

    def winners_of(self, sample: Register, *windows: Register) -> Pointer:
        pixel = sample
        for axis, window in zip(self.axes, windows, strict=True):
            pixel = pixel * axis.windows + window
        return self.winners + pixel * self.channels


def _arguments(launch: Launch, variant: Variant) -> _Arguments:
    src, dst, winners = map(launch.pointer, (variant.kind, variant.kind, variant.winner_kind or "u8"))
    batch, channels, src_step, dst_step = launch.integers(4)
    axes = [Axis(*launch.integers(len(Axis._fields))) for _ in range(3)]
    for position, size in enumerate(variant.unrolled, 1):
        if size:
            axes[position] = axes[position]._replace(kernel=as_register(size), dilation=as_register(1))
    return _Arguments(src, dst, winners, batch, channels, src_step, dst_step, axes)


def forward(launch: Launch, variant: Variant) -> None:
    """The threads share the windows, in the order in which they lie in `dst`."""
    given = _arguments(launch, variant)
    depth, height, width = axes = given.axes
    start, stop = launch.share(given.batch * depth.windows * height.windows * width.windows)
    with loop(start // width.windows, blocks_in(stop, width.windows)) as row:
        plane, y = row // height.windows, row % height.windows
        sample, z = plane // depth.windows, plane % depth.windows
        planes, rows, factors = depth.taps(z), height.taps(y), [depth.counted(z), height.counted(y)]
        src = given.src + sample * given.src_step + planes.position * depth.src_step + rows.position * height.src_step
        dst = given.dst + sample * given.dst_step + z * depth.dst_step + y * height.dst_step
        has_all_rows, done = as_register(rows.length).eq(height.kernel), row * width.windows
        with loop(maximum(start - done, 0), minimum(stop - done, width.windows)) as x:
            for columns, factor, is_whole in whole_or_clipped(width, x, variant.unrolled[1], has_all_rows):
                outer = [Taps(0, 1, z), Taps(0, variant.unrolled[0], y)] if is_whole else [planes, rows]
                taps = [*outer, columns]
                counted = [variant.unrolled[0], factor] if is_whole else [*factors, factor]
                for run in each_run(given.channels, 1 if is_whole and variant.kind == "f32" else VECTORS_AT_ONCE):
                    reads = each_tap(src + columns.position * width.src_step, axes, taps)
                    if variant.sum_kind:
                        result = _average(run, reads, divisor(counted, variant.sum_kind))
                    else:
                        result, winner = _maximum(run, reads, variant, first_number(axes, taps))
                        if variant.winner_kind:
                            run.store(given.winners_of(sample, z, y, x), winner.to(variant.winner_kind))
                    run.store(dst + x * width.dst_step, result)


def _average(run: Channels, reads: _Reads, count: Register) -> Register:
    total = Variable(constant(0, count.kind, run.lanes))
    for pixel, _ in reads:
        total.value = total.value + run.load(pixel).to(count.kind)
    return (total.value / count).to("f32")


def _maximum(run: Channels, reads: _Reads, variant: Variant, first: Register) -> tuple[Register, Register]:
    """The maximum and its tap: the first of equals, or the last NaN, as in PyTorch."""
    best = Variable(constant(variant.lowest, variant.kind, run.lanes))
    winner, keeps_nan = Variable(vector(first.to("s32"), run.lanes)), variant.lowest == -np.inf
    for pixel, tap in reads:
        values = run.load(pixel)
        larger, wins, is_nan = maximum(best.value, values), values > best.value, values.ne(values)
        best.value = select(is_nan, values, larger) if keeps_nan else larger
        if variant.winner_kind:
            winner.value = select(wins | is_nan if keeps_nan else wins, tap.to("s32"), winner.value)
    return best.value, winner.value


def backward(launch: Launch, variant: Variant) -> None:
    """The threads share the rows of `diff_src`. Each is cleared, and stays in the cache while its windows add to it."""
    given = _arguments(launch, variant)
    depth, height, width = given.axes
    with loop(*launch.share(given.batch * depth.size * height.size)) as row:
        plane, line = row // height.size, row % height.size
        sample, level = plane // depth.size, plane % depth.size
        src = given.src + sample * given.src_step + level * depth.src_step + line * height.src_step
        with loop(0, width.size) as column:
            for run in each_run(given.channels, VECTORS_AT_ONCE):
                run.store(src + column * width.src_step, vector(0.0, run.lanes))
        for z, plane_tap in depth.windows_over(level):
            for y, row_tap in height.windows_over(line):
                dst = given.dst + sample * given.dst_step + z * depth.dst_step + y * height.dst_step
                factors, row_number = [depth.counted(z), height.counted(y)], plane_tap * height.kernel + row_tap
                with loop(0, width.windows) as x:
                    for columns, factor, _ in whole_or_clipped(width, x, variant.unrolled[1], as_register(True)):
                        for run in each_run(given.channels, 1):
                            gradient = run.load(dst + x * width.dst_step)
                            writes = each_tap(src + columns.position * width.src_step, [width], [columns], row_number)
                            if variant.sum_kind:
                                _spread(run, writes, gradient / divisor([*factors, factor], "f32"))
                            else:
                                _route(run, writes, gradient, run.load(given.winners_of(sample, z, y, x)).to("s32"))


def _spread(run: Channels, writes: _Reads, share: Register) -> None:
    for pixel, _ in writes:
        run.store(pixel, run.load(pixel) + share)


def _route(run: Channels, writes: _Reads, gradient: Register, winner: Register) -> None:
    for pixel, tap in writes:
        run.store(pixel, run.load(pixel) + select(winner.eq(tap.to("s32")), gradient, 0.0))
