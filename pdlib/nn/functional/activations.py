"""Element-wise functions and softmax, with PyTorch's arguments. `inplace` is accepted and has no effect."""

import math

from pdlib.desc.checks import axis_index, one_of, real
from pdlib.desc.kinds.softmax import Softmax
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import host, ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn.functional.wrapping import on_arrays
from pdlib.nn.init import dropout_mask


@on_arrays
def relu(input: Value, inplace: bool = False) -> Value:
    """`max(x, 0)`."""
    return ops.eltwise("relu", input)


@on_arrays
def leaky_relu(input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    """`x if x > 0 else negative_slope * x`."""
    return ops.eltwise("relu", input, real("negative_slope", negative_slope))


@on_arrays
def hardtanh(input: Value, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Value:
    """`x`, clipped to a range."""
    return ops.eltwise("clip_v2", input, real("min_val", min_val), real("max_val", max_val, min_val))


@on_arrays
def relu6(input: Value, inplace: bool = False) -> Value:
    """`x`, clipped to [0, 6]."""
    return ops.eltwise("clip_v2", input, 0, 6)


@on_arrays
def elu(input: Value, alpha: float = 1.0, inplace: bool = False) -> Value:
    """`x if x > 0 else alpha * (exp(x) - 1)`."""
    return ops.eltwise("elu", input, real("alpha", alpha))


@on_arrays
def gelu(input: Value, approximate: str = "none") -> Value:
    """`x` times the normal distribution function of `x`, exactly or with `approximate="tanh"`."""
    is_exact = one_of("approximate", approximate, ("none", "tanh")) == "none"
    return ops.eltwise("gelu_erf" if is_exact else "gelu_tanh", input)


@on_arrays
def silu(input: Value, inplace: bool = False) -> Value:
    """`x * sigmoid(x)`."""
    return ops.eltwise("swish", input)


@on_arrays
def mish(input: Value, inplace: bool = False) -> Value:
    """`x * tanh(softplus(x))`."""
    return ops.eltwise("mish", input)


@on_arrays
def sigmoid(input: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return ops.eltwise("logistic", input)


@on_arrays
def tanh(input: Value) -> Value:
    """The hyperbolic tangent."""
    return ops.eltwise("tanh", input)


@on_arrays
def softplus(input: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`log(1 + exp(beta * x)) / beta`. A `threshold` from 20 up makes no difference in f32; a lower one is refused."""
    real("threshold", threshold, 20)
    if not real("beta", beta):
        raise ArgumentError(f"beta: expected a number other than 0, got {beta!r}")
    return ops.eltwise("soft_relu", input, beta)


@on_arrays
def hardsigmoid(input: Value, inplace: bool = False) -> Value:
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""
    return ops.eltwise("hardsigmoid", input)


@on_arrays
def hardswish(input: Value, inplace: bool = False) -> Value:
    """`x * hardsigmoid(x)`."""
    return ops.eltwise("hardswish", input)


@on_arrays
def prelu(input: Value, weight: Value) -> Value:
    """Leaky relu with one learned slope, or one for each channel along axis 1."""
    slopes, channels = math.prod(weight.shape), math.prod(input.shape[1:2])
    if slopes not in (1, channels):
        raise ShapeError(f"weight: expected 1 or {channels} slopes for input {input.shape}, got {weight.shape}")
    # As a product, because oneDNN's own PReLU takes a maximum and so drops NaN.
    is_positive = ops.binary("gt", input, ops.zeros(()))
    weight = ops.reshape(weight, (slopes, *[1] * (input.ndim - 2)) if input.ndim else ())
    factor = ops.binary("add", ops.binary("mul", ops.linear_map(is_positive, -1, 1), weight), is_positive)
    return ops.binary("mul", factor, input)


def softmax_of(input: Value, dim: int, algorithm: str = "accurate") -> Value:
    """Softmax or log-softmax, made to give a whole row of NaN where PyTorch does."""
    axis = axis_index("dim", dim, input.ndim)
    return ops.mended(host.softmax_nan, ops.primitive(Softmax(algorithm, axis), {"src": input})["dst"], scalars=(axis,))


@on_arrays
def softmax(input: Value, dim: int = -1) -> Value:
    """`exp(x) / sum(exp(x))` along `dim`."""
    return softmax_of(input, dim)


@on_arrays
def log_softmax(input: Value, dim: int = -1) -> Value:
    """The logarithm of softmax."""
    return softmax_of(input, dim, "log")


def dropout_of(input: Value, p: float) -> Value:
    """Dropout in the training pass, and `input` itself in inference."""
    if not real("p", p, 0, 1) or not active().training:
        return input
    return ops.binary("mul", input, ops.on_host(dropout_mask, input.shape, scalars=(p,)))


@on_arrays
def dropout(input: Value, p: float = 0.5) -> Value:
    """Under `vjp`, zeroes elements at the rate `p` and scales up the rest. Does nothing in inference."""
    return dropout_of(input, p)
