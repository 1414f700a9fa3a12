"""Normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdlib.desc.array_ops.terms import Term, call, where
from pdlib.desc.checks import MAX_NDIM, Shape, expect_ndim, flag, integer, real
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.layer_norm import LayerNorm
from pdlib.desc.kinds.lrn import Lrn
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn.functional.wrapping import on_arrays
from pdlib.tracing.numpy.reductions import root_of_squares
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.size import sizes_of
from pdlib.tracing.traced import Traced, value_of


@on_arrays
def batch_norm(
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Normalise each channel by the running statistics or, with `training` or without them, by the batch's own.

    With `training`, the running statistics must be buffers, which `vjp` updates.
    """
    expect_ndim("input", input.shape, 2, 5)
    _expect_statistics(input, running_mean, running_var, weight, bias)
    is_global = not flag("training", training) and running_mean is not None
    count = input.shape[0] * math.prod(input.shape[2:])
    if not is_global and count == 1:
        raise ShapeError(f"input: expected more than one value a channel for batch statistics, got shape {input.shape}")
    given = {"mean": running_mean, "variance": running_var} if is_global else {}
    op = BatchNorm(real("eps", eps, 0), is_global)
    outputs = ops.primitive(op, {"src": input, "scale": weight, "shift": bias, **given})
    if training and running_mean and running_var:
        buffers = _buffer("running_mean", running_mean), _buffer("running_var", running_var)
        if count:
            _track(buffers, outputs["mean"], outputs["variance"], count, momentum)
    return outputs["dst"]


@on_arrays
def instance_norm(
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Normalise each channel of each sample by its own statistics or, without `use_input_stats`, by the running ones.

    With `use_input_stats`, running statistics must be buffers, which `vjp` updates.
    """
    expect_ndim("input", input.shape, 3, 5)
    _expect_statistics(input, running_mean, running_var, weight, bias)
    if not flag("use_input_stats", use_input_stats):
        if running_mean is None:
            raise ArgumentError("running_mean: expected an array with use_input_stats=False, got None")
        vectors = {"mean": running_mean, "variance": running_var, "scale": weight, "shift": bias}
        return ops.primitive(BatchNorm(real("eps", eps, 0), True), {"src": input, **vectors})["dst"]
    if (count := math.prod(input.shape[2:])) == 1:
        raise ShapeError(f"input: expected more than one value in each channel of a sample, got shape {input.shape}")
    if running_mean and running_var:
        buffers = _buffer("running_mean", running_mean), _buffer("running_var", running_var)
        if input.shape[0] * count:
            x, axes = Traced(input), tuple(range(2, input.ndim))
            _track(buffers, x.mean(axes).mean(0).value, x.var(axes).mean(0).value, count, momentum)
    op = GroupNorm(real("eps", eps, 0), False, int(input.shape[1]))
    return ops.primitive(op, {"src": input, "scale": weight, "shift": bias})["dst"]


def _expect_statistics(input: Value, mean: Value | None, variance: Value | None, *affine: Value | None) -> None:
    if (mean is None) != (variance is None):
        raise ArgumentError("running_mean: expected together with running_var, got only one of them")
    _expect_shapes(input.shape[1:2], running_mean=mean, running_var=variance, weight=affine[0], bias=affine[1])


def _buffer(name: str, value: Value) -> Parameter:
    if not isinstance(value.source, Parameter) or not active().has_gradients:
        raise ArgumentError(
            f"{name}: expected a module's buffer under `vjp`, which alone can update it, got another array or an "
            "inference call. Pass None to use the input's statistics and update nothing"
        )
    return value.source


def latest(buffer: Parameter) -> Traced:
    """A buffer's values after the updates that this trace has made so far."""
    return Traced(active().updates.get(buffer) or ops.stored(buffer))


def _track(buffers: tuple[Parameter, Parameter], mean: Value, variance: Value, count: int, momentum: Any) -> None:
    """Have each run move the running statistics towards those of its batch, each of which covers `count` values."""
    share = momentum if isinstance(momentum, Traced) else real("momentum", momentum, 0, 1)
    total = Traced(ops.extent(count))
    for buffer, new in zip(buffers, (Traced(mean), Traced(variance) * (total / (total - 1))), strict=True):
        active().updates[buffer] = ((1 - share) * latest(buffer) + share * new).value


@on_arrays
def layer_norm(
    input: Value,
    normalized_shape: int | Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    """Normalise over the last axes, which have `normalized_shape`."""
    shape = _last_axes(input, normalized_shape)
    _expect_shapes(shape, weight=weight, bias=bias)
    size = math.prod(shape)
    rows = ops.reshape(input, (math.prod(input.shape[: -len(shape)]), size))
    scale, shift = (vector and ops.reshape(vector, (size,)) for vector in (weight, bias))
    op = LayerNorm(real("eps", eps, 0), False)
    return ops.reshape(ops.primitive(op, {"src": rows, "scale": scale, "shift": shift})["dst"], input.shape)


@on_arrays
def rms_norm(
    input: Value, normalized_shape: int | Sequence[int], weight: Value | None = None, eps: float | None = None
) -> Value:
    """Divide by the root mean square of the last axes, which have `normalized_shape`. `eps` defaults to f32's."""
    shape = _last_axes(input, normalized_shape)
    _expect_shapes(shape, weight=weight)
    x: Any = Traced(input)
    squares = (x * x).mean(tuple(range(-len(shape), 0)), keepdims=True)
    y = x * (1 / np.sqrt(squares + (2**-23 if eps is None else real("eps", eps, 0))))
    return value_of(y * Traced(weight) if weight else y)


@on_arrays
def normalize(input: Value, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Value:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    return ops.elementwise("div", input, ops.elementwise("maximum", norm_of(input, p, dim), real("eps", eps, 0)))


def norm_of(x: Value, p: float, axes: int | Sequence[int] | None, name: str = "p") -> Value:
    """The `p`-norm along `axes`, which are kept. Its gradient is 0 where it is 0."""
    if real(name, p, math.ulp(0)) in (1, math.inf):
        return ops.reduce("sum" if p == 1 else "max", ops.elementwise("abs", x), axes, keepdims=True)
    if p == 2:
        return root_of_squares(ops.reduce("sum", ops.elementwise("mul", x, x), axes, keepdims=True))

    def power(base: Term, exponent: float) -> Term:
        is_zero = call("eq", base, 0)
        return where(is_zero, 0, call("pow", where(is_zero, 1, call("abs", base)), exponent))

    total = ops.reduce("sum", ops.compute(lambda term: power(term, p), x), axes, keepdims=True)
    return ops.compute(lambda term: power(term, 1 / p), total)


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


def _last_axes(input: Value, normalized_shape: int | Sequence[int]) -> Shape:
    shape = sizes_of(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ShapeError(f"input: expected a shape that ends in {shape}, got {input.shape}")
    return shape


def _expect_shapes(shape: Shape, **vectors: Value | None) -> None:
    for name, vector in vectors.items():
        if vector and vector.shape != shape:
            raise ShapeError(f"{name}: expected shape {shape}, got {vector.shape}")


def _within_rank(input: Value) -> Value:
    return input if input.ndim <= 5 else ops.reshape(input, (*input.shape[:2], math.prod(input.shape[2:])))
