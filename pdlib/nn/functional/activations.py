"""Element-wise functions and softmax, with PyTorch's arguments. `inplace` is accepted and has no effect."""

import math

from pdlib.desc.array_ops.random import Random
from pdlib.desc.array_ops.terms import call, where
from pdlib.desc.checks import axis_index, flag, one_of, real
from pdlib.desc.kinds.softmax import Softmax
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn.functional.wrapping import Exact, on_arrays


@on_arrays
def relu(input: Value, inplace: bool = False) -> Value:
    """`max(x, 0)`."""
    return ops.elementwise("relu", input)


@on_arrays
def leaky_relu(input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    """`x if x > 0 else negative_slope * x`."""
    return ops.elementwise("leaky_relu", input, real("negative_slope", negative_slope))


@on_arrays
def hardtanh(input: Value, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Value:
    """`x`, clipped to a range."""
    return ops.elementwise("clip", input, real("min_val", min_val), real("max_val", max_val, min_val))


@on_arrays
def relu6(input: Value, inplace: bool = False) -> Value:
    """`x`, clipped to [0, 6]."""
    return ops.elementwise("clip", input, 0, 6)


@on_arrays
def elu(input: Value, alpha: float = 1.0, inplace: bool = False) -> Value:
    """`x if x > 0 else alpha * (exp(x) - 1)`."""
    return ops.elementwise("elu", input, real("alpha", alpha))


@on_arrays
def gelu(input: Value, approximate: str = "none") -> Value:
    """`x` times the normal distribution function of `x`, exactly or with `approximate="tanh"`."""
    is_exact = one_of("approximate", approximate, ("none", "tanh")) == "none"
    return ops.elementwise("gelu" if is_exact else "gelu_tanh", input)


@on_arrays
def silu(input: Value, inplace: bool = False) -> Value:
    """`x * sigmoid(x)`."""
    return ops.elementwise("silu", input)


@on_arrays
def mish(input: Value, inplace: bool = False) -> Value:
    """`x * tanh(softplus(x))`."""
    return ops.elementwise("mish", input)


@on_arrays
def sigmoid(input: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return ops.elementwise("sigmoid", input)


@on_arrays
def tanh(input: Value) -> Value:
    """The hyperbolic tangent."""
    return ops.elementwise("tanh", input)


@on_arrays
def softplus(input: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    if not real("beta", beta):
        raise ArgumentError(f"beta: expected a number other than 0, got {beta!r}")
    soft = ops.compute(lambda x: call("softplus", x * beta) / beta if beta != 1 else call("softplus", x), input)
    if real("threshold", threshold) >= 20:  # from there on the two agree in f32
        return soft
    return ops.compute(lambda x, y: where(x * beta > threshold, x, y), input, soft)


@on_arrays
def hardsigmoid(input: Value, inplace: bool = False) -> Value:
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""
    return ops.elementwise("hardsigmoid", input)


@on_arrays
def hardswish(input: Value, inplace: bool = False) -> Value:
    """`x * hardsigmoid(x)`."""
    return ops.elementwise("hardswish", input)


@on_arrays
def prelu(input: Value, weight: Value) -> Value:
    """Leaky relu with one learned slope, or one for each channel along axis 1."""
    slopes = math.prod(weight.shape)
    if slopes != 1 and slopes != (channels := math.prod(input.shape[1:2])):
        raise ShapeError(f"weight: expected 1 or {channels} slopes for input {input.shape}, got {weight.shape}")
    return ops.elementwise(
        "leaky_relu", input, ops.reshape(weight, (slopes, *[1] * (input.ndim - 2)) if input.ndim else ())
    )


def softmax_of(input: Value, dim: int | None, algorithm: str = "accurate") -> Value:
    """Softmax or log-softmax. Without `dim` it takes the last of one or two axes, as PyTorch does."""
    if dim is None and input.ndim > 2:
        raise ArgumentError(f"dim: expected an axis for shape {input.shape}, such as dim=-1, got None")
    axis = axis_index("dim", -1 if dim is None else dim, input.ndim)
    return ops.primitive(Softmax(algorithm, axis), {"src": input})["dst"]


@on_arrays
def softmax(input: Value, dim: int | None = None) -> Value:
    """`exp(x) / sum(exp(x))` along `dim`, which an input of more than two axes must name."""
    return softmax_of(input, dim)


@on_arrays
def log_softmax(input: Value, dim: int | None = None) -> Value:
    """The logarithm of softmax."""
    return softmax_of(input, dim, "log")


def dropout_of(input: Value, p: float, training: bool | None = None) -> Value:
    """Dropout if `training`, which by default holds in the training pass."""
    is_training = active().is_training if training is None else flag("training", training)
    if not real("p", p, 0, 1) or not is_training:
        return input
    chances, factor = ops.add(Random(is_normal=False), shape=input.shape), 1 / (1 - p) if p < 1 else 0
    return ops.compute(
        lambda x, is_kept: x * where(is_kept, factor, 0), input, ops.elementwise("ge", chances, float(p))
    )


@on_arrays
def dropout(input: Value, p: float = 0.5, training: bool | None = None, inplace: bool = False) -> Value:
    """Zeroes elements at the rate `p` and scales up the rest: if `training`, or by default under `vjp`."""
    return dropout_of(input, p, training)


@on_arrays
def randn_like(input: Exact) -> Value:
    """Standard normal values in the shape of `input`, fresh at every call."""
    return ops.add(Random(is_normal=True), shape=input.shape)


@on_arrays
def rand_like(input: Exact) -> Value:
    """Uniform values from 0 up to 1 in the shape of `input`, fresh at every call."""
    return ops.add(Random(is_normal=False), shape=input.shape)


@on_arrays
def detach(input: Exact) -> Value:
    """The same values, through which no gradient flows."""
    return ops.detach(input)
