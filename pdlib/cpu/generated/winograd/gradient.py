"""The kernel of the backward-weights pass.

A *piece* of the gradient is up to `PIECE_READS` channels by one panel. Its sums for every position stay in the cache
while the tiles pass in blocks. Where the pieces do not divide among the threads the tiles are shared out too, and the
parts are added up in a fixed order.
"""

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import in_vectors, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes, stack_array
from pdlib.cpu.codegen.registers import Register, any_lane, constant, minimum, select, vector
from pdlib.cpu.codegen.subroutines import Callee, Subroutine, add_calling, bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE, blocks_in
from pdlib.cpu.generated.tiles import multiply_add, zero_tile
from pdlib.cpu.generated.winograd.buffers import (
    DATA_STEP,
    F32_BYTES,
    PANEL,
    PANEL_STEP,
    Data,
    Panel,
    data_size,
    panel_width,
    thread_rooms,
)
from pdlib.cpu.generated.winograd.cost import PIECE_READS, Problem, Schedule
from pdlib.cpu.generated.winograd.data import LARGEST_ENERGY, transform_data
from pdlib.cpu.generated.winograd.patches import Grid, Image, Patch, fill_with_zeros, sum_of
from pdlib.cpu.generated.winograd.sums import prefetch_tile, row_tiles, store_tile
from pdlib.cpu.generated.winograd.transforms import evaluated, interpolated, on_both_axes
from pdlib.cpu.generated.winograd.weights import TAPS, Taps, strip_width
from pdlib.cpu.kernel import Places
from pdlib.cpu.runtime.program import Program
from pdlib.desc.op import Descs

BLOCKS_A_SUM = 64  # after so many blocks the sums move to the gradient, which keeps long sums accurate


