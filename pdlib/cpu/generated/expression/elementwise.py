"""The schedules without reductions. Threads share all the vectors evenly, whatever the shape."""

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, first_lanes, stack_array
from pdlib.cpu.codegen.registers import Register, as_register, minimum, shuffle, transposed, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.expression.scope import Scope
from pdlib.cpu.generated.expression.variant import Variant
from pdlib.cpu.generated.expression.walk import Arguments, Span, moved, vectors_in

BAND_WIDTH = 64  # elements of each row that are transposed before they are used
BANDS_AHEAD = 4


def along_rows(launch: Launch, variant: Variant) -> None:
    """One row after the other."""
    arguments = Arguments(launch, variant)
    nest, width = arguments.nest(), arguments.width
    with (
        nest.blocks(arguments.origin, launch.share(nest.rows * vectors_in(width)), width) as block,
        loop(0, block.height) as row,
    ):
        _compute_row(Scope(arguments, moved(block.place, nest.strides, row)), block.span)


def interleaved(launch: Launch, variant: Variant, count: int) -> None:
    """For one output whose innermost axis has only `count` elements, as an image's colours. Vectors run across it."""
    arguments, (result,) = Arguments(launch, variant), variant.formula.results
    nest, innermost, width, lanes = arguments.nest(), arguments.nest(), arguments.width, target().lanes
    picks = [position % count * lanes + position // count for position in range(count * lanes)]
    with (
        nest.blocks(arguments.origin, launch.share(nest.rows * vectors_in(width)), width) as block,
        loop(0, block.height) as row,
    ):
        place = moved(block.place, nest.strides, row)
        dst, parts = place[-1], [moved(place, innermost.strides, as_register(part)) for part in range(count)]
        for at, mask in block.span.vectors():
            values = [vector(Scope(arguments, part).vector(at, mask).values([result])[0]) for part in parts]
            low, high = (shuffle(values[i % count], values[(i + 1) % count], range(2 * lanes)) for i in (0, 2))
            for start in range(0, len(picks), lanes):
                own_mask = None if mask is None else first_lanes((block.span.stop - at) * count - start)
                dst.store(at * count + start, shuffle(low, high, picks[start : start + lanes]).to(dst.kind), own_mask)


def in_bands(launch: Launch, variant: Variant, turned: tuple[int, ...], tile: tuple[int, int]) -> None:
    """For `turned` sources, which are contiguous across the rows: a band of rows is transposed onto the stack first.

    The first argument is the number of rows along the nest's first axis, where the table has whole bands.
    `tile` bounds the rows of a band and the elements of a row in one vector, to spare shuffles.
    """
    rows, arguments, lanes = launch.integer(), Arguments(launch, variant), target().lanes
    nest, width, sources = arguments.nest(), arguments.width, variant.formula.sources
    row_strides = [stride // lanes for stride in nest.strides]
    rooms = {operand: stack_array(arguments.origin[operand].kind, lanes * BAND_WIDTH) for operand in turned}
    with (
        nest.blocks(arguments.origin, launch.share(nest.rows * vectors_in(width)), width) as block,
        loop(0, block.height) as band,
        loop(block.span.start, block.span.stop, BAND_WIDTH) as start,
    ):
        corner = moved(moved(block.place, nest.strides, band), arguments.strides, start)
        height = minimum(rows - (block.first + band) * lanes, lanes)
        span = Span(0, minimum(block.span.stop - start, BAND_WIDTH))
        for operand, room in rooms.items():
            src, stride = corner[operand], arguments.strides[operand]
            if tile[0] == lanes:
                with when(height.eq(lanes)):
                    _turn(src, stride, room, span.stop, None, tile)
            with when(height < lanes):
                _turn(src, stride, room, span.stop, first_lanes(height), tile)
        with loop(0, height) as row:
            held = {sources[operand]: room + row * BAND_WIDTH for operand, room in rooms.items()}
            _compute_row(Scope(arguments, moved(corner, row_strides, row), rooms=held), span)


def _turn(
    src: Pointer, stride: Register, room: Pointer, width: Register, mask: Register | None, tile: tuple[int, int]
) -> None:
    last, lanes = (width - 1) * stride, target().lanes
    with loop(0, width, lanes) as at:
        offset, columns = at * stride, []
        for _ in range(tile[1]):
            columns.append(src.load(offset, mask))
            src.prefetch(offset + BANDS_AHEAD * lanes, level=2)  # these are too many streams for the processor
            offset = minimum(offset + stride, last)
        for row, values in enumerate(transposed(columns * (lanes // tile[1]))[: tile[0]]):
            (room + at).store(row * BAND_WIDTH, values)


def _compute_row(row: Scope, span: Span) -> None:
    variant = row.arguments.variant
    row.hoist(variant.formula.results, variant.stepping)
    for at, mask in span.vectors():
        row.vector(at, mask).store(range(len(variant.formula.results)))
