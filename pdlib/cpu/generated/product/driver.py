"""The loops around the tiles. They are compiled once, for every product."""

from typing import Generic, NamedTuple

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, minimum, select
from pdlib.cpu.codegen.subroutines import Callee
from pdlib.cpu.generated.product.blocking import Blocking, Number
from pdlib.cpu.generated.product.finish import BATCH_AXES
from pdlib.cpu.generated.product.multiply import Call
from pdlib.cpu.generated.product.panels import tile_height, widest_panel
from pdlib.cpu.generated.sizes import blocks_in

STREAMING_DISTANCE = 4096  # the bytes by which a lone tile prefetches ahead of its own reading


class Geometry(NamedTuple, Generic[Number]):
    """Steps are in bytes for right, and otherwise in words. A thread's scratch holds rows, a panel, and the sums."""

    depth: Number
    columns: Number
    width: Number
    panels: Number
    left_step: Number  # along depth
    right_step: Number
    panel_step: Number
    panel_pace: Number  # the bytes in a step of depth if each panel is one run of bytes, and otherwise 0
    copied_row: Number
    panel_offset: Number
    sums_offset: Number
    scratch_size: Number


class Block(NamedTuple):
    """Rows of one product of the batch. `corner` is their batch indices and their first row."""

    corner: list[Register]
    rows: Register
    left_offset: Register
    right: Pointer


class Piece(NamedTuple):
    """Where a chunk of depth of one panel meets a block. `upcoming` is the part of right that the next piece reads."""

    left: Pointer
    right: Pointer
    upcoming: Pointer
    k: Register
    depth: Register
    column: Register
    first_sums_row: Register  # where its sums wait, if the depth has several chunks


def multiply(launch: Launch) -> None:
    """The kernel."""
    driver = _Driver(launch)
    blocking, geometry = driver.blocking, driver.geometry
    with loop(launch.thread, blocking.row_parts * blocking.column_parts, launch.threads) as part:
        first_row, end_row = _share(driver.all_rows, part // blocking.column_parts, blocking.row_parts)
        first_panel, end_panel = _share(geometry.panels, part % blocking.column_parts, blocking.column_parts)
        with loop(first_panel, end_panel, blocking.group_panels) as group:
            row = Variable(first_row)
            with as_long_as(lambda: row.value < end_row):
                block = driver.block_at(row.value, end_row)
                row.value = row.value + block.rows
                driver.multiply_block(
                    block, group, minimum(group + blocking.group_panels, end_panel), row.value < end_row
                )


def _share(count: Register, part: Register, parts: Register) -> tuple[Register, Register]:
    return part * count // parts, (part + 1) * count // parts


def _offset(indices: list[Register], steps: list[Register]) -> Register:
    first, *others = (index * step for index, step in zip(indices, steps, strict=True))
    return sum(others, first)


class _Driver:
    def __init__(self, launch: Launch) -> None:
        self.tile, self.last_tile, self.copy_rows, self.copy_panel, self.finish = (Callee(launch) for _ in range(5))
        self.left, self.right, scratch = launch.pointer(), launch.pointer("u8"), launch.pointer()
        self.geometry = Geometry[Register](*launch.integers(len(Geometry._fields)))
        self.blocking = Blocking[Register](*launch.integers(len(Blocking._fields)))
        self.sizes, self.left_steps, self.right_steps = (launch.integers(BATCH_AXES + 1) for _ in range(3))
        self.all_rows = launch.integer()
        self.scratch = scratch + launch.thread * self.geometry.scratch_size

    def block_at(self, position: Register, end: Register) -> Block:
        """The next block, at a position among the rows of the whole batch. Blocks are of nearly equal size."""
        corner: list[Register] = []
        rest = position
        for size in self.sizes[:0:-1]:
            corner, rest = [rest % size, *corner], rest // size
        corner = [rest, *corner]
        ahead = minimum(self.sizes[-1] - corner[-1], end - position)
        even = blocks_in(ahead, blocks_in(ahead, self.blocking.block_rows))
        rows = minimum(blocks_in(even, tile_height()) * tile_height(), ahead)
        return Block(corner, rows, _offset(corner, self.left_steps), self.right + _offset(corner, self.right_steps))

    def multiply_block(self, block: Block, first_panel: Register, end_panel: Register, has_more_rows: Register) -> None:
        """Each chunk of the rows meets every panel while it is in L2."""
        geometry, chunk = self.geometry, self.blocking.chunk_depth

        def right_at(panel: Register, k: Register) -> Pointer:
            return block.right + (panel * geometry.panel_step + k * geometry.right_step)

        with loop(0, geometry.depth, chunk) as k:
            depth, is_last_chunk = minimum(chunk, geometry.depth - k), k + chunk >= geometry.depth
            with when(self.copy_rows.is_given):
                self.copy_rows(self.left, self.scratch, block.left_offset, block.rows, k, depth)
            left = self.scratch.choose(
                self.copy_rows.is_given, self.left + (block.left_offset + k * geometry.left_step)
            )
            restart = right_at(first_panel, select(is_last_chunk, 0, k + chunk))
            with loop(first_panel, end_panel) as panel:
                right = right_at(panel, k)
                after_the_panels = restart.choose(has_more_rows | ~is_last_chunk, right)
                upcoming = right_at(panel + 1, k).choose(panel + 1 < end_panel, after_the_panels)
                sums_row = (panel - first_panel) * self.blocking.block_rows
                self._multiply_piece(block, Piece(left, right, upcoming, k, depth, panel * geometry.width, sums_row))

    def _multiply_piece(self, block: Block, piece: Piece) -> None:
        """Tiles of nearly equal height run down the rows, and between them they prefetch the upcoming piece."""
        geometry, depth = self.geometry, piece.depth
        columns, copy = minimum(geometry.width, geometry.columns - piece.column), self.scratch + geometry.panel_offset
        with when(self.copy_panel.is_given):
            self.copy_panel(piece.right, copy, depth, columns)
        right = copy.to("u8").choose(self.copy_panel.is_given, piece.right)
        row_step = select(self.copy_rows.is_given, geometry.copied_row, self.left_steps[-1])
        tiles = blocks_in(block.rows, tile_height())
        lowest, taller_tiles, pace = block.rows // tiles, block.rows % tiles, blocks_in(geometry.panel_pace, tiles)
        ahead = piece.upcoming.choose(tiles > 1, right + STREAMING_DISTANCE)
        multiply_tile = self.last_tile.choose(columns < geometry.width, self.tile)
        row = Variable(0)
        with loop(0, tiles, self.blocking.finished_tiles) as first_tile:
            first_row = row.value
            sums_row = select(depth < geometry.depth, piece.first_sums_row + first_row, 0)
            sums = self.scratch + (geometry.sums_offset + sums_row * widest_panel())
            with loop(first_tile, minimum(first_tile + self.blocking.finished_tiles, tiles)) as tile:
                left, own_sums = piece.left + row.value * row_step, sums + (row.value - first_row) * widest_panel()
                height, own_ahead = lowest + (tile < taller_tiles).to("s64"), ahead + tile * pace * depth
                multiply_tile(*Call(left, right, own_sums, own_ahead, pace, height, depth, columns, piece.k))
                row.value = row.value + height
            with when((piece.k + depth).eq(geometry.depth)):
                *batch_indices, block_row = block.corner
                self.finish(sums, row.value - first_row, columns, *batch_indices, block_row + first_row, piece.column)