def emit_gradient(problem: Problem, schedule: Schedule, mds: Descs, program: Program, at: Places) -> None:
    """Append the pass."""
    tile, block, width = schedule.tile, schedule.block, panel_width(problem.writes)
    sizes = max(PIECE_READS, PANEL), data_size(block, PIECE_READS), block * PANEL_STEP, PIECE_READS * PANEL_STEP
    room, places = thread_rooms(program, schedule.threads, sizes)
    nbytes, bias_size = mds["diff_weights"].nbytes, problem.writes + PANEL
    parts = program.scratch((schedule.tile_parts - 1) * nbytes)
    bias_parts = program.scratch(schedule.tile_parts * bias_size * F32_BYTES)
    bias = at.get("diff_bias", bias_parts)  # a sum that nobody asked for stays in scratch
    add_calling(
        program,
        compiled(_gradient, tile),
        schedule.threads,
        [Subroutine(compiled(_multiply, width), [(tile + 2) ** 2])],
        room,
        *places,
        *(block, schedule.tile_parts, width),
        *(problem.tiles(tile), *problem.size),
        *Image.arguments(at["src"], mds["src"], problem.padding),
        *Image.arguments(at["diff_dst"], mds["diff_dst"], (0, 0)),
        *Taps.arguments(at["diff_weights"], problem.reads, problem.writes, False),
        *(parts, nbytes // F32_BYTES, bias, bias_parts, bias_size),
    )


def _gradient(launch: Launch, size: int) -> None:
    multiply, room = Callee(launch), launch.integer() * launch.thread
    zeros, data_room, gradients_room, sums_room = (launch.pointer() + room for _ in range(4))
    block, tile_parts, width = launch.integers(3)
    grid = Grid(size, *launch.integers(3))
    src, diff_dst, result = Image.read(launch, zeros), Image.read(launch, zeros), Taps.read(launch)
    parts, part_size = launch.pointer(), launch.integer()
    bias, bias_parts, bias_size = launch.pointer(), launch.pointer(), launch.integer()

    lanes, span = target().lanes, size + 2
    data, gradients, sums = Data(data_room, block), Panel(gradients_room), Panel(sums_room)
    depths, panels = blocks_in(src.channels, PIECE_READS), blocks_in(diff_dst.channels, width)
    bias_sums = stack_array("f64", PANEL)
    fill_with_zeros(zeros, max(PIECE_READS, PANEL))
    with loop(*launch.share(tile_parts * panels * depths)) as job:
        part, written, read = job // (panels * depths), job // depths % panels * width, job % depths * PIECE_READS
        x, dy = src.some_channels(read, PIECE_READS), diff_dst.some_channels(written, width)
        whole = result._replace(start=result.start.choose(part.eq(0), parts + (part - 1) * part_size))
        piece = whole._replace(start=whole.at(read, written), writes=dy.channels)
        with loop(0, dy.channels, lanes) as channel:
            fill_with_zeros(piece.at(0, channel), x.channels * (TAPS * lanes))
            bias_sums.store(channel, constant(0, "f64", lanes))

        blocks = Variable(0)
        for first, count in grid.blocks(part, tile_parts, block):
            rows = Variable(0)  # an extreme tile gives its row to the next
            with loop(first, first + count) as number:
                tile = grid.tile(number)
                patch, outputs = Patch(x, tile, span), Patch(dy, tile, size)
                is_extreme = transform_data(patch, data, rows.value)
                is_extreme |= _transform_gradients(outputs, gradients.at(rows.value, 0), bias_sums)
                with when(is_extreme):
                    _add_directly(patch, outputs, piece)
                rows.value = rows.value + select(is_extreme, 0, 1)
            multiply(*data, *gradients, *sums, rows.value, x.channels, blocks.value)
            blocks.value = blocks.value + 1
            with when(blocks.value.eq(BLOCKS_A_SUM) | (first + count).eq((part + 1) * grid.tiles // tile_parts)):
                _add_sums(sums, x.channels, size, piece)
                blocks.value = 0

        with when(read.eq(0)), loop(0, dy.channels, lanes) as channel:
            bias_parts.store(part * bias_size + written + channel, bias_sums.load(channel).to("f32"))

    launch.barrier()
    with loop(1, tile_parts) as part, loop(*launch.share(part_size // lanes)) as index:
        total = result.start + index * lanes
        total.store(0, total.load() + parts.load((part - 1) * part_size + index * lanes))
    with when(launch.thread.eq(0)):
        for channel, mask in in_vectors(0, diff_dst.channels):
            bias_sum = Variable(vector(0.0))
            with loop(0, tile_parts) as part:
                bias_sum.value = bias_sum.value + bias_parts.load(part * bias_size + channel)
            bias.store(channel, bias_sum.value, mask)


def _transform_gradients(outputs: Patch, positions: Pointer, bias_sums: Pointer) -> Register:
    """Store a transformed tile of diff_dst and add it to the bias's gradient. Return whether it is NaN or huge."""
    size, energy = outputs.span, Variable(vector(0.0))
    with outputs.vectors(size) as (channel, load):
        values = [[load(y, x) for x in range(size)] for y in range(size)]
        total = sum_of(map(sum_of, values))
        bias_sums.store(channel, bias_sums.load(channel) + total.to("f64"))
        energy.value = energy.value + sum_of(value * value for row in values for value in row)
        for y, x, value in on_both_axes(evaluated(size, size), size, lambda y, x: values[y][x]):
            (positions + channel).store((y * (size + 2) + x) * PANEL, value)
    return any_lane(~(energy.value < LARGEST_ENERGY))


def _multiply(call: Launch, width: int) -> None:
    """For each position, the product of the transposed data and the gradients. Later blocks add to the first."""
    positions = bound_arguments(call).integer()
    data, gradients, sums = Data(call.pointer(), call.integer()), Panel(call.pointer()), Panel(call.pointer())
    tiles, reads, earlier_blocks = call.integers(3)
    lanes, strip = target().lanes, strip_width(width)

    def multiply_rows(position: Register, written: Register, read: Register, rows: int) -> None:
        left, right = data.at(0, read, position), gradients.at(0, written, position)
        corner = sums.at(read, written, position)
        prefetch_tile(corner, rows, strip)
        product = multiply_add(
            zero_tile(rows, strip // lanes),
            tiles,
            lambda row, k: (left + k * DATA_STEP)[row],
            lambda k: [(right + k * PANEL_STEP).load(offset) for offset in range(0, strip, lanes)],
        )
        store_tile(product, corner, lanes, earlier_blocks > 0)

    with loop(0, positions) as position, loop(0, width, strip) as written, loop(0, reads, LINE) as line:
        for row, rows in row_tiles(minimum(reads - line, LINE), strip // lanes):
            multiply_rows(position, written, line + row, rows)


def _add_sums(sums: Panel, reads: Register, size: int, piece: Taps) -> None:
    lanes, span = target().lanes, size + 2
    with loop(0, reads) as read, loop(0, piece.writes, lanes) as written:
        source, taps = sums.at(read, written), piece.at(read, written)
        for y, x, value in on_both_axes(interpolated(size, 3), span, lambda y, x: source.load((y * span + x) * PANEL)):
            taps.store((y * 3 + x) * lanes, taps.load((y * 3 + x) * lanes) + value)


def _add_directly(patch: Patch, outputs: Patch, piece: Taps) -> None:
    lanes, span, tile = target().lanes, patch.span, patch.tile
    pixels, gradients, reads = patch.room(), outputs.room(), patch.image.channels
    with loop(0, piece.writes, lanes) as written, loop(0, reads, lanes) as first:
        outputs.copy(written, gradients)
        patch.copy(first, pixels)
        is_channel = first_lanes(piece.writes - written)  # the layout's padding must stay zero
        with loop(0, minimum(reads - first, lanes)) as read:
            sums = [Variable(vector(0.0)) for _ in range(TAPS)]
            with loop(0, tile.rows) as y, loop(0, tile.columns) as x:
                gradient = gradients.load((y * outputs.span + x) * lanes)
                corner = pixels + ((y * span + x) * lanes + read)
                for tap, total in enumerate(sums):
                    total.value = total.value + gradient * corner[(tap // 3 * span + tap % 3) * lanes]
            taps = piece.at(first + read, written)
            for tap, total in enumerate(sums):
                taps.store(tap * lanes, taps.load(tap * lanes) + select(is_channel, total.value, 0.0))
