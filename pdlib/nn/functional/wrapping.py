"""Lets a function of graph values serve traced arrays, parameters and plain arrays alike."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from pdlib.desc.checks import expect_ndim
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.plan.cache import planned
from pdlib.tracing.traced import Traced, value_of

# An argument that keeps its type, such as indices or a mask. One that is annotated with `Value` arrives as f32.
Exact = Annotated[Value, "exact"]

_REQUIRED, _OPTIONAL = (Value, Exact), (Value | None, Exact | None)


def on_arrays(function: Callable[..., Value]) -> Callable[..., Any]:
    """The public form of `function`: it takes arrays where that takes values, and returns an array."""
    declared = inspect.signature(function)
    tensors = {
        name: at.annotation for name, at in declared.parameters.items() if at.annotation in _REQUIRED + _OPTIONAL
    }

    @planned
    def traced(*arguments: Any) -> Any:
        given = dict(zip(declared.parameters, arguments, strict=True))
        for name, annotation in tensors.items():
            if given[name] is not None:
                given[name] = (value_of if annotation in (Exact, Exact | None) else floats_of)(given[name], name)
            elif annotation in _REQUIRED:
                raise ArgumentError(f"{name}: expected an array, got None")
        return Traced(function(**given))

    @wraps(function)
    def public(*arguments: Any, **options: Any) -> Any:
        call = declared.bind(*arguments, **options)
        call.apply_defaults()
        return traced(*(value if name in tensors else _as_setting(value) for name, value in call.arguments.items()))

    shown = {name: "array" if annotation in _REQUIRED else "array | None" for name, annotation in tensors.items()}
    parameters = [at.replace(annotation=shown.get(name, at.annotation)) for name, at in declared.parameters.items()]
    vars(public)["__signature__"] = declared.replace(parameters=parameters, return_annotation="array")
    return public


def floats_of(operand: Any, name: str = "input") -> Value:
    """The graph's value for an array, in f32."""
    return ops.as_float(value_of(operand, name))


def _as_setting(value: Any) -> Any:
    """Lists as tuples, since a plan would take a list for data."""
    return tuple(map(_as_setting, value)) if isinstance(value, list | tuple) else value


def in_each_rank(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The 1-D, 2-D and 3-D forms of a function whose last argument is `rank`, named as in PyTorch."""
    declared = inspect.signature(function)
    without_rank = declared.replace(parameters=list(declared.parameters.values())[:-1])

    def in_rank(rank: int) -> Callable[..., Any]:
        @wraps(function)
        def public(*arguments: Any, **options: Any) -> Any:
            return function(*arguments, **options, rank=rank)

        public.__module__ = "pdlib.nn.functional"  # where pickle finds it
        public.__name__ = public.__qualname__ = f"{function.__name__}{rank}d"
        vars(public)["__signature__"] = without_rank
        return public

    return [in_rank(rank) for rank in (1, 2, 3)]


def batched(value: Value, rank: int, function: Callable[[Value], Value]) -> Value:
    """`function` of (N, C, ...) data with `rank` spatial axes, where the batch axis may be left out."""
    expect_ndim("input", value.shape, rank + 1, rank + 2)
    if value.ndim == rank + 2:
        return function(value)
    result = function(ops.reshape(value, (1, *value.shape)))
    return ops.reshape(result, result.shape[1:])
