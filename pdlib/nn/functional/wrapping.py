"""Lets a function of graph values serve traced arrays, parameters and plain arrays alike."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from pdlib.desc.checks import expect_ndim
from pdlib.errors import ArgumentError, Error
from pdlib.graph import ops
from pdlib.graph.cache import planned
from pdlib.graph.node import Value
from pdlib.graph.traced import Traced, value_of

# Errors begin with the name of an argument. These are PyTorch's names for oneDNN's.
_NAMES = {
    "src": "input",
    "weights": "weight",
    "scale": "weight",
    "shift": "bias",
    "mean": "running_mean",
    "variance": "running_var",
    "kernel": "kernel_size",
    "strides": "stride",
    "dilations": "dilation",
    "groups": "num_groups",
}


def on_arrays(function: Callable[..., Value]) -> Callable[..., Any]:
    """The public form of `function`: it takes arrays where that is annotated with `Value`, and returns arrays."""
    declared = inspect.signature(function)
    tensors = [name for name, given in declared.parameters.items() if given.annotation in (Value, Value | None)]

    @planned
    def traced(*arguments: Any) -> Any:
        given = dict(zip(declared.parameters, arguments, strict=True))
        for name in tensors:
            if given[name] is not None:
                given[name] = value_of(given[name], name)
            elif declared.parameters[name].annotation is Value:
                raise ArgumentError(f"{name}: expected an array, got None")
        try:
            return Traced(function(**given))
        except Error as error:
            name, _, rest = str(error).partition(":")
            if name not in given and _NAMES.get(name) in given:
                error.args = (f"{_NAMES[name]}:{rest}",)
            raise

    @wraps(function)
    def public(*arguments: Any, **options: Any) -> Any:
        call = declared.bind(*arguments, **options)
        call.apply_defaults()
        return traced(*(value if name in tensors else _as_setting(value) for name, value in call.arguments.items()))

    return public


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
