"""What a traced function sees in place of arrays: values that answer NumPy's operators by growing the graph."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pdlib.desc.checks import MAX_NDIM, Shape, expect_ndim
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value
from pdlib.graph.sizes import Symbolic
from pdlib.graph.trace import active, current
from pdlib.tracing.arrays import as_array, widened
from pdlib.tracing.refusals import NoAttribute, untraceable
from pdlib.tracing.size import for_user, size_of
from pdlib.tracing.watching import Opaque, unwatched

# What each NumPy function or ufunc does with traced arrays. `pdlib.tracing.numpy` fills it.
RULES: dict[Any, Callable[..., Any]] = {}

_signature = cache(inspect.signature)


@unwatched
def _apply(function: Any, *arguments: Any, **options: Any) -> Any:
    if function not in RULES:
        raise untraceable(f"np.{function.__name__} of a traced value")
    try:
        _signature(RULES[function]).bind(*arguments, **options)
    except TypeError as error:
        raise untraceable(f"np.{function.__name__} with these arguments: {error}") from None
    result = RULES[function](*arguments, **options)
    return Traced(result) if isinstance(result, Value) else result


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Traced, *arguments: Any, **options: Any) -> Any:
        """As in NumPy."""
        return _apply(function, self, *arguments, **options)

    return method


class Traced(Opaque, NDArrayOperatorsMixin):
    """An array whose type and number of axes are known, and whose values are not."""

    __slots__ = ("_aliases", "_trace", "_value")

    def __init__(self, value: Value, aliases: list[Traced] | None = None) -> None:
        self._value: Value | None = value
        self._trace = active()
        self._aliases = [] if aliases is None else aliases  # those that would share memory in NumPy
        self._aliases.append(self)

    @property
    def value(self) -> Value:
        """The graph's value behind this array."""
        if self._trace is not active():
            raise untraceable("a traced value is used in another function's trace")
        if self._value is None:
            raise untraceable("an array is read after a view of it was changed in place. Write `x = x + y`")
        return self._value

    @property
    def shape(self) -> Shape:
        """The sizes of the axes."""
        return tuple(map(for_user, self.value.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, int64, bool or bfloat16."""
        return DTYPES[self.value.data_type]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.value.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        """The axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Any:
        """The last two axes swapped."""
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Any) -> Any:
        """As in NumPy."""
        return _apply(np.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """As in NumPy: `axes` is the whole new order."""
        return _apply(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        """As in NumPy."""
        return self.ravel().copy()

    def detach(self) -> Traced:
        """The same values, through which no gradient flows."""
        return Traced(ops.detach(self.value))

    astype, clip, copy, dot = map(_method, (np.astype, np.clip, np.copy, np.dot))
    ravel, repeat, squeeze, swapaxes, take = map(_method, (np.ravel, np.repeat, np.squeeze, np.swapaxes, np.take))
    sum, mean, prod, var, std, cumsum = map(_method, (np.sum, np.mean, np.prod, np.var, np.std, np.cumsum))
    max, min, argmax, argmin, any, all = map(_method, (np.max, np.min, np.argmax, np.argmin, np.any, np.all))
    round = _method(np.round)
    __getitem__ = _method("index")

    def __len__(self) -> int:
        expect_ndim("len", self.value.shape, 1, MAX_NDIM)
        return int(self.value.shape[0])

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options:
            raise untraceable(f"np.{ufunc.__name__}.{method} with {list(options) or 'these arguments'}")
        result = _apply(ufunc, *inputs)
        if out is None:
            return result
        if not isinstance(target := out[0], Traced):
            raise untraceable("a traced value is written into an array or a parameter. Write `x = x + y`")
        if result.value.shape != target.value.shape:
            raise ShapeError(f"out: expected shape {result.value.shape}, got {target.value.shape}")
        for alias in target._aliases:
            alias._value = None
        target._value, target._aliases = result.value, [target]
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _apply(function, *arguments, **options)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise untraceable("the values of a traced array are read or written, but only its shape is known")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(np.ndarray, name):
            raise untraceable(f"a traced array has no `{name}`")
        raise untraceable(f"a traced array has no `{name}`; its methods are NumPy's", NoAttribute)

    def __repr__(self) -> str:
        return f"Traced({self._value.data_type}{list(self._value.shape)})" if self._value else "Traced()"


class _Special(np.ndarray[Any, Any]):
    """An array that is marked for traces. What is computed from one is an ordinary array, and so is its pickle."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class WeightsView(_Special):
    """A parameter's values as they were at one moment. A model that read them would miss every later change."""


class FixedArray(_Special):
    """A module's read-only array, which a trace may index by traced values and by symbolic sizes."""

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        indices = [item for part in parts for item in ((part.start, part.stop) if type(part) is slice else (part,))]
        is_traced = current.get() and any(type(size_of(index)) in (Traced, Symbolic) for index in indices)
        return Traced(value_of(self))[key] if is_traced else super().__getitem__(key)


def _views_weights(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        if type(array) is WeightsView:
            return True
        array = array.base
    return False


def fixed_copy(array: Array) -> Array:
    """A read-only copy. Plans copy plain arrays, so a change in place would never reach them."""
    if _views_weights(array):
        return array
    copy = np.array(array, subok=not isinstance(array, _Special))
    copy.flags.writeable = False
    return copy.view(FixedArray) if type(copy) is np.ndarray else copy


def value_of(operand: Any, name: str = "constant") -> Value:
    """The graph's value for a traced array, a parameter or a size, or a constant for anything else."""
    if type(operand) is Traced:
        return operand.value
    if isinstance(operand, Stored):
        return ops.stored(operand)
    if type(operand := size_of(operand)) is Symbolic:
        return ops.extent(operand)  # type: ignore[arg-type]
    if _views_weights(operand) and not active().is_snapshot:
        raise untraceable(
            "an array that was taken from a parameter outside `forward` would miss its changes and its gradient. "
            "Keep the parameter and take the view in `forward`, or keep a `.copy()`"
        )
    return ops.constant(widened(as_array(name, operand)))


def operand_of(operand: Any) -> Any:
    """`value_of`, but a number or a size stays one: it then takes on the type of what it meets."""
    operand = operand.item() if isinstance(operand, np.generic) else size_of(operand)
    return operand if type(operand) in (bool, int, float, Symbolic) else value_of(operand)


def view_of(array: Any, value: Value) -> Traced:
    """`value` as an array that would share its memory with `array` in NumPy."""
    return Traced(value, array._aliases if type(array) is Traced else None)
