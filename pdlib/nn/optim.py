"""Optimisers, with PyTorch's update rules. A whole step is one plan."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pdlib.desc.checks import flag, real
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph.constants import replace
from pdlib.nn.module import Module
from pdlib.plan.cache import planned
from pdlib.tracing.arrays import F32

__all__ = ["SGD", "Adam", "Optimizer"]

Tensors = tuple[tuple[Any, ...], ...]


class Optimizer(ABC):
    """Updates the parameters of `model`. The base of `SGD` and `Adam`."""

    def __init__(self, model: Module, lr: float, weight_decay: float) -> None:
        if not isinstance(model, Module):
            raise ArgumentError(f"model: expected an nn.Module, got {type(model).__name__}")
        self.model, self.lr, self.weight_decay = model, lr, real("weight_decay", weight_decay, 0)
        self.state: dict[str, tuple[Any, ...]] = {}

    @property
    def lr(self) -> float:
        """The learning rate. It may be changed between steps."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = real("lr", lr, 0)

    def step(self, grads: Mapping[str, Any]) -> None:
        """Update the parameters that `grads` names: all of them or, on an error, none."""
        if not isinstance(grads, Mapping):
            raise ArgumentError(f"grads: expected a mapping from names to arrays, got {type(grads).__name__}")
        parameters = [self.model.get_parameter(name) for name in grads]
        if len(set(parameters)) < len(parameters):
            raise ArgumentError(f"grads: expected one name for each shared parameter, got {list(grads)}")
        tensors = tuple(
            (parameter.state.array, parameter.checked(name, gradient), *self.state.get(name, ()))
            for parameter, (name, gradient) in zip(parameters, grads.items(), strict=True)
        )
        results = self._updated(list(grads), tensors) if tensors else ()
        state = self.state | {name: result[1:] for name, result in zip(grads, results, strict=True)}
        replace({at: result[0] for at, result in zip(parameters, results, strict=True)}, [(self, "state", state)])

    @abstractmethod
    def _updated(self, names: list[str], tensors: Tensors) -> Tensors:
        """From each parameter's values, gradient and state, its new values and state."""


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

    def _updated(self, names: list[str], tensors: Tensors) -> Tensors:
        settings = self.momentum, self.dampening, self.weight_decay, self.nesterov
        return _descend(_vector(-self.lr), tensors, *settings)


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
        self.steps_taken: Counter[str] = Counter()

    def _updated(self, names: list[str], tensors: Tensors) -> Tensors:
        first, second = 1 - np.array(self.betas)[:, None] ** [self.steps_taken[name] + 1 for name in names]
        decoupled = self.weight_decay if self.decoupled_weight_decay else 0.0
        # The two bias corrections, moved into the step size and the epsilon.
        factors = np.array([-self.lr * np.sqrt(second) / first, self.eps * np.sqrt(second)], F32)
        kept = _vector(1 - self.lr * decoupled) if decoupled else None
        results = _adam(factors, tensors, kept, self.weight_decay - decoupled, *self.betas)
        self.steps_taken.update(names)
        return results


def _vector(number: float) -> Array:
    """A number that changes from step to step goes in as an array, so that it needs no new plan."""
    return np.array([number], F32)


def _scaled(values: Any, factor: float) -> Any:
    return values if factor == 1 else values * _vector(factor)


def _average(old: Any, new: Any, beta: float) -> Any:
    """`beta * old + (1 - beta) * new` as one chain, which fuses, and with no difference, which would lose digits."""
    return (_scaled(new, (1 - beta) / beta) + old) * beta if beta else new


def _each_flat(rule: Callable[..., tuple[Any, ...]], tensors: Tensors) -> Tensors:
    """`rule(index, values, gradient, *state)` for each parameter, on flat views."""
    for values, _, *state in tensors:
        if state and state[0].shape != values.shape:
            raise ShapeError(
                f"model: expected a parameter of shape {state[0].shape} as at the last step, got {values.shape}. "
                "Make a new optimiser."
            )
    return tuple(
        tuple(result.reshape(arrays[0].shape) for result in rule(index, *(array.reshape(-1) for array in arrays)))
        for index, arrays in enumerate(tensors)
    )


@planned
def _descend(step: Any, tensors: Tensors, momentum: float, dampening: float, decay: float, nesterov: bool) -> Tensors:
    def rule(index: int, values: Any, gradient: Any, velocity: Any = None) -> tuple[Any, ...]:
        if decay:
            gradient = _scaled(values, decay) + gradient
        if not momentum:
            return (gradient * step + values,)
        velocity = gradient if velocity is None else _scaled(velocity, momentum) + _scaled(gradient, 1 - dampening)
        return (_scaled(velocity, momentum) + gradient if nesterov else velocity) * step + values, velocity

    return _each_flat(rule, tensors)


@planned
def _adam(factors: Any, tensors: Tensors, kept: Any, decay: float, first: float, second: float) -> Tensors:
    def rule(index: int, values: Any, gradient: Any, mean: Any = 0.0, square: Any = 0.0) -> tuple[Any, ...]:
        if decay:
            gradient = _scaled(values, decay) + gradient
        mean, square = _average(mean, gradient, first), _average(square, gradient * gradient, second)
        step, eps = factors[:, index : index + 1]
        return mean / (np.sqrt(square) + eps) * step + (values if kept is None else values * kept), mean, square

    return _each_flat(rule, tensors)
