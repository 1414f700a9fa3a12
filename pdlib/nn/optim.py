"""Optimisers, with PyTorch's update rules. Each update is a plan."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdlib.desc.checks import flag, real
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph.cache import planned
from pdlib.graph.tree import F32, as_f32, expect_shape
from pdlib.nn.module import Module

__all__ = ["SGD", "Adam", "Optimizer"]


class Optimizer:
    """Updates the parameters of `model`. `lr` may be changed between steps."""

    def __init__(self, model: Module, lr: float, weight_decay: float) -> None:
        if not isinstance(model, Module):
            raise ArgumentError(f"model: expected an nn.Module, got {type(model).__name__}")
        self.model, self.lr, self.weight_decay = model, real("lr", lr, 0), real("weight_decay", weight_decay, 0)
        self.state: dict[str, tuple[Any, ...]] = {}

    def step(self, grads: Mapping[str, Any]) -> None:
        """Update the parameters that `grads` names: all of them or, on an error, none."""
        if not isinstance(grads, Mapping):
            raise ArgumentError(f"grads: expected a mapping from names to arrays, got {type(grads).__name__}")
        parameters = {name: self.model.get_parameter(name) for name in grads}
        flat = [
            expect_shape(name, as_f32(name, grads[name]), at.array.shape).reshape(-1) for name, at in parameters.items()
        ]
        for (name, parameter), gradient in zip(parameters.items(), flat, strict=True):
            values = parameter.state.array
            parameter.adopt(self._updated(name, values.reshape(-1), gradient).reshape(values.shape))

    def _updated(self, name: str, values: Array, gradient: Array) -> Array:
        raise NotImplementedError


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is not 0."""

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay)
        self.momentum, self.dampening = real("momentum", momentum, 0), real("dampening", dampening, 0, 1)
        self.nesterov = flag("nesterov", nesterov)
        if nesterov and (not momentum or dampening):
            raise ArgumentError(f"nesterov: expected a momentum and no dampening, got {momentum} and {dampening}")

    def _updated(self, name: str, values: Array, gradient: Array) -> Array:
        settings = self.momentum, self.dampening, self.weight_decay, self.nesterov
        (velocity,) = self.state.get(name, (None,))
        updated, velocity = _descend(values, gradient, velocity, _vector(-self.lr), *settings)
        self.state[name] = (velocity,)
        return updated  # type: ignore[no-any-return]


class Adam(Optimizer):
    """Adam. With `decoupled_weight_decay` it is AdamW."""

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ArgumentError(f"betas: expected two numbers, got {betas!r}")
        self.betas = tuple(real("betas", beta, 0, math.nextafter(1, 0)) for beta in betas)
        self.eps = real("eps", eps, 0)
        self.decoupled_weight_decay = flag("decoupled_weight_decay", decoupled_weight_decay)

    def _updated(self, name: str, values: Array, gradient: Array) -> Array:
        count, mean, square = self.state.get(name) or (0, np.zeros_like(values), np.zeros_like(values))
        first, second = (1 - beta ** (count + 1) for beta in self.betas)
        # The two bias corrections, moved into the step size and the epsilon.
        step, eps = _vector(-self.lr * math.sqrt(second) / first), _vector(self.eps * math.sqrt(second))
        is_decoupled = self.decoupled_weight_decay and self.weight_decay
        kept, decay = (_vector(1 - self.lr * self.weight_decay), 0.0) if is_decoupled else (None, self.weight_decay)
        updated, mean, square = _adam(values, gradient, mean, square, step, eps, kept, decay, *self.betas)
        self.state[name] = count + 1, mean, square
        return updated  # type: ignore[no-any-return]


def _vector(number: float) -> Array:
    """A number that changes from step to step goes in as an array, so that it needs no new plan."""
    return np.array([number], F32)


def _scaled(values: Any, factor: float) -> Any:
    return values if factor == 1 else values * _vector(factor)


@planned
def _descend(
    values: Any,
    gradient: Any,
    velocity: Any,
    step: Any,
    momentum: float,
    dampening: float,
    decay: float,
    nesterov: bool,
) -> tuple[Any, Any]:
    if decay:
        gradient = _scaled(values, decay) + gradient
    if not momentum:
        return gradient * step + values, None
    velocity = gradient if velocity is None else _scaled(velocity, momentum) + _scaled(gradient, 1 - dampening)
    return (_scaled(velocity, momentum) + gradient if nesterov else velocity) * step + values, velocity


@planned
def _adam(
    values: Any,
    gradient: Any,
    mean: Any,
    square: Any,
    step: Any,
    eps: Any,
    kept: Any,
    decay: float,
    first: float,
    second: float,
) -> tuple[Any, Any, Any]:
    if decay:
        gradient = _scaled(values, decay) + gradient
    mean = (mean - gradient) * first + gradient
    square = (gradient * gradient - square) * (1 - second) + square
    return mean / (np.sqrt(square) + eps) * step + (values if kept is None else values * kept), mean, square
