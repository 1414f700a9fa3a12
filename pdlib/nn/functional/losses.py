"""Losses. Inside `forward` each gives a traced value; outside, its value and the gradient to pass to `backward`."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from attrs import frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.array_ops.terms import Term, call, index, where
from pdlib.desc.checks import MAX_DIM, MAX_NDIM, Shape, expect_broadcast, expect_ndim, integer, one_of, real, with_ndim
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Shapes, Tensor
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.passes.gradients import gradients
from pdlib.graph.trace import current
from pdlib.nn.functional.wrapping import Exact, on_arrays, public_form
from pdlib.tracing.traced import Traced

REDUCTIONS = ("mean", "sum", "none")


def _loss(formula: Callable[..., Value]) -> Callable[..., Any]:
    """The public form of a loss. Outside a trace, one plan gives the value and its gradient."""

    def with_gradient(given: dict[str, Any]) -> tuple[Traced, Traced]:
        loss = formula(**given)
        return Traced(loss), Traced(gradients([loss], [ops.filled(loss.shape, 1)], [given["input"]])[0])

    inside, outside = on_arrays(formula), public_form(formula, with_gradient, "tuple[float, array]")

    @wraps(outside, ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"))
    def public(*arguments: Any, **options: Any) -> Any:
        if current.get() is not None:
            return inside(*arguments, **options)
        loss, gradient = outside(*arguments, **options)
        return loss if loss.ndim else float(loss), gradient

    return public


def _reduced(losses: Value, reduction: str, shares: Value | None = None) -> Value:
    """The mean divides by the sum of `shares`, or else by the number of losses. It is NaN for none."""
    if one_of("reduction", reduction, REDUCTIONS) == "none":
        return losses
    total = ops.reduce("sum", losses, None, keepdims=True)  # a reshape in between would keep the steps from fusing
    if reduction == "mean":
        count = ops.reduce("sum", shares, None, keepdims=True) if shares else math.prod(losses.shape)
        total = ops.elementwise("div", total, count)
    return ops.reshape(total, ())


def _expect_shape(name: str, value: Value, shape: Shape) -> None:
    if value.ndim != len(shape) or value.shape != shape:
        raise ShapeError(f"{name}: expected shape {shape}, got {value.shape}")


def _weighted(losses: Value, weight: Value | None, name: str = "weight") -> Value:
    if weight is None:
        return losses
    expect_broadcast(name, with_ndim(weight.shape, losses.ndim), losses.shape)
    return ops.elementwise("mul", losses, weight)


@_loss
def cross_entropy(
    input: Value,
    target: Exact,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Value:
    """The cross-entropy of logits (N, C, ...) with class numbers (N, ...), or with probabilities of the same shape.

    `weight` has a factor for each class.
    """
    expect_ndim("input", input.shape, 1, MAX_NDIM)
    axis, smoothing = min(1, input.ndim - 1), real("label_smoothing", label_smoothing, 0, 1)
    classes, rest = input.shape[axis], input.shape[axis + 1 :]
    integer("ignore_index", ignore_index, -MAX_DIM)
    if weight:
        _expect_shape("weight", weight, (classes,))
    by_class = weight and ops.reshape(weight, (classes, *[1] * len(rest)))
    shifted = ops.elementwise("sub", input, ops.detach(ops.reduce("max", input, axis, keepdims=True)))
    log_total = ops.elementwise("log", ops.reduce("sum", ops.elementwise("exp", shifted), axis, keepdims=True))
    surprises, floor = ops.elementwise("sub", log_total, shifted), ops.elementwise("div", smoothing, classes)
    if target.ndim == input.ndim:
        _expect_shape("target", target, input.shape)
        shares = ops.compute(lambda p, floor: p * (1 - smoothing) + floor, ops.as_float(target), floor)
        parts = ops.compute(_expected_surprise, shares, surprises)
        return _reduced(ops.reduce("sum", _weighted(parts, by_class), axis), reduction)
    _expect_shape("target", target, shape := (*input.shape[:axis], *rest))
    labels = ops.detach(ops.reshape(ops.as_indices(target, "target"), log_total.shape))
    is_counted = ops.elementwise("ne", labels, ignore_index)
    # Looking up each label's weight also checks its range.
    factors = ops.take(weight or ops.filled((classes,), 1), ops.select(is_counted, labels, 0), 0, "target", wraps=False)
    picks = ops.compute(lambda x, label: where(call("eq", index(axis), label), x, 0), shifted, labels)
    picked = ops.reduce("sum", picks, axis, keepdims=True)
    losses = ops.compute(lambda total, picked, factor: (total - picked) * factor, log_total, picked, factors)
    if smoothing:
        spread = ops.reduce("sum", _weighted(surprises, by_class), axis, keepdims=True)
        losses = ops.compute(lambda own, spread, floor: own * (1 - smoothing) + spread * floor, losses, spread, floor)
    result = _reduced(ops.select(is_counted, losses, 0.0), reduction, ops.select(is_counted, factors, 0.0))
    return ops.reshape(result, shape) if reduction == "none" else result


def _expected_surprise(share: Term, surprise: Term) -> Term:
    """A class whose logit is -inf adds nothing while the target gives it no share."""
    return share * where(call("eq", share, 0) & call("eq", surprise, math.inf), 0, surprise)


@_loss
def mse_loss(input: Value, target: Value, *, reduction: str = "mean") -> Value:
    """The squared error between two arrays of one shape."""
    _expect_shape("target", target, input.shape)
    return _reduced(ops.compute(lambda x, y: (x - y) * (x - y), input, target), reduction)


@_loss
def l1_loss(input: Value, target: Value, *, reduction: str = "mean") -> Value:
    """The absolute error between two arrays of one shape."""
    _expect_shape("target", target, input.shape)
    return _reduced(ops.compute(lambda x, y: call("abs", x - y), input, target), reduction)


@frozen
class _Probabilities(ArrayOp):
    """The same values, or an error if one lies outside the range from 0 to 1."""

    kind = "probabilities"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def reference(self, **arrays: Array) -> None:
        arrays["dst"][...] = values = arrays["src"]
        if (is_outside := (values < 0) | (values > 1)).any():
            raise ArgumentError(f"input: expected probabilities from 0 to 1, got {values[is_outside][0]:g}")


@_loss
def binary_cross_entropy(input: Value, target: Value, weight: Value | None = None, *, reduction: str = "mean") -> Value:
    """The cross-entropy of probabilities with targets of the same shape. Logarithms stop at -100."""
    _expect_shape("target", target, input.shape)

    def formula(moving: Term, p: Term, target: Term, fixed_target: Term) -> Term:
        logs = [call("maximum", log, -100) for log in (call("log", p), call("log1p", -p))]
        # `moving - p` is 0. It carries PyTorch's slope, which stays finite and useful at 0 and 1.
        slope = (p - fixed_target) / call("maximum", p * (1 - p), 1e-12)
        return (moving - p) * slope - target * logs[0] - (1 - target) * logs[1]

    fixed = ops.detach(ops.add(_Probabilities(), ops.detach(input)))
    return _reduced(_weighted(ops.compute(formula, input, fixed, target, ops.detach(target)), weight), reduction)


@_loss
def binary_cross_entropy_with_logits(
    input: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Value | None = None,
) -> Value:
    """`binary_cross_entropy` of `sigmoid(input)`, accurate for any logit. `pos_weight` scales the positives' part."""
    _expect_shape("target", target, input.shape)
    positive = _weighted(ops.compute(lambda x, y: y * call("softplus", -x), input, target), pos_weight, "pos_weight")
    losses = ops.compute(lambda x, y, positive: (1 - y) * call("softplus", x) + positive, input, target, positive)
    return _reduced(_weighted(losses, weight), reduction)
