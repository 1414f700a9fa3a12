"""The functions that build a graph. Each checks its shapes at once, so that errors point at the caller's line."""

from pdlib.graph.ops.arithmetic import as_float, broadcast_to, cast, compute, elementwise, filled, iota, reduce, select
from pdlib.graph.ops.core import add, constant, extent, from_source, new_input, primitive, stored
from pdlib.graph.ops.indexing import (
    PADDING_MODES,
    as_indices,
    concatenate,
    pad,
    pad_with_own,
    running_sum,
    take,
    take_along_axis,
)
from pdlib.graph.ops.products import attention, linear, matmul
from pdlib.graph.ops.views import detach, narrow, reshape, swap_axes, transpose, with_axes

__all__ = [
    "PADDING_MODES",
    "add",
    "as_float",
    "as_indices",
    "attention",
    "broadcast_to",
    "cast",
    "compute",
    "concatenate",
    "constant",
    "detach",
    "elementwise",
    "extent",
    "filled",
    "from_source",
    "iota",
    "linear",
    "matmul",
    "narrow",
    "new_input",
    "pad",
    "pad_with_own",
    "primitive",
    "reduce",
    "reshape",
    "running_sum",
    "select",
    "stored",
    "swap_axes",
    "take",
    "take_along_axis",
    "transpose",
    "with_axes",
]
