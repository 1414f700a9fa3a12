"""An optimiser's groups of parameters, and their options."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from pdlib.desc.checks import flag, real
from pdlib.errors import ArgumentError
from pdlib.nn.module import Module
from pdlib.tracing.parameter import Parameter

Group = dict[str, Any]


def _betas(name: str, betas: Any) -> tuple[float, ...]:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise ArgumentError(f"{name}: expected two numbers, got {betas!r}")
    return tuple(real(name, beta, 0, math.nextafter(1, 0)) for beta in betas)


CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("lr", "weight_decay", "momentum", "eps"), partial(real, low=0)),
    **dict.fromkeys(("nesterov", "amsgrad", "maximize", "decoupled_weight_decay"), flag),
    "dampening": partial(real, low=0, high=1),
    "betas": _betas,
}


def checked_groups(model: Module, groups: Any, defaults: Group) -> list[Group]:
    """Copies of `groups` with every option, and with all the names of each parameter or else None as "params"."""
    if not isinstance(groups, list | tuple) or not groups or not all(isinstance(at, Mapping) for at in groups):
        raise ArgumentError(f"param_groups: expected a list of dicts, got {groups!r}")
    checked = [_checked(model, defaults | dict(group), defaults) for group in groups]
    seen: set[str | None] = set()
    for group in checked:
        if again := seen.intersection(members := members_of(group)):
            raise ArgumentError(f"param_groups: expected each parameter once, got {again.pop() or 'the rest'!r} twice")
        seen.update(members)
    return checked


def members_of(group: Group) -> list[Any]:
    """The names in a checked group. None stands for all that no other group has."""
    return [None] if group["params"] is None else list(group["params"])


def _checked(model: Module, group: Group, defaults: Group) -> Group:
    group |= {name: CHECKS[name](name, group[name]) for name in defaults}
    if group.get("nesterov") and (not group["momentum"] or group["dampening"]):
        found = f"{group['momentum']} and {group['dampening']}"
        raise ArgumentError(f"nesterov: expected a momentum and no dampening, got {found}")
    return group | {"params": None if group.get("params") is None else _names(model, group["params"])}


def _names(model: Module, params: Any) -> list[str]:
    named = dict(model.named_parameters(remove_duplicate=False))
    known, chosen = set(named.values()), set[Parameter]()
    for item in [params] if isinstance(params, str | Parameter) or not isinstance(params, Iterable) else params:
        parameter = named.get(item) if isinstance(item, str) else item
        if not isinstance(parameter, Parameter) or parameter not in known:
            raise ArgumentError(f"params: expected parameters of the model, or their names, got {item!r}")
        chosen.add(parameter)
    return [name for name, parameter in named.items() if parameter in chosen]
