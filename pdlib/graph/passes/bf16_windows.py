"""Each pass of a convolution, or of a transposed one, in bf16. Results and gradients are f32."""

import math
from collections.abc import Container, Mapping

import numpy as np

from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.kinds.convolution import Convolution
from pdlib.graph import ops
from pdlib.graph.constants import Source, Stored, derived, leaves
from pdlib.graph.node import Node, Value
from pdlib.graph.passes.likely import likely_kernel
from pdlib.graph.sizes import hint

FEWEST_CHANNELS = 16  # of a group; fewer leave lanes idle
SHALLOWEST_WINDOW = 256  # in inference, a window of this many values makes up for few channels
FEWEST_WINOGRAD_PIXELS = 1024  # with fewer, Winograd in f32 gains less than bf16

# In training, the weights and both sides of the layer are rounded at every step. Each value must be used this often.
FEWEST_TRAINING_PIXELS = 64
FEWEST_TRAINING_PRODUCTS = 64

_FACTORS = ("src", "weights", "diff_dst")


def fixed_source(value: Value, changing: Container[Stored]) -> Source | None:
    """What `value` is made from, if it is a constant that can be rounded once for all calls."""
    source = value.source
    return source if source and not any(leaf in changing for leaf in leaves(source)) else None


def convolution_in_bf16(node: Node, changing: Container[Stored]) -> Node | str:
    """The node in bf16, or the reason why not. Passes that read the same tensor get equal casts of it."""
    op = node.op
    assert isinstance(op, Convolution)
    types = node.forward or {"src": node.inputs["src"].type, "dst": node.output.type}
    shapes = {name: tuple(map(hint, types[name][0])) for name in ("src", "dst")}
    is_inference = not node.forward and fixed_source(node.inputs["weights"], changing)
    if reason := _too_small_for_inference(op, shapes) if is_inference else _too_small_for_training(op, shapes):
        return reason
    if _pixels(shapes["dst"]) >= FEWEST_WINOGRAD_PIXELS and "winograd" in _kernel_name(node):
        return "Winograd is faster"
    inputs = {name: _rounded(value, changing) if name in _FACTORS else value for name, value in node.inputs.items()}
    forward = node.forward and {
        name: (shape, "f32" if name == "bias" else "bf16") for name, (shape, _) in types.items()
    }
    narrow = node.but("bf16", inputs=inputs, forward=forward)
    # oneDNN's gemm copies every window, which costs more than bf16 gains.
    return "it has no fast bf16 kernel" if (name := _kernel_name(narrow)) == "" or "gemm" in name else narrow


def _too_small_for_inference(op: Convolution, shapes: Mapping[str, Shape]) -> str:
    channels = shapes["src"][1] // op.groups
    is_shallow = channels < FEWEST_CHANNELS and channels * math.prod(op.window.kernel) < SHALLOWEST_WINDOW
    return "it has few input channels" if is_shallow else ""


def _too_small_for_training(op: Convolution, shapes: Mapping[str, Shape]) -> str:
    channels = min(shape[1] for shape in shapes.values()) // op.groups
    if channels < FEWEST_CHANNELS or channels * math.prod(op.window.kernel) < FEWEST_TRAINING_PRODUCTS:
        return "it has too few channels to repay rounding at every step"
    if min(map(_pixels, shapes.values())) < FEWEST_TRAINING_PIXELS:
        return "it has too few pixels to repay rounding its weights"
    return ""


def _kernel_name(node: Node) -> str:
    found = likely_kernel(node)
    return found[1].name if found else ""


def _pixels(shape: Shape) -> int:
    return shape[0] * math.prod(shape[2:])


def _rounded(value: Value, changing: Container[Stored]) -> Value:
    source = fixed_source(value, changing)
    return ops.from_source(derived(_as_bf16, source), value.shape, "bf16") if source else ops.cast(value, "bf16")


def _as_bf16(values: Array) -> Array:
    return np.asarray(values, DTYPES["bf16"])
