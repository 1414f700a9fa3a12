"""The entry of the implementation list."""

import math

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.subroutines import Subroutine, add_calling
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.product import rounding
from pdlib.cpu.generated.product.bias_gradient import sum_columns
from pdlib.cpu.generated.product.blocking import MOST_BLOCK_ROWS, SCRATCH_GAP, Blocking, Matrices, Reading, blocking_for
from pdlib.cpu.generated.product.driver import Geometry, multiply
from pdlib.cpu.generated.product.finish import expect_f32, with_adjacent
from pdlib.cpu.generated.product.multiply import dot_tile, panel_tile
from pdlib.cpu.generated.product.packing import copy_panel, transpose_panel
from pdlib.cpu.generated.product.panels import IN_A_WORD, tile_height, widest_panel
from pdlib.cpu.generated.product.problem import Problem, Right, problem_of
from pdlib.cpu.generated.product.windows import copy_windows
from pdlib.cpu.generated.product.words import word_arithmetic
from pdlib.cpu.generated.sizes import LINE
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.dtypes import ITEMSIZES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

A_WEIGHT = 4  # what loading a weight costs, in multiply-adds
A_RESULT = 16  # and finishing a result

# For plain right operands. The first two are for those whose columns are adjacent.
LARGEST_PLAIN_PRODUCT = 2**28  # multiply-adds in one product of a batch; oneDNN's gemm packs better beyond it
LARGEST_STRIDED_RIGHT = 2**20  # f32; panels of a larger matrix with adjacent columns touch too many pages
MOST_DOT_ROWS = 18  # more rows repay the transposing of a panel
DEPTH_FOR_A_DOT_ROW = 16  # and so do shallower ones
LARGEST_UNCOPIED_RIGHT = 8 * 1024  # f32; so small a matrix stays in L1 whatever its stride

MOST_WIDENING_ROWS = 48  # more rows repay a widened copy of a narrow panel

