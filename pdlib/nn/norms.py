"""Normalisation layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from pdlib.desc.checks import Shape, as_shape, integer, real
from pdlib.errors import ShapeError
from pdlib.graph.trace import active
from pdlib.nn import functional as F
from pdlib.nn.functional.norms import latest
from pdlib.nn.functional.wrapping import batched, floats_of
from pdlib.nn.module import Module
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.traced import Traced, value_of


class _Affine(Module):
    def _set_affine(self, shape: Shape, eps: float, has_weight: bool, has_bias: bool) -> None:
        self.eps = real("eps", eps, 0)
        self.weight = Parameter(np.ones(shape, np.float32)) if has_weight else None
        self.bias = Parameter(np.zeros(shape, np.float32)) if has_weight and has_bias else None


class _ByChannel(_Affine):
    def _set_channels(self, num_features: int, momentum: float | None, track_running_stats: bool) -> None:
        self.num_features = num_features
        self.momentum = None if momentum is None else real("momentum", momentum, 0, 1)
        starts = np.zeros(num_features), np.ones(num_features), np.int64(0)
        buffers = (Parameter(start, requires_grad=False) if track_running_stats else None for start in starts)
        self.running_mean, self.running_var, self.num_batches_tracked = buffers


class _BatchNorm(_ByChannel):
    _ndims: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        self._set_affine((integer("num_features", num_features, 1),), eps, affine, bias)
        self._set_channels(num_features, momentum, track_running_stats)

    def forward(self, x: Any) -> Any:
        shape = value_of(x, "input").shape
        if len(shape) not in self._ndims or shape[1] != self.num_features:
            axes = " or ".join(map(str, self._ndims))
            raise ShapeError(f"input: expected {axes} axes with {self.num_features} channels, got shape {shape}")
        is_training, share = active().is_training, self.momentum
        if is_training and self.num_batches_tracked and shape[0] * math.prod(shape[2:]):
            batches = latest(self.num_batches_tracked) + 1
            active().updates[self.num_batches_tracked] = batches.value
            share = 1 / batches if share is None else share
        return F.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, is_training, share, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Batch norm of (N, C) or (N, C, L): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch norm of (N, C, H, W): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of (N, C, D, H, W): running statistics in inference, the batch's own under `vjp`."""

    _ndims = (5,)


class _InstanceNorm(_ByChannel):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
    ) -> None:
        self._set_affine((integer("num_features", num_features, 1),), eps, affine, bias)
        self._set_channels(num_features, momentum, track_running_stats)

    def forward(self, x: Any) -> Any:
        vectors = self.running_mean, self.running_var, self.weight, self.bias
        settings = active().is_training or self.running_mean is None, self.momentum or 0.0, self.eps
        return Traced(
            batched(floats_of(x), self._rank, lambda y: F.instance_norm(Traced(y), *vectors, *settings).value)
        )


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, L)."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, H, W)."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, D, H, W)."""

    _rank = 3


def _as_shape(normalized_shape: int | Sequence[int]) -> Shape:
    return as_shape(
        "normalized_shape", normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    )


class RMSNorm(Module):
    """Divides by the root mean square of the last axes, which have `normalized_shape`."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = _as_shape(normalized_shape), None if eps is None else real("eps", eps, 0)
        self.weight = Parameter(np.ones(self.normalized_shape, np.float32)) if elementwise_affine else None

    def forward(self, x: Any) -> Any:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LayerNorm(_Affine):
    """Normalises over the last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape = _as_shape(normalized_shape)
        self._set_affine(self.normalized_shape, eps, elementwise_affine, bias)

    def forward(self, x: Any) -> Any:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(_Affine):
    """Normalises each sample's groups of channels."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, bias: bool = True
    ) -> None:
        self.num_groups = integer("num_groups", num_groups, 1)
        self.num_channels = integer("num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise ShapeError(f"num_groups: expected a divisor of the {num_channels} channels, got {num_groups}")
        self._set_affine((num_channels,), eps, affine, bias)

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
