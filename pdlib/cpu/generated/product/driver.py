"""The loops around the tiles. They are compiled once, for every product."""

from typing import Generic, NamedTuple

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.routines import Callee
from pdlib.cpu.codegen.values import Operand, Value, minimum, select
from pdlib.cpu.generated.product.blocking import Blocking, Number
from pdlib.cpu.generated.product.finish import BATCH_AXES
from pdlib.cpu.generated.product.multiply import Call
from pdlib.cpu.generated.product.panels import tile_height, widest_panel

STREAMING_DISTANCE = 4096  # the bytes by which a lone tile prefetches ahead of its own reading


class Layout(NamedTuple, Generic[Number]):
    """Sizes and steps, in f32. The last four divide each thread's scratch: left's copy, right's copy, the sums."""

    depth: Number
    columns: Number
    width: Number
    panels: Number
    left_step: Number  # along depth
    right_step: Number
    panel_step: Number
    panel_pace: Number  # the bytes in a step of depth if the panels are packed, and otherwise 0
    copied_row: Number
    panel_offset: Number
    sums_offset: Number
    scratch_size: Number


class Block(NamedTuple):
    """Rows of one product of the batch. `corner` is their batch indices and their first row."""

    corner: list[Value]
    rows: Value
    left_offset: Value
    right: Pointer


def multiply(launch: Launch) -> None:
    """The kernel."""
    driver = _Driver(launch)
    blocking, layout = driver.blocking, driver.layout
    with loop(launch.thread, blocking.row_parts * blocking.column_parts, launch.threads) as part:
        first_row, end_row = _share(driver.all_rows, part // blocking.column_parts, blocking.row_parts)
        first_panel, end_panel = _share(layout.panels, part % blocking.column_parts, blocking.column_parts)
        with loop(first_panel, end_panel, blocking.group_panels) as group:
            row = Variable(first_row)
            with as_long_as(lambda: row.value < end_row):
                block = driver.block_at(row.value, end_row)
                row.value = row.value + block.rows
                driver.multiply_block(
                    block, group, minimum(group + blocking.group_panels, end_panel), row.value < end_row
                )


def _share(count: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    return part * count // parts, (part + 1) * count // parts


def _divided_up(count: Value, size: Operand) -> Value:
    return (count + size - 1) // size


def _offset(indices: list[Value], steps: list[Value]) -> Value:
    first, *others = (index * step for index, step in zip(indices, steps, strict=True))
    return sum(others, first)


class _Driver:
    def __init__(self, launch: Launch) -> None:
        self.tile, self.last_tile, self.copy_rows, self.copy_panel, self.finish = (Callee(launch) for _ in range(5))
        self.left, self.right, scratch = launch.pointer(), launch.pointer(), launch.pointer()
        self.layout = Layout[Value](*launch.integers(len(Layout._fields)))
        self.blocking = Blocking[Value](*launch.integers(len(Blocking._fields)))
        self.sizes, self.left_steps, self.right_steps = (launch.integers(BATCH_AXES + 1) for _ in range(3))
        self.all_rows = launch.integer()
        self.scratch = scratch + launch.thread * self.layout.scratch_size

    def block_at(self, position: Value, end: Value) -> Block:
        """The next block, at a position among the rows of the whole batch. Blocks are of nearly equal size."""
        corner: list[Value] = []
        rest = position
        for size in self.sizes[:0:-1]:
            corner, rest = [rest % size, *corner], rest // size
        corner = [rest, *corner]
        ahead = minimum(self.sizes[-1] - corner[-1], end - position)
        even = _divided_up(ahead, _divided_up(ahead, self.blocking.block_rows))
        rows = minimum(_divided_up(even, tile_height()) * tile_height(), ahead)
        return Block(corner, rows, _offset(corner, self.left_steps), self.right + _offset(corner, self.right_steps))

    def multiply_block(self, block: Block, first_panel: Value, end_panel: Value, has_more_rows: Value) -> None:
        """Each chunk of the rows meets every panel while it is in L2."""
        layout, chunk = self.layout, self.blocking.chunk_depth

        def piece(panel: Value, k: Operand) -> Pointer:
            return block.right + (panel * layout.panel_step + k * layout.right_step)

        with loop(0, layout.depth, chunk) as k:
            depth, is_last_chunk = minimum(chunk, layout.depth - k), k + chunk >= layout.depth
            with when(self.copy_rows.is_given):
                self.copy_rows(self.left, self.scratch, block.left_offset, block.rows, k, depth)
            left = self.scratch.choose(self.copy_rows.is_given, self.left + (block.left_offset + k * layout.left_step))
            with loop(first_panel, end_panel) as panel:
                right, restart = piece(panel, k), piece(first_panel, select(is_last_chunk, 0, k + chunk))
                upcoming = piece(panel + 1, k).choose(
                    panel + 1 < end_panel, restart.choose(has_more_rows | ~is_last_chunk, right)
                )
                self._multiply_piece(block, left, right, upcoming, panel, panel - first_panel, k, depth)

    def _multiply_piece(
        self,
        block: Block,
        left: Pointer,
        right: Pointer,
        upcoming: Pointer,
        panel: Value,
        place_in_group: Value,
        k: Value,
        depth: Value,
    ) -> None:
        """Tiles of nearly equal height run down the rows. Between them they prefetch the `upcoming` piece of right."""
        layout, column = self.layout, panel * self.layout.width
        columns, copy = minimum(layout.width, layout.columns - column), self.scratch + layout.panel_offset
        with when(self.copy_panel.is_given):
            self.copy_panel(right, copy, depth, columns)
        right = copy.choose(self.copy_panel.is_given, right)
        row_step = select(self.copy_rows.is_given, layout.copied_row, self.left_steps[-1])
        tiles = _divided_up(block.rows, tile_height())
        lowest, taller_tiles, pace = block.rows // tiles, block.rows % tiles, _divided_up(layout.panel_pace, tiles)
        ahead = upcoming.to("u8").choose(tiles > 1, right.to("u8") + STREAMING_DISTANCE)
        tile_routine = self.last_tile.choose(columns < layout.width, self.tile)
        with loop(0, tiles) as tile:
            row, height = tile * lowest + minimum(tile, taller_tiles), lowest + (tile < taller_tiles).to("s64")
            waiting_row = select(depth < layout.depth, place_in_group * self.blocking.block_rows + row, 0)
            sums = self.scratch + (layout.sums_offset + waiting_row * widest_panel())
            tile_routine(
                *Call(left + row * row_step, right, sums, ahead + tile * pace * depth, pace, height, depth, columns, k)
            )
            with when((k + depth).eq(layout.depth)):
                self.finish(sums, height, columns, *block.corner[:-1], block.corner[-1] + row, column)
