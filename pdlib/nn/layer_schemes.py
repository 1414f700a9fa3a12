"""Which scheme each layer starts with. The rules are about costs, and time nothing, so their choices repeat."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.convolution import Convolution
from pdlib.graph.constants import Stored, current_states, evaluate, leaves
from pdlib.graph.passes.schemes import ROWS, WEIGHTS, Scheme, channel_steps, is_dense
from pdlib.plan.calibration import Layer
from pdlib.tracing.parameter import Parameter

FEWEST_WEIGHTS = 256  # of a dense layer or a table; a smaller one takes no longer than its call
SHALLOWEST = 16  # shorter rows cost more to round than to multiply
FEWEST_GROUP_CHANNELS = 4  # an int8 instruction sums this many
MOST_STREAMING_ROWS = 2  # up to here a product waits for its weights, whatever its arithmetic
LOWEST_PEAK = 0.1  # of the median channel's; a channel that the samples left quiet must not be blown up
LOWEST_WEIGHT = 1e-4


class Choice(NamedTuple):
    """A scheme, or None for the model's own precision, and why."""

    scheme: Scheme | None
    reason: str


def first_choices(layers: Mapping[Stored, Layer]) -> dict[Stored, Choice]:
    """The fastest scheme for each layer."""
    # Thin groups stay in floats, so values could not stay u8 around them.
    may_stay_u8 = not any(map(_has_thin_groups, layers.values()))
    return {key: _choice(key, layer, may_stay_u8) for key, layer in layers.items()}


def _has_thin_groups(layer: Layer) -> bool:
    op = layer.node.op
    return (
        isinstance(op, Convolution) and op.groups > 1 and layer.node.inputs["weights"].shape[2] < FEWEST_GROUP_CHANNELS
    )


def _choice(key: Stored, layer: Layer, may_stay_u8: bool) -> Choice:
    too_small = Choice(None, "it is too small to gain")
    if layer.is_table or layer.peaks is None:
        shape = key.state.shape
        is_small = key.state.dtype != np.float32 or math.prod(shape) < FEWEST_WEIGHTS or shape[-1] < SHALLOWEST
        return too_small if is_small else Choice((WEIGHTS, None), "it is a table")
    if _has_thin_groups(layer):
        return Choice(None, "its groups are too thin to gain")
    if not may_stay_u8 and not is_dense(layer.node) and len(layer.peaks) < FEWEST_GROUP_CHANNELS:
        return Choice(None, "a stem gains only if its result stays u8")
    if not is_dense(layer.node) or (isinstance(layer.node.op, Convolution) and may_stay_u8):
        return Choice((layer.low, layer.high), f"its input spans [{layer.low:.3g}, {layer.high:.3g}]")
    weights = layer.node.inputs["weights"]
    if math.prod(weights.shape) < FEWEST_WEIGHTS or weights.shape[1] < SHALLOWEST or not weights.source:
        return too_small
    if layer.most_rows <= MOST_STREAMING_ROWS:
        return Choice((WEIGHTS, None), "with so few rows, reading the weights is the limit")
    matrix = evaluate(weights.source, current_states(leaves(weights.source))).reshape(weights.shape[:2])
    return Choice((ROWS, Parameter(_smoothing(matrix, layer.peaks), False)), "each row has its own scale")


def _smoothing(matrix: Array, peaks: Array) -> Array:
    """Factors for the source's channels that move their ranges halfway into the weights."""
    own = np.abs(matrix / channel_steps(matrix)).max(0)
    if not peaks.any() or not own.any():
        return np.ones_like(peaks)
    peaks = np.maximum(peaks / np.median(peaks[peaks > 0]).astype(np.float64), LOWEST_PEAK)
    return np.asarray(np.sqrt(np.maximum(own / own.max(), LOWEST_WEIGHT) / peaks), np.float32)
