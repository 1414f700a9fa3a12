"""Losses. Each returns its value and the gradient to pass to `backward`."""

from typing import Any

import numpy as np

from pdlib.desc.checks import MAX_DIM, MAX_NDIM, expect_ndim, integer, one_of, real
from pdlib.desc.dtypes import Array
from pdlib.graph.host import whole_numbers
from pdlib.graph.tree import as_f32, expect_shape


def cross_entropy(
    input: Any, target: Any, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
) -> tuple[float, Array]:
    """The cross-entropy of logits (N, C, ...) with class numbers (N, ...), or with probabilities of the same shape."""
    logits, target = as_f32("input", input), as_f32("target", target)
    expect_ndim("input", logits.shape, 1, MAX_NDIM)
    axis, smoothing = min(1, logits.ndim - 1), real("label_smoothing", label_smoothing, 0, 1)
    classes = integer("input: the number of classes", logits.shape[axis], 1)
    integer("ignore_index", ignore_index, -MAX_DIM)
    if target.shape == logits.shape:
        counted, probabilities = np.ones_like(target.take([0], axis), bool), target
    else:
        expect_shape("target", target, logits.shape[:axis] + logits.shape[axis + 1 :])
        counted = np.expand_dims(target != ignore_index, axis)
        labels = whole_numbers("target", np.where(counted, np.expand_dims(target, axis), 0), 0, classes - 1)
        probabilities = np.zeros_like(logits)
        np.put_along_axis(probabilities, labels, counted, axis)
    if smoothing:
        probabilities = (1 - smoothing) * probabilities + np.float32(smoothing / classes) * counted
    with np.errstate(all="ignore"):
        shifted = logits - logits.max(axis, keepdims=True)
        gradient = np.exp(shifted)
        sums = gradient.sum(axis, keepdims=True)
        # Only where the target has weight, so that a masked logit of -inf adds nothing.
        loss = (probabilities * (np.log(sums) - shifted)).sum(where=probabilities != 0, dtype=np.float64)
        gradient *= probabilities.sum(axis, keepdims=True) / sums
        gradient -= probabilities
    return _reduced(loss, gradient, np.count_nonzero(counted), reduction)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> tuple[float, Array]:
    """The squared error between two arrays of one shape."""
    values = as_f32("input", input)
    error = values - expect_shape("target", as_f32("target", target), values.shape)
    return _reduced(np.square(error).sum(dtype=np.float64), 2 * error, error.size, reduction)


def _reduced(loss: Any, gradient: Array, count: Any, reduction: str) -> tuple[float, Array]:
    if one_of("reduction", reduction, ("mean", "sum")) == "sum":
        return float(loss), gradient
    return float(loss) / int(count) if count else float("nan"), gradient / np.float32(count or 1)
