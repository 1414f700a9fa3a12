"""Losses. Each returns its value and the gradient to pass to `backward`."""

from typing import Any

import numpy as np

from pdlib.desc.checks import MAX_DIM, MAX_NDIM, expect_ndim, integer, one_of, real
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.tracing.arrays import F32, as_f32
from pdlib.tracing.tree import expect_shape


def cross_entropy(
    input: Any, target: Any, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
) -> tuple[float, Array]:
    """The cross-entropy of logits (N, C, ...) with class numbers (N, ...), or with probabilities of the same shape."""
    logits, target = as_f32("input", input), as_f32("target", target)
    expect_ndim("input", logits.shape, 1, MAX_NDIM)
    axis, smoothing = min(1, logits.ndim - 1), real("label_smoothing", label_smoothing, 0, 1)
    classes = integer("input: the number of classes", logits.shape[axis], 1, 2**24)
    integer("ignore_index", ignore_index, -MAX_DIM)
    # Classes first: NumPy is slow along a short last axis.
    scores = np.ascontiguousarray(logits.swapaxes(0, axis)).reshape(classes, -1)
    if target.shape == logits.shape:
        counted, probabilities = np.ones(scores.shape[1], bool), target.swapaxes(0, axis).reshape(classes, -1)
    else:
        labels = expect_shape("target", target, logits.shape[:axis] + logits.shape[axis + 1 :]).reshape(-1)
        counted = labels != ignore_index
        probabilities = (np.arange(classes, dtype=F32)[:, None] == labels) & counted
        if np.count_nonzero(probabilities) != np.count_nonzero(counted):
            found = labels[counted & ~probabilities.any(0)][0]
            raise ArgumentError(f"target: expected whole numbers from 0 to {classes - 1}, got {found:g}")
        probabilities = probabilities.astype(F32)
    if smoothing:
        probabilities = (1 - smoothing) * probabilities + np.float32(smoothing / classes) * counted
    with np.errstate(all="ignore"):
        shifted = scores - scores.max(0)
        gradient = np.exp(shifted)
        sums = gradient.sum(0)
        # Only where the target has weight, so that a masked logit of -inf adds nothing.
        loss = (probabilities * (np.log(sums) - shifted))[probabilities != 0].sum()
        gradient *= probabilities.sum(0) / sums
        gradient -= probabilities
    gradient = gradient.reshape(logits.swapaxes(0, axis).shape).swapaxes(0, axis)
    return _reduced(loss, np.ascontiguousarray(gradient), 1, np.count_nonzero(counted), reduction)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> tuple[float, Array]:
    """The squared error between two arrays of one shape."""
    values = as_f32("input", input)
    target = expect_shape("target", as_f32("target", target), values.shape)
    with np.errstate(all="ignore"):
        error = np.asarray(values - target)
        return _reduced(np.square(error).sum(), error, 2, error.size, reduction)


def _reduced(loss: Any, gradient: Array, factor: float, count: Any, reduction: str) -> tuple[float, Array]:
    """The loss and `factor * gradient`, which is scaled in place, as a sum or as the mean of `count` terms."""
    divisor = int(count) if one_of("reduction", reduction, ("mean", "sum")) == "mean" else 1
    gradient *= factor / (divisor or 1)
    return float(loss) / divisor if divisor else float("nan"), gradient
