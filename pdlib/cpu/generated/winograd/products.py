"""Three subroutines that multiply a block of transformed tiles by one panel of the weights, position by position.

They take the same arguments, and differ in where the weights are transformed: beforehand, in chunks, or in registers.
"""

from collections.abc import Callable
from typing import NamedTuple

from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, stack_array
from pdlib.cpu.codegen.registers import Register, as_register, minimum, select, vector
from pdlib.cpu.codegen.subroutines import bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.generated.tiles import multiply_add
from pdlib.cpu.generated.winograd.buffers import DATA_STEP, PANEL, Data, Panel
from pdlib.cpu.generated.winograd.sums import assign, prefetch_tile, row_tiles, store_tile, values_of, zero_sums
from pdlib.cpu.generated.winograd.transforms import POINTS, evaluated
from pdlib.cpu.generated.winograd.weights import TAPS, Matrices, Taps, strip_width, transform_weights

CHUNK = 32  # read channels whose weights are transformed at once; whole lines
REGISTER_CHUNK = 32  # read channels whose taps stay in the first cache; whole lines
PREFETCH_LEVEL = 2
_SPARE_REGISTERS = 8


class Operands(NamedTuple):
    """`form` holds all the transformed weights, or is room for a chunk. `written` is the panel's first channel."""

    data: Data
    tiles: Register
    taps: Taps
    form: Pointer
    written: Register
    sums: Panel

    def arguments(self) -> tuple[Pointer | Register, ...]:
        """What `_read` takes."""
        return *self.data, self.tiles, *self.taps, self.form, self.written, *self.sums


def _read(call: Launch) -> Operands:
    bound_arguments(call)
    data, tiles, taps = Data(call.pointer(), call.integer()), call.integer(), Taps.read(call)
    return Operands(data, tiles, taps, call.pointer(), call.integer(), Panel(call.pointer()))


def transformed_beforehand(call: Launch, tile: int, width: int) -> None:
    """With weights that are ready. Each position fetches the weights of the next."""
    given = _read(call)
    matrices = Matrices.of_panel(given.form, given.written, given.taps.reads, width, tile)
    _multiply(given, matrices, as_register(0), tile, lambda position: matrices.at(position + 1, 0, 0))


def transformed_in_chunks(call: Launch, tile: int, width: int) -> None:
    """With weights that are transformed into the cache, a chunk at a time. Each chunk fetches the taps of the next."""
    given, lanes = _read(call), target().lanes
    taps, vectors, matrices = given.taps, width // lanes, Matrices(given.form, as_register(CHUNK), width)
    share = CHUNK * TAPS * lanes // ((tile + 2) ** 2 // vectors)
    with loop(0, taps.reads, CHUNK) as read:
        transform_weights(taps, read, given.written, matrices, tile, (0, minimum(taps.reads - read, CHUNK)))
        is_last = read + CHUNK >= taps.reads
        next_read, next_written = select(is_last, 0, read + CHUNK), given.written + select(is_last, width, 0)

        def ahead(position: Register) -> Pointer:
            """The chunk is one run of memory for each vector or, in the backward pass, for each read channel."""
            of_vector = taps.at(next_read, next_written + position % vectors * lanes) + position // vectors * share
            return of_vector.choose(taps.step > 0, taps.at(next_read + position, next_written))

        _multiply(given, matrices, read, tile, ahead)


