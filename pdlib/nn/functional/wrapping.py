"""Lets a function of graph values serve traced arrays, parameters and plain arrays alike."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from pdlib.desc.checks import expect_ndim
from pdlib.graph import ops
from pdlib.graph.cache import planned
from pdlib.graph.node import Value
from pdlib.graph.traced import Traced, value_of
from pdlib.graph.tree import map_leaves


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """The public form of `function`: it takes arrays where that is annotated with `Value`, and returns arrays."""
    declared = inspect.signature(function)
    tensors = [name for name, given in declared.parameters.items() if given.annotation in (Value, Value | None)]

    @planned
    def traced(*arguments: Any) -> Any:
        is_tensor = (
            name in tensors and value is not None for name, value in zip(declared.parameters, arguments, strict=True)
        )
        values = [value_of(value) if convert else value for value, convert in zip(arguments, is_tensor, strict=True)]
        return map_leaves(Traced, function(*values))

    @wraps(function)
    def public(*arguments: Any, **options: Any) -> Any:
        call = declared.bind(*arguments, **options)
        call.apply_defaults()
        # A list is data where a tensor is expected, and elsewhere a setting.
        given = call.arguments.items()
        return traced(
            *(tuple(value) if type(value) is list and name not in tensors else value for name, value in given)
        )

    return public


def batched(value: Value, rank: int, function: Callable[[Value], Value]) -> Value:
    """`function` of (N, C, ...) data with `rank` spatial axes, where the batch axis may be left out."""
    expect_ndim("input", value.shape, rank + 1, rank + 2)
    if value.ndim == rank + 2:
        return function(value)
    result = function(ops.reshape(value, (1, *value.shape)))
    return ops.reshape(result, result.shape[1:])
