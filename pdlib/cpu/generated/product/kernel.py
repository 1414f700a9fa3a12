"""The entry of the implementation list."""

import math

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.routines import Routine, add_calling
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.product.bias_gradient import sum_columns
from pdlib.cpu.generated.product.blocking import SCRATCH_GAP, Blocking, Reading, Sizes, blocking_for
from pdlib.cpu.generated.product.driver import Layout, multiply
from pdlib.cpu.generated.product.finish import expect_f32, with_adjacent
from pdlib.cpu.generated.product.multiply import dot_tile, panel_tile
from pdlib.cpu.generated.product.packing import copy_panel, transpose_panel
from pdlib.cpu.generated.product.panels import LINE, tile_height, widest_panel
from pdlib.cpu.generated.product.problem import Problem, problem_of
from pdlib.cpu.generated.product.windows import copy_windows
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

A_WEIGHT = 4  # what loading a weight costs, in multiply-adds
A_RESULT = 16  # and finishing a result

# For plain right operands.
LARGEST_PLAIN_PRODUCT = 2**28  # multiply-adds in one product of a batch; oneDNN's gemm packs better beyond it
LARGEST_STRIDED_RIGHT = 2**20  # f32; panels of a larger matrix with adjacent columns touch too many pages
MOST_DOT_ROWS = 18  # more rows repay the transposing of a panel
DEPTH_FOR_A_DOT_ROW = 16  # and so do shallower ones
LARGEST_UNCOPIED_RIGHT = 8 * 1024  # f32; so small a matrix stays in L1 whatever its stride


def product_kernel(request: Request) -> Kernel:
    """Open weights are packed in panels, whose layout depends only on their shape and the CPU."""
    expect_f32(request)
    mds = dict(request.mds)
    problem = problem_of(request, mds)
    sizes, axes = problem.merged_axes()
    (*batch, rows), depth, columns = sizes, problem.depth, problem.columns
    reading, products = _reading(problem, rows), math.prod(batch)
    threads = threads_for_work(products * columns * (depth * max(rows, A_WEIGHT) + rows * A_RESULT))
    left_steps, right_steps = (
        [0 if axis is None else steps[axis] for axis in axes] for steps in (problem.left.outer, problem.right.outer)
    )
    matrices = Sizes(products, rows, depth, columns, problem.right.width, left_steps[-1])
    blocking = blocking_for(matrices, reading, bool(problem.windows), threads)
    parts = blocking.row_parts * blocking.column_parts
    threads = threads if parts > 1 else 1  # all or one, because OpenMP ends the threads that a smaller team leaves out
    layout = _layout(problem, reading, blocking)
    if "diff_bias" in mds:
        mds["diff_bias"] = with_adjacent(mds["diff_bias"], 0)

    def emit(program: Program, at: Places) -> None:
        routines = (
            *_tiles(problem, reading, layout.copied_row or left_steps[-1]),
            Routine(compiled(copy_windows), (layout.copied_row, *problem.windows)) if problem.windows else None,
            _panel_copier(problem, reading),
            problem.finish.routine(at, axes, widest_panel()),
        )
        places = at[problem.left.name], at[problem.right.name], program.scratch(4 * parts * layout.scratch_size)
        numbers = *layout, *blocking, *sizes, *left_steps, *right_steps, products * rows
        add_calling(program, compiled(multiply), threads, routines, *places, *numbers)
        if "diff_bias" in mds:
            _add_bias_gradient(program, at, mds["diff_dst"], threads)

    return Kernel(f"pdlib:product_{reading}", mds, emit)


def _reading(problem: Problem, rows: int) -> Reading:
    right, depth, columns = problem.right, problem.depth, problem.columns
    if right.packed_panel:
        return "packed"
    has_dots = right.depth_step == problem.left.inner == 1
    if has_dots and (columns == 1 or rows <= min(MOST_DOT_ROWS, depth // DEPTH_FOR_A_DOT_ROW)):
        return "dots"
    is_strided = right.column_step == 1 and depth * columns > LARGEST_STRIDED_RIGHT and columns > right.width
    if is_strided or rows * depth * columns > LARGEST_PLAIN_PRODUCT:
        raise UnimplementedError("oneDNN is faster for large plain operands")
    if right.column_step > 1:
        return "transposed"
    is_worth_a_copy = rows > 2 * tile_height() and depth * right.depth_step > LARGEST_UNCOPIED_RIGHT
    return "copied" if is_worth_a_copy or columns % target().lanes else "in_place"


def _layout(problem: Problem, reading: Reading, blocking: Blocking[int]) -> Layout[int]:
    right, chunk = problem.right, blocking.chunk_depth
    copied_row = (chunk + LINE) | LINE if problem.windows else 0  # an odd number of lines spreads over the cache
    panel_offset = blocking.block_rows * copied_row
    sums_offset = panel_offset + (chunk * widest_panel() if reading in ("copied", "transposed") else 0)
    waiting_rows = blocking.group_panels * blocking.block_rows
    rows_of_sums = waiting_rows if chunk < problem.depth else blocking.finished_tiles * tile_height()
    return Layout(
        depth=problem.depth,
        columns=problem.columns,
        width=right.width,
        panels=-(-problem.columns // right.width),
        left_step=problem.left.inner,
        right_step=right.depth_step,
        panel_step=right.packed_panel or right.width * right.column_step,
        panel_pace=4 * right.width if right.packed_panel else 0,
        copied_row=copied_row,
        panel_offset=panel_offset,
        sums_offset=sums_offset,
        scratch_size=sums_offset + rows_of_sums * widest_panel() + SCRATCH_GAP,
    )


def _tiles(problem: Problem, reading: Reading, left_row: int) -> tuple[Routine, Routine]:
    """The routines for a whole panel and for the last one."""
    right, lanes = problem.right, target().lanes
    if reading == "dots":
        dots = Routine(compiled(dot_tile), (left_row, right.column_step))
        return dots, dots
    bound = left_row, problem.left.inner, right.depth_step if reading in ("packed", "in_place") else widest_panel()
    widths = min(right.width, problem.columns), problem.columns % right.width or right.width
    whole, last = (compiled(panel_tile, -(-width // lanes), problem.left.inner <= 1) for width in widths)
    return Routine(whole, bound), Routine(last, bound)


def _panel_copier(problem: Problem, reading: Reading) -> Routine | None:
    if reading == "copied":
        return Routine(compiled(copy_panel), (problem.right.depth_step,))
    return Routine(compiled(transpose_panel), (problem.right.column_step,)) if reading == "transposed" else None


def _add_bias_gradient(program: Program, at: Places, diff_dst: MemoryDesc, threads: int) -> None:
    (rows, columns), row_step = diff_dst.shape, diff_dst.element_strides[0]
    program.add_generated(compiled(sum_columns), threads, at["diff_dst"], at["diff_bias"], rows, row_step, columns)
