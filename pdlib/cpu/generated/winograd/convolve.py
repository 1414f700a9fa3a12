"""The kernel of the forward and the backward-data pass."""

import math

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, any_lane, minimum, vector
from pdlib.cpu.codegen.subroutines import Callee, Subroutine, add_calling
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.product.finish import Finish
from pdlib.cpu.generated.sizes import blocks_in
from pdlib.cpu.generated.tiles import multiply_add
from pdlib.cpu.generated.winograd import products
from pdlib.cpu.generated.winograd.buffers import (
    LARGEST_TILE,
    PANEL,
    PANEL_STEP,
    Data,
    Panel,
    data_size,
    panel_width,
    thread_rooms,
)
from pdlib.cpu.generated.winograd.cost import Method, Problem, Schedule
from pdlib.cpu.generated.winograd.data import transform_data
from pdlib.cpu.generated.winograd.patches import Grid, Image, Patch, fill_with_zeros, sum_of
from pdlib.cpu.generated.winograd.sums import assign, values_of, zero_sums
from pdlib.cpu.generated.winograd.transforms import interpolated, on_both_axes
from pdlib.cpu.generated.winograd.weights import Taps, WinogradWeights, matrices_size
from pdlib.cpu.kernel import Places
from pdlib.cpu.runtime.program import Program
from pdlib.desc.op import Descs

STRIP_TILES = 2  # neighbouring tiles whose results are finished together, a row of pixels at a time
_STRIP_ROW = STRIP_TILES * LARGEST_TILE * PANEL
_PRODUCTS = {
    Method.PACKED: products.transformed_beforehand,
    Method.EACH_CALL: products.transformed_beforehand,
    Method.CHUNKS: products.transformed_in_chunks,
    Method.REGISTERS: products.transformed_in_registers,
}


def emit_convolution(
    problem: Problem, schedule: Schedule, finish: Finish, source: str, mds: Descs, program: Program, at: Places
) -> None:
    """Append the pass that reads the tensor named `source`."""
    tile, block, method = schedule.tile, schedule.block, schedule.method
    reads, writes, width = problem.reads, problem.writes, panel_width(problem.writes)
    chunk = matrices_size(tile, products.CHUNK, width) if method is Method.CHUNKS else 0
    sizes = reads, block, data_size(block, reads), block * PANEL_STEP, LARGEST_TILE * _STRIP_ROW, chunk
    room, (zeros, flags, data, sums, strip, form) = thread_rooms(program, schedule.threads, sizes)
    taps, layout = at["weights"], WinogradWeights(tile, reads, writes, problem.is_backward)
    if method is Method.PACKED:
        form, taps = taps, layout.plain_place(taps)
    elif method is Method.EACH_CALL:
        form = program.scratch(layout.form_nbytes)
        layout.emit_transform(program, taps, form, schedule.threads)
    add_calling(
        program,
        compiled(_convolve, tile),
        schedule.threads,
        [Subroutine(compiled(_PRODUCTS[method], tile, width)), finish.subroutine(at, (None, 0, 1, 2), PANEL)],
        *(room, zeros, flags, data, sums, strip, form, room if chunk else 0),
        *(block, schedule.tile_parts, schedule.panel_parts, width),
        *(problem.tiles(tile), *problem.size),
        *Image.arguments(at[source], mds[source], problem.padding),
        *Taps.arguments(taps, reads, writes, problem.is_backward),
    )


def _convolve(launch: Launch, size: int) -> None:
    """Each part of the work is some tiles for some panels. Its tiles go through the cache in blocks."""
    multiply, finish, room = Callee(launch), Callee(launch), launch.integer() * launch.thread
    zeros, flags, data_room, sums_room, strip = (launch.pointer() + room for _ in range(5))
    form = launch.pointer() + launch.integer() * launch.thread
    block, tile_parts, panel_parts, width = launch.integers(4)
    grid, image, taps = Grid(size, *launch.integers(3)), Image.read(launch, zeros), Taps.read(launch)
    is_extreme, data, sums = flags.to("bool"), Data(data_room, block), Panel(sums_room)

    def write_panel(first: Register, count: Register, written: Register) -> None:
        channels, pixels = minimum(taps.writes - written, width), Variable(0)
        with loop(0, count) as row:
            tile, results = grid.tile(first + row), strip + pixels.value * PANEL
            is_huge = _transform_sums(sums.at(row, 0), channels, size, results)
            with when(is_extreme[row] | is_huge):
                _convolve_directly(Patch(image, tile, size + 2), taps, written, channels, results)
            pixels.value, right = pixels.value + tile.columns, tile.left + tile.columns
            with when(pixels.value.eq(STRIP_TILES * size) | right.eq(grid.width) | row.eq(count - 1)):
                with loop(0, tile.rows) as y:
                    corner = 0, tile.image, tile.top + y, right - pixels.value, written
                    finish(strip + y * _STRIP_ROW, pixels.value, channels, *corner)
                pixels.value = 0

    fill_with_zeros(zeros, image.channels)
    panels = blocks_in(taps.writes, width)
    with loop(*launch.share(tile_parts * panel_parts)) as part:
        first_panel, end_panel = ((part % panel_parts + end) * panels // panel_parts for end in (0, 1))
        for first, count in grid.blocks(part // panel_parts, tile_parts, block):
            with loop(0, count) as row:
                is_extreme[row] = transform_data(Patch(image, grid.tile(first + row), size + 2), data, row)
            with loop(first_panel * width, end_panel * width, width) as written:
                multiply(*products.Operands(data, count, taps, form, written, sums).arguments())
                write_panel(first, count, written)


def _transform_sums(sums: Pointer, channels: Register, size: int, results: Pointer) -> Register:
    """Make a tile's results, and return whether one is NaN or huge. Weights that are not finite show up here."""
    span, energies = size + 2, [Variable(vector(0.0)) for _ in range(size)]
    with loop(0, channels, target().lanes) as channel:
        source, pixels = sums + channel, results + channel
        square = on_both_axes(interpolated(size, size), span, lambda y, x: source.load((y * span + x) * PANEL))
        for y, x, value in square:
            pixels.store(y * _STRIP_ROW + x * PANEL, value)
            energies[x].value = energies[x].value + value * value
    return any_lane(~(sum_of(energy.value for energy in energies) < math.inf))


def _convolve_directly(patch: Patch, taps: Taps, written: Register, channels: Register, results: Pointer) -> None:
    lanes, span, pixels = target().lanes, patch.span, patch.room()
    outputs = [(y, x) for y in range(span - 2) for x in range(span - 2)]
    with loop(0, channels, lanes) as channel:
        sums = zero_sums(len(outputs), 1)
        with loop(0, taps.reads, lanes) as read:
            patch.copy(read, pixels)
            with loop(0, 3) as down, loop(0, 3) as right:
                corner = pixels + (down * span + right) * lanes
                weights = taps.at(read, written + channel) + (down * 3 + right) * taps.step
                added = multiply_add(
                    values_of(sums),
                    minimum(taps.reads - read, lanes),
                    lambda index, k: (corner + k)[(outputs[index][0] * span + outputs[index][1]) * lanes],
                    lambda k: [weights.load(k * taps.read_step)],
                )
                assign(sums, added)
        for (y, x), (total,) in zip(outputs, sums, strict=True):
            (results + channel).store(y * _STRIP_ROW + x * PANEL, total.value)
