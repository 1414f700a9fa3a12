"""Optimisers, with PyTorch's update rules. A step runs one plan for each group of parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdlib.nn.groups import Group
from pdlib.nn.module import Module
from pdlib.nn.optimizer import Optimizer, Option, Update

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is not 0."""

    _STATE = ("momentum_buffer",)
    momentum, dampening, nesterov = Option(), Option(), Option()

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        param_groups: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        options = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov, "maximize": maximize}
        super().__init__(model, param_groups, lr=lr, weight_decay=weight_decay, **options)

    def _update(self, group: Group, step: int, has_state: bool) -> Update:
        numbers = group["lr"], group["weight_decay"], group["momentum"], 1 - group["dampening"] if has_state else 1
        settings = group["maximize"], group["weight_decay"] > 0, group["nesterov"]
        return Update(_descend, numbers, settings, int(group["momentum"] > 0))


def _descend(
    numbers: Sequence[Any],
    maximize: bool,
    decays: bool,
    nesterov: bool,
    values: Any,
    gradient: Any,
    velocity: Any = None,
) -> tuple[Any, ...]:
    lr, decay, momentum, share = numbers
    gradient = -gradient if maximize else gradient
    gradient = gradient + decay * values if decays else gradient
    if velocity is None:
        return (values - lr * gradient,)
    velocity = momentum * velocity + share * gradient
    return values - lr * (gradient + momentum * velocity if nesterov else velocity), velocity


class Adam(Optimizer):
    """Adam. With `decoupled_weight_decay` it is AdamW."""

    _STATE = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    betas, eps, amsgrad, decoupled_weight_decay = Option(), Option(), Option(), Option()

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        param_groups: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(model, param_groups, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, **flags)

    def _update(self, group: Group, step: int, has_state: bool) -> Update:
        lr, (first, second) = group["lr"], group["betas"]
        decay, kept = (
            (0, 1 - lr * group["weight_decay"]) if group["decoupled_weight_decay"] else (group["weight_decay"], 1)
        )
        # Both bias corrections go into the step size and the epsilon.
        root = math.sqrt(1 - second**step)
        numbers = lr * root / (1 - first**step), group["eps"] * root, decay, kept, first, 1 - first, second, 1 - second
        return Update(_adam, numbers, (group["maximize"], decay > 0), 2 + group["amsgrad"])


def _adam(
    numbers: Sequence[Any], maximize: bool, decays: bool, values: Any, gradient: Any, mean: Any, square: Any, *peak: Any
) -> tuple[Any, ...]:
    size, eps, decay, kept, first, first_rest, second, second_rest = numbers
    gradient = -gradient if maximize else gradient
    gradient = gradient + decay * values if decays else gradient
    mean = first * mean + first_rest * gradient
    square = second * square + second_rest * gradient * gradient
    peak = tuple(np.maximum(old, square) for old in peak)
    return kept * values - size * mean / (np.sqrt(peak[0] if peak else square) + eps), mean, square, *peak


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and stays out of the averages."""

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        param_groups: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        options: dict[str, Any] = {"maximize": maximize, "param_groups": param_groups}
        super().__init__(model, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)