# For f32 operands that may be rounded to bf16.
SHORTEST_ROUNDED_SIDE = 32
ADJACENT_ROWS_STEP = -(-MOST_BLOCK_ROWS // LINE) * LINE | LINE  # along depth, in a copy whose rows lie side by side


def product_kernel(request: Request) -> Kernel:
    """Open weights are packed in panels, whose layout depends only on their shape and the CPU."""
    op, mds = request.op, dict(request.mds)
    may_round = request.attr.fpmath_mode == "bf16" and target().has_bf16 and request.kind != "convolution"
    arithmetic = op.arithmetic if isinstance(op, NarrowProduct) else "f32"
    if request.kind == "convolution" and request.data_type != "f32":
        arithmetic = word_arithmetic(request)
    elif not isinstance(op, NarrowProduct):
        expect_f32(request, may_round)
    elif not {"bf16": target().has_bf16, "int8": target().has_vnni}.get(op.arithmetic, True):
        raise UnimplementedError(f"this CPU has no {op.arithmetic} arithmetic")
    elif not mds["dst"].size:
        return Kernel("pdlib:empty", {name: md.plain() if md.is_any else md for name, md in mds.items()}, _nothing)
    problem = problem_of(request, mds)
    sizes, axes = problem.merged_axes()
    (*batch, rows), columns, right = sizes, problem.columns, problem.right
    left_steps, right_steps = (
        [0 if axis is None else steps[axis] * unit for axis in axes]
        for steps, unit in ((problem.left.outer, 1), (right.outer, ITEMSIZES[right.data_type]))
    )
    if may_round and arithmetic == "f32" and _repays_rounding(problem, rows, left_steps[-1]):
        arithmetic = "bf16"
    elif arithmetic == "bf16" and problem.left.data_type != mds["src"].data_type:
        arithmetic = "bf16_words"
    reading, products, in_a_word = _reading(problem, rows, arithmetic), math.prod(batch), IN_A_WORD[arithmetic]
    words = -(-problem.depth // in_a_word)
    threads = threads_for_work(products * columns * (words * max(rows, A_WEIGHT) + rows * A_RESULT))
    matrices = Matrices(products, rows, words, columns, right.width, left_steps[-1] * (in_a_word == 1))
    blocking = blocking_for(matrices, reading, bool(problem.windows), threads, arithmetic == "int8")
    parts = blocking.row_parts * blocking.column_parts
    threads = threads if parts > 1 else 1  # all or one, because OpenMP ends the threads that a smaller team leaves out
    geometry = _geometry(problem, reading, arithmetic, blocking)
    if in_a_word > 1:
        blocking = blocking._replace(chunk_depth=blocking.chunk_depth * in_a_word)
    if "diff_bias" in mds:
        mds["diff_bias"] = with_adjacent(mds["diff_bias"], 0)

    def emit(program: Program, at: Places) -> None:
        subroutines = (
            *_tiles(problem, reading, arithmetic, geometry, left_steps[-1]),
            _row_copier(problem, arithmetic, geometry, left_steps[-1], at),
            _panel_copier(right, reading, arithmetic),
            problem.finish.subroutine(at, axes, widest_panel()),
        )
        places = at[problem.left.name], at[right.name], program.scratch(4 * parts * geometry.scratch_size)
        numbers = *geometry, *blocking, *sizes, *left_steps, *right_steps, products * rows
        add_calling(program, compiled(multiply), threads, subroutines, *places, *numbers)
        if "diff_bias" in mds:
            _add_bias_gradient(program, at, mds["diff_dst"], threads)

    return Kernel(f"pdlib:product_{reading}{f'_{arithmetic}' * (arithmetic != 'f32')}", mds, emit)


def _nothing(program: Program, at: Places) -> None:
    """An empty result takes no call."""


def _repays_rounding(problem: Problem, rows: int, row_step: int) -> bool:
    """Whether bf16 gains more than it costs to round two f32 operands at each call."""
    has_vectors = 1 in (problem.left.inner, row_step) and not problem.right.packed_panel
    return has_vectors and min(rows, problem.depth, problem.columns) >= SHORTEST_ROUNDED_SIDE


def _reading(problem: Problem, rows: int, arithmetic: str) -> Reading:
    right, depth, columns = problem.right, problem.depth, problem.columns
    if right.packed_panel:
        is_widened_once = arithmetic == "f32" and right.data_type != "f32" and rows > MOST_WIDENING_ROWS
        return "copied" if is_widened_once else "packed"
    if arithmetic == "bf16":
        return "transposed" if right.column_step > 1 else "copied"
    has_dots = right.depth_step == problem.left.inner == 1
    if has_dots and (columns == 1 or rows <= min(MOST_DOT_ROWS, depth // DEPTH_FOR_A_DOT_ROW)):
        return "dots"
    if right.data_type != "f32" or right.column_step > 1:
        return "transposed"
    is_strided = depth * columns > LARGEST_STRIDED_RIGHT and columns > right.width
    if is_strided or rows * depth * columns > LARGEST_PLAIN_PRODUCT:
        raise UnimplementedError("oneDNN is faster for large plain operands")
    is_worth_a_copy = rows > 2 * tile_height() and depth * right.depth_step > LARGEST_UNCOPIED_RIGHT
    return "copied" if is_worth_a_copy or columns % target().lanes else "in_place"


def _geometry(problem: Problem, reading: Reading, arithmetic: str, blocking: Blocking[int]) -> Geometry[int]:
    """For a `blocking` whose depth counts words."""
    right, chunk, itemsize = problem.right, blocking.chunk_depth, ITEMSIZES[problem.right.data_type]
    is_copied = bool(problem.windows) or IN_A_WORD[arithmetic] > 1
    copied_row = (chunk + LINE) | LINE if is_copied else 0  # an odd number of lines spreads over the cache
    panel_offset = blocking.block_rows * copied_row
    if _has_adjacent_rows(problem, arithmetic):
        copied_row, panel_offset = 1, chunk * ADJACENT_ROWS_STEP
    sums_offset = panel_offset + (chunk * widest_panel() if reading in ("copied", "transposed") else 0)
    has_chunks = chunk * IN_A_WORD[arithmetic] < problem.depth
    rows_of_sums = (
        blocking.group_panels * blocking.block_rows if has_chunks else blocking.finished_tiles * tile_height()
    )
    # Whole columns that lie end to end make one run of bytes for each panel, as packing does.
    is_run = right.packed_panel or (reading == "transposed" and not has_chunks and right.column_step == problem.depth)
    return Geometry(
        depth=problem.depth,
        columns=problem.columns,
        width=right.width,
        panels=-(-problem.columns // right.width),
        left_step=problem.left.inner,
        right_step=itemsize * right.depth_step,
        panel_step=itemsize * (right.packed_panel or right.width * right.column_step),
        panel_pace=itemsize * right.width if is_run else 0,
        copied_row=copied_row,
        panel_offset=panel_offset,
        sums_offset=sums_offset,
        scratch_size=sums_offset + rows_of_sums * widest_panel() + SCRATCH_GAP,
    )


def _has_adjacent_rows(problem: Problem, arithmetic: str) -> bool:
    return arithmetic == "bf16" and problem.left.inner > 1


def _tiles(
    problem: Problem, reading: Reading, arithmetic: str, geometry: Geometry[int], row_step: int
) -> tuple[Subroutine, Subroutine]:
    """The subroutines for a whole panel and for the last one."""
    right, lanes, left_row = problem.right, target().lanes, geometry.copied_row or row_step
    if reading == "dots":
        dots = Subroutine(compiled(dot_tile, right.data_type), (left_row, right.column_step))
        return dots, dots
    left_step = ADJACENT_ROWS_STEP if _has_adjacent_rows(problem, arithmetic) else problem.left.inner
    is_in_place = reading in ("packed", "in_place")
    bound = left_row, left_step, right.depth_step if is_in_place else widest_panel()
    settings = left_step <= 1, arithmetic, right.data_type if is_in_place and arithmetic == "f32" else "f32"
    widths = min(right.width, problem.columns), problem.columns % right.width or right.width
    whole, last = (compiled(panel_tile, -(-width // lanes), *settings) for width in widths)
    return Subroutine(whole, bound), Subroutine(last, bound)


def _row_copier(
    problem: Problem, arithmetic: str, geometry: Geometry[int], row_step: int, at: Places
) -> Subroutine | None:
    if IN_A_WORD[arithmetic] == 1:
        return Subroutine(compiled(copy_windows), (geometry.copied_row, *problem.windows)) if problem.windows else None
    if arithmetic == "int8":
        return Subroutine(compiled(rounding.rows_to_int8), (row_step, geometry.copied_row, at["smoothing"]))
    if _has_adjacent_rows(problem, arithmetic):
        return Subroutine(compiled(rounding.adjacent_rows_to_bf16), (problem.left.inner, ADJACENT_ROWS_STEP))
    return Subroutine(compiled(rounding.rows_to_bf16, problem.left.data_type), (row_step, geometry.copied_row))


def _panel_copier(right: Right, reading: Reading, arithmetic: str) -> Subroutine | None:
    if reading == "copied":
        code = compiled(copy_panel, right.data_type) if arithmetic == "f32" else compiled(rounding.panel_to_bf16)
        return Subroutine(code, (right.depth_step,))
    if reading != "transposed":
        return None
    if arithmetic == "f32":
        return Subroutine(compiled(transpose_panel, right.data_type), (right.column_step,))
    return Subroutine(compiled(rounding.transpose_panel_to_bf16), (right.column_step,))


def _add_bias_gradient(program: Program, at: Places, diff_dst: MemoryDesc, threads: int) -> None:
    (rows, columns), row_step = diff_dst.shape, diff_dst.element_strides[0]
    program.add_generated(compiled(sum_columns), threads, at["diff_dst"], at["diff_bias"], rows, row_step, columns)
