"""Layers that work element by element or along one axis. `inplace` is accepted and has no effect."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pdlib.desc.checks import integer, real
from pdlib.nn import functional as F
from pdlib.nn.module import Module
from pdlib.tracing.parameter import Parameter


class _Plain(Module):
    """Calls a function that has no settings."""

    _function: Callable[..., Any]

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return type(self)._function(x)


class ReLU(_Plain):
    """`max(x, 0)`."""

    _function = F.relu


class ReLU6(_Plain):
    """`x`, clipped to [0, 6]."""

    _function = F.relu6


class SiLU(_Plain):
    """`x * sigmoid(x)`."""

    _function = F.silu


class Mish(_Plain):
    """`x * tanh(softplus(x))`."""

    _function = F.mish


class Sigmoid(_Plain):
    """`1 / (1 + exp(-x))`."""

    _function = F.sigmoid


class Tanh(_Plain):
    """The hyperbolic tangent."""

    _function = F.tanh


class Hardsigmoid(_Plain):
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""

    _function = F.hardsigmoid


class Hardswish(_Plain):
    """`x * hardsigmoid(x)`."""

    _function = F.hardswish


class LeakyReLU(Module):
    """`x if x > 0 else negative_slope * x`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Any:
        return F.leaky_relu(x, self.negative_slope)


class Hardtanh(Module):
    """`x`, clipped to a range."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val = min_val, max_val

    def forward(self, x: Any) -> Any:
        return F.hardtanh(x, self.min_val, self.max_val)


class ELU(Module):
    """`x if x > 0 else alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Any:
        return F.elu(x, self.alpha)


class GELU(Module):
    """The Gaussian error linear unit, exactly or with `approximate="tanh"`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Any:
        return F.gelu(x, self.approximate)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Any) -> Any:
        return F.softplus(x, self.beta, self.threshold)


class Softmax(Module):
    """`exp(x) / sum(exp(x))` along `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return F.softmax(x, _softmax_axis(x, self.dim))


class LogSoftmax(Module):
    """The logarithm of softmax along `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return F.log_softmax(x, _softmax_axis(x, self.dim))


class PReLU(Module):
    """Leaky relu with one learned slope, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = Parameter(np.full(integer("num_parameters", num_parameters, 1), real("init", init), np.float32))

    def forward(self, x: Any) -> Any:
        return F.prelu(x, self.weight)


class Dropout(Module):
    """Under `vjp`, zeroes elements at the rate `p` and scales up the rest. Does nothing in inference."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = real("p", p, 0, 1)

    def forward(self, x: Any) -> Any:
        return F.dropout(x, self.p)


def _softmax_axis(x: Any, dim: int | None) -> int:
    """PyTorch's choice where none is given."""
    return int(np.ndim(x) not in (0, 1, 3)) if dim is None else dim
