"""What all optimisers share: groups of parameters, a step that is all or nothing, and saving."""

import copy
import gc
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pdlib.desc.checks import integer
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, DTypeError, ShapeError
from pdlib.graph.constants import replace
from pdlib.nn.groups import CHECKS, Group, checked_groups, members_of
from pdlib.nn.module import Module, in_training
from pdlib.nn.stored_formats import current_optimizer_state
from pdlib.nn.whole_model import is_ready, run_as_plan
from pdlib.tracing.arrays import F32
from pdlib.tracing.parameter import FORMAT_VERSION, Parameter


class Update(NamedTuple):
    """`rule(numbers, *settings, values, gradient, *state)` gives a parameter's new values and its `kept` arrays.

    The numbers are data, so they may change at every step with no new plan. State starts as zeros.
    """

    rule: Callable[..., tuple[Any, ...]]
    numbers: tuple[float, ...]
    settings: tuple[Hashable, ...]
    kept: int


class Option:
    """An option as an attribute of the optimiser, for as long as all groups agree on it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else self._shared(optimizer)

    def __set__(self, optimizer: Any, value: Any) -> None:
        self._shared(optimizer)
        checked = CHECKS[self._name](self._name, value)
        for group in optimizer.param_groups:
            group[self._name] = checked

    def _shared(self, optimizer: Any) -> Any:
        first, *others = values = [group[self._name] for group in optimizer.param_groups]
        if any(other != first for other in others):
            raise ArgumentError(f"{self._name}: expected one value for all groups, got {values}. Use `param_groups`")
        return first


class Optimizer(ABC):
    """Updates the parameters of a model. The base of `SGD`, `Adam` and `AdamW`.

    `param_groups` is a list of dicts. Each has "params", as parameters or their names, and options of its own, which
    may be changed between steps. One without "params" takes all the rest; otherwise those are left alone.
    """

    __module__ = "pdlib.nn.optim"
    _STATE: tuple[str, ...]  # PyTorch's names for the arrays that a parameter may have
    _may_be_apart = False

    lr, weight_decay, maximize = Option(), Option(), Option()

    def __init__(self, model: Module, param_groups: Sequence[Mapping[str, Any]] | None, **defaults: Any) -> None:
        if not isinstance(model, Module):
            raise ArgumentError(f"model: expected an nn.Module, got {type(model).__name__}")
        self._model, self._defaults = model, defaults
        self._state: dict[str, tuple[int, tuple[Array, ...]]] = {}  # the steps taken, and the arrays
        self.param_groups = self._accepted([{}] if param_groups is None else param_groups)

    @property
    def model(self) -> Module:
        """The model that is trained."""
        self._may_be_apart = False  # whoever asks for it sees what is trained
        return self._model

    def _accepted(self, groups: Any) -> list[Group]:
        """Make `groups` the ones in force. Returns a copy for the caller to change."""
        checked = checked_groups(self._model, groups, self._defaults)
        self._positions = {name: at for at, group in enumerate(checked) for name in members_of(group)}
        self._groups = checked
        return [group | {"params": copy.copy(group["params"])} for group in checked]

    def _current_groups(self) -> list[Group]:
        """`param_groups`, checked again if it has changed."""
        with suppress(TypeError):  # from comparing a name with a parameter that has taken its place
            if self.param_groups == self._groups:
                return self._groups
        for group, checked in zip(self.param_groups, self._accepted(self.param_groups), strict=True):
            group.update(checked)
        return self._groups

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add a group to `param_groups`."""
        self.param_groups.append(checked_groups(self._model, [*self.param_groups, param_group], self._defaults)[-1])

    def step(self, grads: Mapping[str, Any]) -> None:
        """Update the parameters that `grads` names: all of them, with their state, or on an error none."""
        if not isinstance(grads, Mapping):
            raise ArgumentError(f"grads: expected a mapping from names to arrays, got {type(grads).__name__}")
        if self._may_be_apart:
            self._expect_own_model()
        groups, rest, state = self._current_groups(), self._positions.get(None), dict(self._state)
        named = {name: self._model.get_parameter(name) for name in grads}
        if len(set(named.values())) < len(named):
            raise ArgumentError(f"grads: expected one name for each shared parameter, got {list(grads)}")
        batches: dict[tuple[int, int, int], list[str]] = {}  # parameters with the same options and history
        for name in named:
            if (position := self._positions.get(name, rest)) is not None:
                steps, held = state.get(name, (0, ()))
                batches.setdefault((position, steps, len(held)), []).append(name)
        values = {}
        for (position, steps, count), names in batches.items():
            update = self._update(groups[position], steps + 1, count > 0)
            arrays = [np.array(update.numbers, F32)]
            for name in names:
                arrays += _tensors(name, named[name], grads[name], state[name][1] if count else (), update.kept)
            results = run_as_plan(_for_each, arrays, update.rule, update.settings, update.kept)
            for name, result in zip(names, results, strict=True):
                values[named[name]], state[name] = result[0], (steps + 1, result[1:])
        replace(values, [(self, "_state", state)])

    @abstractmethod
    def _update(self, group: Group, step: int, has_state: bool) -> Update:
        """What the step with this number does to the parameters of `group`."""

    def state_dict(self) -> dict[str, Any]:
        """`{"state": ..., "param_groups": ...}` in plain arrays and numbers. The state is keyed by parameter name."""
        state = {
            name: {"step": steps} | {key: array.copy() for key, array in zip(self._STATE, arrays, strict=False)}
            for name, (steps, arrays) in self._state.items()
        }
        return {"state": state, "param_groups": copy.deepcopy(self._current_groups())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the groups and a copy of the state from `state_dict()`: all of it or, on an error, none."""
        if not isinstance(state_dict, Mapping) or set(state_dict) != {"state", "param_groups"}:
            found = list(state_dict) if isinstance(state_dict, Mapping) else type(state_dict).__name__
            raise ArgumentError(f"state_dict: expected the keys 'state' and 'param_groups', got {found}")
        groups = checked_groups(self._model, state_dict["param_groups"], self._defaults)
        if missing := [name for name in self._defaults for group in state_dict["param_groups"] if name not in group]:
            raise ArgumentError(f"state_dict: expected the options of {type(self).__name__}, got no {missing[0]!r}")
        state = {}
        for name, saved in state_dict["state"].items():
            parameter, keys = self._model.get_parameter(name), self._STATE[: len(saved) - 1]
            if set(saved) != {"step", *keys}:
                raise ArgumentError(f"state_dict: expected {['step', *self._STATE]} for {name!r}, got {list(saved)}")
            arrays = tuple(parameter.checked(f"{name}: {key}", saved[key]).copy() for key in keys)
            state[name] = integer(f"{name}: step", saved["step"], 0, 2**63, ArgumentError), arrays
        replace({}, [(self, "_state", state), (self, "param_groups", groups)])

    def _expect_own_model(self) -> None:
        """Refuse to train a copy that only this optimiser holds, while its twin makes the gradients."""
        if _is_held_once(self) and id(self._model) not in in_training and _has_twin(self._model):
            gc.collect()  # the twin may be garbage
            if _has_twin(self._model):
                raise ArgumentError(
                    "optimiser: expected to be pickled together with its model, got one with a hidden copy of it. "
                    "Save `optimiser.state_dict()` and load that into a new optimiser, or train `optimiser.model`"
                )
        self._may_be_apart = False

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: at for name, at in vars(self).items() if name not in ("_groups", "_positions", "_may_be_apart")}
        return kept | {"version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The groups are checked at the next step: a model that holds its optimiser is not whole yet.
        vars(self).update(current_optimizer_state(state), _groups=[], _may_be_apart=True)


def _is_held_once(optimizer: Optimizer) -> bool:
    lone = [object()]  # shows what this interpreter counts for one holder
    return sys.getrefcount(optimizer._model) <= sys.getrefcount(lone[0])


def _has_twin(model: Module) -> bool:
    def shapes(module: Module) -> list[Any]:
        return [(name, parameter.shape) for name, parameter in module.named_parameters()]

    return any(shapes(other) == shapes(model) for other in list(in_training.values()))


def _tensors(name: str, parameter: Parameter, gradient: Any, held: tuple[Array, ...], kept: int) -> list[Array]:
    """A parameter's values, its gradient and `kept` arrays of state, ready for a plan."""
    values = parameter.state.array
    if values.dtype != F32:
        raise DTypeError(f"{name}: expected a float32 parameter, got {values.dtype}")
    if not is_ready(gradient) or gradient.shape != values.shape:
        gradient = parameter.checked(name, gradient)
    if held and held[0].shape != values.shape:
        raise ShapeError(
            f"model: expected a parameter of shape {held[0].shape} as at the last step, got {values.shape}. "
            "Make a new optimiser."
        )
    if len(held) != kept:
        held = (*held, *(np.zeros(values.shape, F32) for _ in range(kept)))[:kept]
    return [values, gradient, *held]


def _for_each(arrays: Sequence[Any], rule: Callable[..., Any], settings: tuple[Any, ...], kept: int) -> Any:
    """`rule` for each parameter. On flat views, one kernel serves every shape."""
    numbers = [number.reshape(1) for number in arrays[0]]
    each = [arrays[start : start + 2 + kept] for start in range(1, len(arrays), 2 + kept)]
    return tuple(
        tuple(result.reshape(own[0].shape) for result in rule(numbers, *settings, *(at.reshape(-1) for at in own)))
        for own in each
    )
