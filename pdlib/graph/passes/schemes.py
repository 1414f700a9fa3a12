"""What a quantised model says about each of its weights, and how weights are rounded."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdlib.desc.array_ops.indexing import Gather
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.product import Product
from pdlib.errors import ArgumentError
from pdlib.graph.constants import Stored, leaves
from pdlib.graph.node import Node

# Pickles hold these, so they are plain pairs:
#   (low, high)        int8, on one grid over this range of the source
#   (ROWS, smoothing)  int8, with a scale for each row of the source after its channels are multiplied by `smoothing`
#   (WEIGHTS, None)    int8 weights and f32 arithmetic
#   (BF16, None)
Scheme = tuple[Any, Any]
Schemes = Mapping[Stored, Scheme]
GRID, ROWS, WEIGHTS, BF16 = "grid", "rows", "weights", "bf16"

LARGEST_CODE = 127


def name_of(scheme: Scheme | None) -> str:
    """One of the four names, or "" for no scheme."""
    return "" if scheme is None else scheme[0] if isinstance(scheme[0], str) else GRID


def _is_layer(node: Node) -> bool:
    return isinstance(node.op, Product) and node.op.kind in ("inner_product", "convolution") and not node.forward


def weights_of(node: Node) -> Stored | None:
    """The parameter by which a linear or convolution layer is known, or None for any other node."""
    if not _is_layer(node):
        return None
    source = node.inputs["weights"].source
    key = leaves(source)[0] if source else None
    return key if type(key) is not Stored else None


def table_of(node: Node) -> Stored | None:
    """The parameter whose rows the node looks up, or None for any other node."""
    if not isinstance(node.op, Gather) or not (source := node.inputs["src"].source):
        return None
    key = leaves(source)[0]
    return key if type(key) is not Stored and node.inputs["src"].shape == (1, *key.state.shape) else None


def is_dense(node: Node) -> bool:
    """Whether the node multiplies each row, or each pixel, by one constant matrix."""
    op = node.op
    if not _is_layer(node) or not node.inputs["weights"].source:
        return False
    if not isinstance(op, Convolution):
        return node.inputs["weights"].ndim == 2
    window = op.window
    return op.groups == 1 and max(window.kernel + window.strides) == 1 and not any(window.before + window.after)


def channel_steps(weights: Array, leading: int = 1, largest: int = LARGEST_CODE) -> Array:
    """What one code is worth in each output channel. The first `leading` axes count those."""
    peaks = np.abs(weights).max(tuple(range(leading, weights.ndim)), keepdims=True, initial=0)
    if not np.isfinite(peaks).all():
        raise ArgumentError("weights: expected finite values in a quantised model, got NaN or inf")
    return np.asarray(np.maximum(peaks / largest, 1e-30))


def channel_codes(weights: Array, leading: int = 1, largest: int = LARGEST_CODE) -> Array:
    """The weights as s8 multiples of `channel_steps`."""
    return np.rint(weights / channel_steps(weights, leading, largest)).astype(np.int8)


def balanced_codes(weights: Array, leading: int = 1, largest: int = LARGEST_CODE) -> Array:
    """A convolution's `channel_codes`, with the closest calls rounded the other way until the errors cancel.

    Neighbouring pixels are alike, so what harms most is the sum of a window's errors. Where a window has one tap, the
    errors cancel over the input channels, which an activation has left with a common mean.
    """
    exact = weights / channel_steps(weights, leading, largest)
    taps = math.prod(weights.shape[leading + 1 :])
    exact = exact.reshape(-1, taps if taps > 1 else weights.shape[leading])
    codes = np.rint(exact)
    errors = exact - codes
    missing = np.rint(errors.sum(1, keepdims=True))
    uneven = np.flatnonzero(missing)
    directions, counts = np.sign(missing[uneven]), np.abs(missing[uneven])
    closest_first = np.argsort(-directions * errors[uneven], axis=1, kind="stable")
    codes[uneven[:, None], closest_first] += directions * (np.arange(codes.shape[1]) < counts)
    return codes.reshape(weights.shape).astype(np.int8)