def _multiply(
    given: Operands, matrices: Matrices, first: Register, tile: int, ahead: Callable[[Register], Pointer]
) -> None:
    """Add the part of the sums whose read channels begin at `first`."""
    lanes, strip, upcoming = target().lanes, strip_width(matrices.width), Variable(0)
    reads = minimum(given.taps.reads - first, matrices.reads)

    def multiply_rows(position: Register, written: Register, row: Register, rows: int, wanted: Pointer) -> None:
        sums, corner = zero_sums(rows, strip // lanes), given.sums.at(row, written, position)
        prefetch_tile(corner, rows, strip)
        with loop(0, reads, LINE) as read:
            data, weights = given.data.at(row, first + read, position), matrices.at(position, read, written)
            lines = wanted + upcoming.value
            for index in range(rows):
                data.prefetch(index * DATA_STEP + LINE)  # the next position

            def columns(k: Register) -> list[Register]:
                lines.prefetch(k * LINE, PREFETCH_LEVEL)
                return [weights.load(k * strip + offset) for offset in range(0, strip, lanes)]

            depth = minimum(reads - read, LINE)
            assign(sums, multiply_add(values_of(sums), depth, lambda row, k: (data + k)[row * DATA_STEP], columns))
            upcoming.value = upcoming.value + LINE * LINE
        store_tile(values_of(sums), corner, lanes, first > 0)

    with loop(0, (tile + 2) ** 2) as position:
        wanted, upcoming.value = ahead(position), 0
        with loop(0, matrices.width, strip) as written:
            for row, rows in row_tiles(given.tiles, strip // lanes):
                multiply_rows(position, written, row, rows, wanted)


def register_rows(tile: int) -> int:
    """The tiles that `transformed_in_registers` multiplies at once. Its buffers need room for a multiple of that."""
    return (target().registers - _SPARE_REGISTERS) // (tile + 2)


def transformed_in_registers(call: Launch, tile: int, width: int) -> None:
    """For very few tiles, where storing a transformed weight would cost more than all its uses."""
    given, lanes = _read(call), target().lanes
    taps, span = given.taps, tile + 2
    points = stack_array("f32", span)
    for index, point in enumerate(POINTS[tile]):
        points[index] = point
    with (
        loop(0, minimum(taps.writes - given.written, width), lanes) as written,
        loop(0, taps.reads, REGISTER_CHUNK) as first,
        loop(0, given.tiles, register_rows(tile)) as row,
    ):
        with loop(0, span, span - 1) as y:  # at zero and at infinity, a polynomial is its first and its last term
            tap = select(y > 0, taps.step * 6, 0)
            _row_of_positions(given, tile, written, first, row, y, lambda column: column.load(tap))
        with loop(1, span - 1) as y:
            at_point = vector(points[y])

            def polynomial(column: Pointer) -> Register:
                low, middle, high = (column.load(taps.step * tap) for tap in (0, 3, 6))
                return low + at_point * (middle + at_point * high)

            _row_of_positions(given, tile, written, first, row, y, polynomial)


def _row_of_positions(
    given: Operands,
    tile: int,
    written: Register,
    first: Register,
    row: Register,
    y: Register,
    down: Callable[[Pointer], Register],
) -> None:
    """Add a chunk to the sums in the row `y` of positions. `down` transforms a column of taps for that row."""
    taps, span, lanes = given.taps, tile + 2, target().lanes
    sums, stop = zero_sums(register_rows(tile), span), minimum(first + REGISTER_CHUNK, taps.reads)
    share = TAPS * lanes // span  # each row of positions fetches its share of the next chunk
    with loop(first, stop, LINE) as read:
        data, weights = given.data.at(row, read, y * span), taps.at(read, given.written + written)
        upcoming = (
            taps.at(first + REGISTER_CHUNK, given.written + written) + (y * REGISTER_CHUNK + read - first) * share
        )
        with loop(0, minimum(stop - read, LINE)) as k:
            for offset in range(0, share, LINE):
                upcoming.prefetch(k * share + offset, PREFETCH_LEVEL)
            columns = [down(weights + k * taps.read_step + taps.step * x) for x in range(3)]
            for x, weight in enumerate(evaluated(tile, 3)(columns)):
                for index, totals in enumerate(sums):
                    totals[x].value = totals[x].value + weight * (data + k)[index * DATA_STEP + x * LINE]
    store_tile(values_of(sums), given.sums.at(row, written, y * span), PANEL, first > 0)
