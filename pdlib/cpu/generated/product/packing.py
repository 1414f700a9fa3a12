"""Subroutines that copy part of a plain matrix into a panel, whose rows lie `widest_panel()` apart."""

from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.registers import minimum, transposed
from pdlib.cpu.codegen.subroutines import bound_arguments
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.casts import converted, stored_kind
from pdlib.cpu.generated.product.panels import widest_panel
from pdlib.cpu.generated.tiles import in_fewest_vectors


def copy_panel(call: Launch, data_type: str) -> None:
    """From a matrix whose columns are adjacent."""
    depth_step = bound_arguments(call).integer()
    source, panel, (depth, columns) = call.pointer(stored_kind(data_type)), call.pointer(), call.integers(2)
    with loop(0, depth) as k:
        for column, mask in in_vectors(0, columns):
            panel.store(
                k * widest_panel() + column, converted(source.load(k * depth_step + column, mask), data_type, "f32")
            )


def transpose_panel(call: Launch, data_type: str) -> None:
    """From a matrix that is contiguous in depth. The panel needs room for whole vectors of depth."""
    column_step, lanes = bound_arguments(call).integer(), target().lanes
    source, panel, (depth, columns) = call.pointer(stored_kind(data_type)), call.pointer(), call.integers(2)
    with loop(0, columns, lanes) as first:
        starts = [source + minimum(first + lane, columns - 1) * column_step for lane in range(lanes)]
        for k, mask in in_fewest_vectors(depth):
            rows = panel + (k * widest_panel() + first)
            for number, row in enumerate(
                transposed([converted(start.load(k, mask), data_type, "f32") for start in starts])
            ):
                rows.store(number * widest_panel(), row)
