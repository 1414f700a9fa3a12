"""Normalisations."""

import math
from collections.abc import Mapping, Sequence

from pdlib.desc.checks import MAX_NDIM, Shape, expect_ndim, integer, real
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.layer_norm import LayerNorm
from pdlib.desc.kinds.lrn import Lrn
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.nn.functional.wrapping import on_arrays
from pdlib.tracing.size import sizes_of


@on_arrays
def batch_norm(
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    """Normalise each channel by the statistics given or, without them, by the batch's own. Updates nothing."""
    if (running_mean is None) != (running_var is None):
        raise ArgumentError("running_mean: expected together with running_var, got only one of them")
    return batch_norm_outputs(input, running_mean, running_var, weight, bias, eps)["dst"]


def batch_norm_outputs(
    input: Value, mean: Value | None, variance: Value | None, scale: Value | None, shift: Value | None, eps: float
) -> Mapping[str, Value]:
    """The outputs of a batch norm: in the training pass, those include the batch's statistics."""
    expect_ndim("input", input.shape, 2, 5)
    _expect_shapes(input.shape[1:2], running_mean=mean, running_var=variance, weight=scale, bias=shift)
    if mean is None and input.shape[0] * math.prod(input.shape[2:]) == 1:
        raise ShapeError(f"input: expected more than one value a channel for batch statistics, got shape {input.shape}")
    inputs = {"src": input, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return ops.primitive(BatchNorm(real("eps", eps, 0), mean is not None), inputs)


@on_arrays
def layer_norm(
    input: Value,
    normalized_shape: int | Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    """Normalise over the last axes, which have `normalized_shape`."""
    shape = sizes_of(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ShapeError(f"input: expected a shape that ends in {shape}, got {input.shape}")
    _expect_shapes(shape, weight=weight, bias=bias)
    size = math.prod(shape)
    rows = ops.reshape(input, (math.prod(input.shape[: -len(shape)]), size))
    scale, shift = (vector and ops.reshape(vector, (size,)) for vector in (weight, bias))
    op = LayerNorm(real("eps", eps, 0), False)
    return ops.reshape(ops.primitive(op, {"src": rows, "scale": scale, "shift": shift})["dst"], input.shape)


@on_arrays
def group_norm(
    input: Value, num_groups: int, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5
) -> Value:
    """Normalise each sample's groups of channels."""
    op = GroupNorm(real("eps", eps, 0), False, integer("num_groups", num_groups, 1))
    expect_ndim("input", input.shape, 2, MAX_NDIM)
    if input.shape[1] % op.groups:
        raise ShapeError(f"num_groups: expected a divisor of the {input.shape[1]} channels, got {num_groups}")
    _expect_shapes(input.shape[1:2], weight=weight, bias=bias)
    outputs = ops.primitive(op, {"src": _within_rank(input), "scale": weight, "shift": bias})
    return ops.reshape(outputs["dst"], input.shape)


@on_arrays
def local_response_norm(input: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Value:
    """Divide by a power of the mean square of `size` neighbouring channels."""
    expect_ndim("input", input.shape, 3, MAX_NDIM)
    op = Lrn("across_channels", integer("size", size, 1), real("alpha", alpha), real("beta", beta), real("k", k))
    return ops.reshape(ops.primitive(op, {"src": _within_rank(input)})["dst"], input.shape)


def _expect_shapes(shape: Shape, **vectors: Value | None) -> None:
    for name, vector in vectors.items():
        if vector and vector.shape != shape:
            raise ShapeError(f"{name}: expected shape {shape}, got {vector.shape}")


def _within_rank(input: Value) -> Value:
    return input if input.ndim <= 5 else ops.reshape(input, (*input.shape[:2], math.prod(input.shape[2:])))
