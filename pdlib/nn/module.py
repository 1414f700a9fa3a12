"""The base of all layers and models."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.checks import flag
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, Error, UnimplementedError
from pdlib.graph.cache import PlanCache, tick
from pdlib.graph.parameter import Parameter
from pdlib.graph.plan import Plan, call_signature
from pdlib.graph.trace import Ranges, Trace, current
from pdlib.graph.training import Backward, TrainingPlan
from pdlib.graph.tree import F32

_PRIVATE = ("_children", "_plans", "_planned_in")


class Module:
    """Holds parameters and other modules as attributes, and computes `forward`.

    `forward` runs once for each input shape, on traced values; later calls run the plan that it gave.
    """

    _children: list[str]  # the names of the attributes that are modules
    _plans: PlanCache
    _planned_in: WeakValueDictionary[int, PlanCache]  # the caches whose plans hold this module's forward
    _winograd = True
    _int8_ranges: Ranges = {}

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(_children=[], _plans=PlanCache(), _planned_in=WeakValueDictionary())
        return module

    def forward(self, *arguments: Any, **options: Any) -> Any:
        """The computation. Subclasses define it; users call the module."""
        raise UnimplementedError(f"{type(self).__name__}: expected a forward method, found none")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Inference: arrays in, fresh arrays out."""
        if (trace := current.get()) is not None:
            return self._trace(trace, arguments, options)
        x = arguments[0] if len(arguments) == 1 and not options else None
        if type(x) is np.ndarray and x.dtype is F32 and (flags := x.flags).c_contiguous and flags.aligned:
            key, arrays = (x.shape, get_num_threads()), [x]  # the usual call, spared the general signature
        else:
            form, arrays = call_signature(arguments, options)
            is_usual = len(arguments) == len(arrays) == 1 and form == call_signature((arrays[0],), {})[0]
            key = arrays[0].shape if is_usual else form, get_num_threads()
        plan = self._plans.get(key)
        if plan is None:
            form = call_signature(arguments, options)[0]
            plan = self._plans.add(key, Plan(self, form, Trace(owner=self._plans)))
        plan.last_use = tick()
        return plan.run(arrays)

    def vjp(self, *arguments: Any, **options: Any) -> tuple[Any, Backward]:
        """The training pass, with batch statistics and dropout. Returns the result and the `backward` for it.

        `dx, grads = backward(dy)` gives the gradients of the positional arguments and of the parameters.
        """
        form, arrays = call_signature(arguments, options)
        key = "training", form, get_num_threads(), Parameter.switches
        plan: TrainingPlan | None = self._plans.get(key)
        if plan is None:
            trace = Trace(training=True, owner=self._plans)
            plan = self._plans.add(key, TrainingPlan(self, form, trace, dict(self.named_parameters())))
        plan.last_use = tick()
        return plan.run(arrays)

    def configure(self, *, winograd: bool) -> Self:
        """Allow or forbid Winograd convolution in this module and all inside it. Returns the module."""
        self._winograd = flag("winograd", winograd)
        return self

    def _trace(self, trace: Trace, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if id(self) not in trace.labels:
            for name, module in self.named_modules():
                trace.labels.setdefault(id(module), name)
                if trace.owner is not None:
                    module._planned_in[id(trace.owner)] = trace.owner
        outer = trace.label, trace.winograd
        trace.label, trace.winograd = trace.labels[id(self)] or trace.label, trace.winograd and self._winograd
        trace.ranges |= self._int8_ranges
        try:
            return self.forward(*arguments, **options)
        except Error as error:
            if trace.label and not hasattr(error, "__notes__"):
                error.add_note(f"in the layer {trace.label!r}, a {type(self).__name__}")
            raise
        finally:
            trace.label, trace.winograd = outer

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one."""
        return ((name, vars(self)[name]) for name in self._children)

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and all inside it by their dotted names. A shared module comes once for each name."""
        stack: list[tuple[str, Module, tuple[int, ...]]] = [("", self, ())]
        while stack:
            name, module, parents = stack.pop()
            if id(module) not in parents:
                yield name, module
                children = reversed(list(module.named_children()))
                stack += [(f"{name}.{key}".lstrip("."), child, (*parents, id(module))) for key, child in children]

    def _named_state(self) -> dict[str, Parameter]:
        return {
            f"{prefix}.{name}".lstrip("."): value
            for prefix, module in self.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Parameter)
        }

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """The parameters that get gradients. A shared one comes once, under its first name."""
        first_names: dict[Parameter, str] = {}
        for name, parameter in self._named_state().items():
            first_names.setdefault(parameter, name)
        return ((name, parameter) for parameter, name in first_names.items() if parameter.requires_grad)

    def parameters(self) -> Iterator[Parameter]:
        """The parameters that get gradients."""
        return (parameter for _, parameter in self.named_parameters())

    def get_parameter(self, name: str) -> Parameter:
        """The parameter under a dotted name."""
        found: Any = self
        for part in str(name).split("."):
            found = vars(found).get(part) if isinstance(found, Module) else None
        if not isinstance(found, Parameter):
            raise ArgumentError(f"name: expected a key of state_dict(), got {name!r}")
        return found

    def state_dict(self) -> dict[str, Array]:
        """Every parameter and buffer under PyTorch's key, as a read-only array that later changes leave alone."""
        return {name: parameter.array for name, parameter in self._named_state().items()}

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True) -> None:
        """Copy `arrays` into the parameters: all of them or, on an error, none. `strict` wants every key to match."""
        if not isinstance(arrays, Mapping):
            raise ArgumentError(f"arrays: expected a mapping from names to arrays, got {type(arrays).__name__}")
        state, given = self._named_state(), set(arrays)
        loaded = {state[name] for name in given & state.keys()}
        missing = [name for name, at in state.items() if at not in loaded and not name.endswith("num_batches_tracked")]
        unexpected = [name for name in arrays if name not in state]
        if strict and (missing or unexpected):
            raise ArgumentError(
                f"arrays: expected the keys of state_dict(); missing {missing}, unexpected {unexpected}"
            )
        checked = {state[name]: state[name].checked(name, arrays[name]) for name in state if name in given}
        for parameter, values in checked.items():
            parameter.assign(values)

    def __setattr__(self, name: str, value: Any) -> None:
        held = vars(self).get(name)
        if isinstance(held, Parameter) and not isinstance(value, Parameter) and value is not None:
            held.assign(held.checked(name, value))
            return
        if isinstance(value, np.ndarray):
            # Plans copy plain arrays, so a change in place would never reach them.
            value = value.copy()
            value.flags.writeable = False
        super().__setattr__(name, value)
        self._note_change(name, held)

    def __delattr__(self, name: str) -> None:
        held = vars(self).get(name)
        super().__delattr__(name)
        self._note_change(name, held)

    def _note_change(self, name: str, previous: Any) -> None:
        was_child, is_child = isinstance(previous, Module), isinstance(vars(self).get(name), Module)
        if was_child != is_child:
            (self._children.append if is_child else self._children.remove)(name)
        if self._planned_in and current.get() is None:
            for plans in list(self._planned_in.values()):
                plans.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _PRIVATE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            Module.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module.__new__, (type(self),), self.__getstate__()

    def __repr__(self) -> str:
        children = "".join(
            f"\n{textwrap.indent(f'({name}): {child!r}', '  ')}" for name, child in self.named_children()
        )
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, int | float | str | tuple)
        )
        return f"{type(self).__name__}({settings}{children}{children and chr(10)})"
