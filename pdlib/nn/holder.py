"""What a module holds: other modules, parameters and buffers, under dotted names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from pdlib.desc.checks import flag
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph.constants import current_states
from pdlib.graph.trace import current
from pdlib.tracing.arrays import as_array
from pdlib.tracing.parameter import Parameter, give_values
from pdlib.tracing.traced import fixed_copy
from pdlib.tracing.watching import Observed


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` found no array for, and the arrays that it had no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Holder(Observed):
    """The part of `Module` that computes nothing."""

    _pdlib_children: list[str]  # the names of the attributes that are modules
    _persistent: Mapping[str, bool] = {}  # for each registered buffer, whether `state_dict` has it

    def add_module(self, name: str, module: Holder) -> None:
        """Hold `module` as the attribute `name`."""
        if not isinstance(module, Holder):
            raise ArgumentError(f"modules: expected instances of nn.Module, got {module!r}")
        setattr(self, self._checked_name("modules", name), module)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Hold a copy of `tensor` as the attribute `name`. It is not trained; if `persistent`, `state_dict` has it."""
        buffer = None if tensor is None else Parameter(as_array("tensor", tensor), requires_grad=False)
        self._persistent = {**self._persistent, self._checked_name("name", name): flag("persistent", persistent)}
        setattr(self, name, buffer)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Hold `param` as the attribute `name`."""
        if not isinstance(param, Parameter | None):
            raise ArgumentError(f"param: expected an nn.Parameter or None, got {type(param).__name__}")
        setattr(self, self._checked_name("name", name), param)

    def _checked_name(self, argument: str, name: str) -> str:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(f"{argument}: expected names without dots that no method has, got {name!r}")
        return name

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The modules that are attributes of this one."""
        return ((name, vars(self)[name]) for name in self._pdlib_children)

    def children(self) -> Iterator[Any]:
        """The modules that are attributes of this one. A shared one comes once."""
        return iter({id(child): child for _, child in self.named_children()}.values())

    def named_modules(self, *, remove_duplicate: bool = True) -> Iterator[tuple[str, Any]]:
        """This module, named "", and all inside it by their dotted names. By default a shared one comes once."""
        stack: list[tuple[str, Holder, tuple[int, ...]]] = [("", self, ())]
        seen: set[int] = set()
        while stack:
            name, module, parents = stack.pop()
            if id(module) not in (seen if remove_duplicate else parents):
                seen.add(id(module))
                yield name, module
                children = reversed(list(module.named_children()))
                stack += [(f"{name}.{key}".lstrip("."), child, (*parents, id(module))) for key, child in children]

    def modules(self) -> Iterator[Any]:
        """This module and all inside it. A shared one comes once."""
        return (module for _, module in self.named_modules())

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module inside this one, children before their parents, and on this one. Returns it."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _named_state(self, only_persistent: bool = False, recurse: bool = True) -> dict[str, Parameter]:
        return {
            f"{prefix}.{name}".lstrip("."): value
            for prefix, module in (self.named_modules(remove_duplicate=False) if recurse else [("", self)])
            for name, value in vars(module).items()
            if isinstance(value, Parameter)
            and not (only_persistent and value.is_buffer and module._persistent.get(name) is False)
        }

    def _named(self, is_buffer: bool, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Parameter]]:
        seen: set[Parameter] = set()
        for name, parameter in self._named_state(recurse=recurse).items():
            if parameter.is_buffer == is_buffer and not (remove_duplicate and parameter in seen):
                seen.add(parameter)
                yield name, parameter

    def named_parameters(
        self, *, recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, frozen ones included, but no buffers. By default a shared one has just its first name."""
        return self._named(False, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, frozen ones included, but no buffers."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, *, recurse: bool = True, remove_duplicate: bool = True) -> Iterator[tuple[str, Parameter]]:
        """The buffers, persistent or not. By default a shared one has just its first name."""
        return self._named(True, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Parameter]:
        """The buffers, persistent or not."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze all parameters, or train them again. Returns the module."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def get_parameter(self, name: str) -> Parameter:
        """The parameter under a dotted name."""
        found: Any = self
        for part in str(name).split("."):
            found = vars(found).get(part) if isinstance(found, Holder) else None
        if not isinstance(found, Parameter):
            raise ArgumentError(f"name: expected a key of state_dict(), got {name!r}")
        return found

    def state_dict(self) -> dict[str, Array]:
        """Every parameter and persistent buffer under PyTorch's key, read-only. Later changes leave them alone."""
        named = self._named_state(only_persistent=True)
        states = current_states(named.values())
        return {name: at.array if current.get() else states[at].array.view() for name, at in named.items()}

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True, assign: bool = False) -> IncompatibleKeys:
        """Copy `arrays` into the parameters: all of them or, on an error, none. `strict` wants every key to match.

        `assign=True` takes the arrays themselves where it can, and makes those read-only. That saves time and memory.
        """
        if not isinstance(arrays, Mapping):
            raise ArgumentError(f"arrays: expected a mapping from names to arrays, got {type(arrays).__name__}")
        state, given = self._named_state(only_persistent=True), set(arrays)
        loaded = {state[name] for name in given & state.keys()}
        missing = [name for name, at in state.items() if at not in loaded and not name.endswith("num_batches_tracked")]
        unexpected = [name for name in arrays if name not in state]
        if strict and (missing or unexpected):
            raise ArgumentError(
                f"arrays: expected the keys of state_dict(); missing {missing}, unexpected {unexpected}"
            )
        give_values({state[name]: (name, arrays[name]) for name in state if name in given}, flag("assign", assign))
        return IncompatibleKeys(missing, unexpected)

    def __setattr__(self, name: str, value: Any) -> None:
        held = vars(self).get(name)
        if isinstance(held, Parameter) and not isinstance(value, Parameter) and value is not None:
            give_values({held: (name, value)})
            return
        if name in self._persistent and isinstance(value, np.ndarray):  # it was registered as None
            value = Parameter(value, requires_grad=False)
        is_new_child = isinstance(value, Holder) and not isinstance(held, Holder)
        super().__setattr__(name, fixed_copy(value) if isinstance(value, np.ndarray) else value)
        if is_new_child and vars(self).get(name) is value:
            self._pdlib_children.append(name)
        elif isinstance(held, Holder) and not isinstance(value, Holder):
            self._pdlib_children.remove(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._persistent:
            self._persistent = {other: is_saved for other, is_saved in self._persistent.items() if other != name}
        if name in self._pdlib_children:
            self._pdlib_children.remove(name)
