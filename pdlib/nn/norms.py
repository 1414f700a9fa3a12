"""Normalisation layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from pdlib.desc.checks import Shape, as_shape, integer, real
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.trace import active
from pdlib.nn import functional as F
from pdlib.nn.functional.norms import batch_norm_outputs
from pdlib.nn.functional.wrapping import floats_of
from pdlib.nn.module import Module
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.traced import Traced, value_of


class _Affine(Module):
    def _set_affine(self, shape: Shape, eps: float, has_weight: bool, has_bias: bool) -> None:
        self.eps = real("eps", eps, 0)
        self.weight = Parameter(np.ones(shape, np.float32)) if has_weight else None
        self.bias = Parameter(np.zeros(shape, np.float32)) if has_weight and has_bias else None


class _BatchNorm(_Affine):
    _ndims: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self.num_features = integer("num_features", num_features, 1)
        self.momentum = None if momentum is None else real("momentum", momentum, 0, 1)
        self._set_affine((num_features,), eps, affine, True)
        starts = np.zeros(num_features), np.ones(num_features), np.int64(0)
        buffers = (Parameter(start, requires_grad=False) if track_running_stats else None for start in starts)
        self.running_mean, self.running_var, self.num_batches_tracked = buffers

    def forward(self, x: Any) -> Any:
        source = floats_of(x)
        if source.ndim not in self._ndims or source.shape[1] != self.num_features:
            axes = " or ".join(map(str, self._ndims))
            raise ShapeError(f"input: expected {axes} axes with {self.num_features} channels, got shape {source.shape}")
        if not active().is_training or self.running_mean is None:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, self.eps)
        scale, shift = (None if vector is None else value_of(vector) for vector in (self.weight, self.bias))
        outputs = batch_norm_outputs(source, None, None, scale, shift, self.eps)
        if count := source.shape[0] * math.prod(source.shape[2:]):
            self._track(Traced(outputs["mean"]), Traced(outputs["variance"]), Traced(ops.extent(count)))
        return Traced(outputs["dst"])

    def _track(self, mean: Any, variance: Any, count: Any) -> None:
        """Have each run move the running statistics towards those of its batch, which has `count` values a channel."""
        updates, buffers = active().updates, (self.running_mean, self.running_var, self.num_batches_tracked)
        old: Any = [Traced(updates.get(buffer) or value_of(buffer)) for buffer in buffers if buffer]
        share = 1 / (old[2] + 1) if self.momentum is None else self.momentum
        new = (
            (1 - share) * old[0] + share * mean,
            (1 - share) * old[1] + share * (count / (count - 1)) * variance,
            old[2] + 1,
        )
        updates.update({buffer: values.value for buffer, values in zip(buffers, new, strict=True) if buffer})


class BatchNorm1d(_BatchNorm):
    """Batch norm of (N, C) or (N, C, L): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch norm of (N, C, H, W): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of (N, C, D, H, W): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (5,)


class LayerNorm(_Affine):
    """Normalises over the last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        self.normalized_shape = as_shape("normalized_shape", shape)
        self._set_affine(self.normalized_shape, eps, elementwise_affine, bias)

    def forward(self, x: Any) -> Any:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(_Affine):
    """Normalises each sample's groups of channels."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        self.num_groups = integer("num_groups", num_groups, 1)
        self.num_channels = integer("num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise ShapeError(f"num_groups: expected a divisor of the {num_channels} channels, got {num_groups}")
        self._set_affine((num_channels,), eps, affine, True)

    def forward(self, x: Any) -> Any:
        shape = value_of(x, "input").shape
        if shape[1:2] != (self.num_channels,):
            raise ShapeError(f"input: expected {self.num_channels} channels along axis 1, got shape {shape}")
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(Module):
    """Divides by a power of the mean square of `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size, self.alpha, self.beta, self.k = integer("size", size, 1), alpha, beta, k

    def forward(self, x: Any) -> Any:
        return F.local_response_norm(x, self.size, self.alpha, self.beta, self.k)
