"""Initial weights. Each function replaces the values of a parameter, or fills an array, and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from pdlib.desc.array_ops.random import generator, seed_generator
from pdlib.desc.checks import MAX_NDIM, Shape, expect_ndim, integer, one_of, real
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import ArgumentError
from pdlib.graph.constants import Deferred, replace
from pdlib.tracing.parameter import Parameter, give_values

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Target = TypeVar("Target", bound=Parameter | Array)

_FEWEST_DEFERRED = 2**16
_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_GAINS = dict.fromkeys(["linear", "sigmoid", *_CONVOLUTIONS], 1.0) | {"tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout, `F.randn_like` and `F.rand_like` repeatable."""
    seed_generator(integer("seed", seed, 0, 2**64, ArgumentError))


def _adopted(values: Array) -> Parameter:
    """A parameter that takes over a fresh f32 array, where `Parameter(values)` would copy it."""
    replace({(parameter := Parameter(())): values})
    return parameter


def drawn(shape: Shape, draw: Callable[[np.random.Generator, Shape], Array]) -> Parameter:
    """A parameter of random f32 values. A large one is drawn at its first use, which a checkpoint forestalls."""
    shape = MemoryDesc(shape).shape
    if math.prod(shape) < _FEWEST_DEFERRED:
        return _adopted(draw(generator(), shape))
    seed, parameter = generator().integers(2**63), Parameter(())
    parameter.state = Deferred(shape, lambda: draw(np.random.default_rng(seed), shape))
    return parameter


def new_uniform(shape: Shape, fan_in: float) -> Parameter:
    """PyTorch's default for weights and biases: uniform within `1 / sqrt(fan_in)` of zero."""

    def draw(rng: np.random.Generator, shape: Shape) -> Array:
        values = rng.random(shape, np.float32)
        values -= 0.5
        values *= 2 / math.sqrt(fan_in) if fan_in else 0
        return values

    return drawn(shape, draw)


def _filled(tensor: Target, make: Callable[[Shape], Any]) -> Target:
    if isinstance(tensor, Parameter):
        give_values({tensor: ("tensor", make(tensor.shape))})
    elif isinstance(tensor, np.ndarray) and tensor.flags.writeable:
        tensor[...] = make(tensor.shape)
    else:
        found = "a read-only array" if isinstance(tensor, np.ndarray) else type(tensor).__name__
        raise ArgumentError(f"tensor: expected a Parameter such as `layer.weight`, or a writable array, got {found}")
    return tensor


def constant_(tensor: Target, val: float) -> Target:
    """`val` everywhere."""
    real("val", val)
    return _filled(tensor, lambda shape: np.broadcast_to(val, shape))


def zeros_(tensor: Target) -> Target:
    """0 everywhere."""
    return constant_(tensor, 0)


def ones_(tensor: Target) -> Target:
    """1 everywhere."""
    return constant_(tensor, 1)


def uniform_(tensor: Target, a: float = 0.0, b: float = 1.0) -> Target:
    """Uniform values from `a` to `b`."""
    low, high = real("a", a), real("b", b, a)
    return _filled(tensor, lambda shape: generator().random(shape, np.float32) * (high - low) + low)


def normal_(tensor: Target, mean: float = 0.0, std: float = 1.0) -> Target:
    """Normal values."""
    mean, std = real("mean", mean), real("std", std, 0)
    return _filled(tensor, lambda shape: generator().standard_normal(shape, np.float32) * std + mean)


def trunc_normal_(tensor: Target, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Target:
    """Normal values that lie from `a` to `b`. Those are values, not multiples of `std`."""
    normal = NormalDist(real("mean", mean), real("std", std, math.ulp(0)))
    low, high = real("a", a), real("b", b, a)
    shares = np.clip([normal.cdf(low), normal.cdf(high)], 2**-53, 1 - 2**-53)

    def draw(shape: Shape) -> Array:
        # Those that fall outside are drawn again through the inverse distribution, which is exact but slow.
        values = np.asarray(generator().normal(mean, std, shape))
        is_outside = (values < low) | (values > high)
        again = generator().uniform(shares[0], shares[1], np.count_nonzero(is_outside))
        values[is_outside] = np.clip([normal.inv_cdf(share) for share in again.tolist()], low, high)
        return values

    return _filled(tensor, draw)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that makes up for a nonlinearity. `param` is the slope of "leaky_relu"."""
    if one_of("nonlinearity", nonlinearity, (*_GAINS, "leaky_relu")) in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(2 / (1 + (0.01 if param is None else real("param", param)) ** 2))


def _fans(tensor: Any) -> dict[str, int]:
    expect_ndim("tensor", shape := np.shape(tensor), 2, MAX_NDIM)
    return {"fan_in": math.prod(shape[1:]) or 1, "fan_out": shape[0] * math.prod(shape[2:]) or 1}


def _xavier_deviation(tensor: Any, gain: float) -> float:
    return real("gain", gain, 0) * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_deviation(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[one_of("mode", mode, ("fan_in", "fan_out"))])


def xavier_uniform_(tensor: Target, gain: float = 1.0) -> Target:
    """Uniform values with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Target, gain: float = 1.0) -> Target:
    """Normal values with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, _xavier_deviation(tensor, gain))


def kaiming_uniform_(tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Target:
    """Uniform values with the deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Target:
    """Normal values with the deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Target, gain: float = 1) -> Target:
    """`gain` times a random matrix with orthonormal rows or columns. Axes after the first count as one."""

    def draw(shape: Shape) -> Any:
        expect_ndim("tensor", shape, 2, MAX_NDIM)
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(generator().standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diagonal(r)) * real("gain", gain)  # without the signs, some matrices would be likelier
        return (q if rows >= columns else q.T).reshape(shape)

    return _filled(tensor, draw)
