"""Lets a function of graph values serve traced arrays, parameters and plain arrays alike."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import numpy as np

from pdlib.desc.checks import expect_ndim
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import current
from pdlib.plan.cache import planned
from pdlib.tracing.arrays import as_array
from pdlib.tracing.traced import Traced, value_of

# An argument that keeps its type, such as indices or a mask. One that is annotated with `Value` arrives as f32.
Exact = Annotated[Value, "exact"]

_LIKE_SETTINGS = int, float, tuple, np.generic
_SEQUENCES = list, tuple, np.ndarray
_REQUIRED, _OPTIONAL = (Value, Exact), (Value | None, Exact | None)


class _Shown(str):
    """An annotation that `help` prints without quotes."""

    __repr__ = str.__str__


def on_arrays(function: Callable[..., Value]) -> Callable[..., Any]:
    """The public form of `function`: it takes arrays where that takes values, and returns an array."""
    return public_form(function, lambda given: Traced(function(**given)), "array")


def public_form(
    function: Callable[..., Value], body: Callable[[dict[str, Any]], Any], returns: str
) -> Callable[..., Any]:
    """A function with the arguments of `function`. It runs `body` on them, as a plan if no trace is in progress."""
    declared = inspect.signature(function)
    tensors = {
        name: at.annotation for name, at in declared.parameters.items() if at.annotation in _REQUIRED + _OPTIONAL
    }
    positional = [name for name, at in declared.parameters.items() if at.kind is not at.KEYWORD_ONLY]
    names = frozenset(declared.parameters)

    @planned
    def traced(*arguments: Any, **options: Any) -> Any:
        call = declared.bind(*arguments, **options)
        call.apply_defaults()
        given = dict(call.arguments)
        for name, annotation in tensors.items():
            if given[name] is not None:
                given[name] = (value_of if annotation in (Exact, Exact | None) else floats_of)(given[name], name)
            elif annotation in _REQUIRED:
                raise ArgumentError(f"{name}: expected an array, got None")
        return body(given)

    def prepared(name: str, value: Any) -> Any:
        """A plan would take a list for data, and a number or a tuple for a setting."""
        if name not in tensors:
            return _as_setting(value)
        return as_array(name, value) if isinstance(value, _LIKE_SETTINGS) and current.get() is None else value

    @wraps(function)
    def public(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > len(positional) or not names.issuperset(options):
            declared.bind(*arguments, **options)  # raises the TypeError
        options = options and {name: prepared(name, value) for name, value in options.items()}
        return traced(*map(prepared, positional, arguments), **options)

    shown = {
        name: _Shown("array" if annotation in _REQUIRED else "array | None") for name, annotation in tensors.items()
    }
    public.__annotations__ = function.__annotations__ | shown | {"return": _Shown(returns)}
    parameters = [at.replace(annotation=public.__annotations__[name]) for name, at in declared.parameters.items()]
    vars(public)["__signature__"] = declared.replace(parameters=parameters, return_annotation=_Shown(returns))
    return public


def floats_of(operand: Any, name: str = "input") -> Value:
    """The graph's value for an array, in f32."""
    return ops.as_float(value_of(operand, name))


def _as_setting(value: Any) -> Any:
    """Lists and arrays as tuples, since a plan would take them for data."""
    if not isinstance(value, _SEQUENCES):
        return value
    return _as_setting(value.tolist()) if isinstance(value, np.ndarray) else tuple(map(_as_setting, value))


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
