"""What a traced function sees in place of arrays: values that answer NumPy's operators by growing the graph."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pdlib.desc.checks import MAX_NDIM, Shape, axis_index, expect_ndim, integer
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active, untraceable
from pdlib.graph.tree import F32

_UNARY = {np.tanh: "tanh", np.exp: "exp", np.log: "log", np.sqrt: "sqrt", np.square: "square", np.absolute: "abs"}
_BINARY = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "div"} | dict(
    zip((np.greater_equal, np.greater, np.less_equal, np.less, np.equal, np.not_equal), ops.COMPARISONS, strict=True)
)
_ON_MASKS: dict[np.ufunc, np.ufunc] = {
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.multiply), np.logical_and),
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.add), np.logical_or),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor), np.logical_xor),
    **dict.fromkeys((np.logical_not, np.invert), np.logical_not),
}
_NUMBER = int | float | np.integer | np.floating


class Traced(NDArrayOperatorsMixin):
    """An f32 array whose shape is known and whose values are not."""

    __slots__ = ("_aliases", "_trace", "_value")
    dtype = F32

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
        return self.value.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        """The axes reversed."""
        return self.transpose()

    def reshape(self, *shape: Any) -> Traced:
        """As in NumPy."""
        return self._view(ops.reshape(self.value, _unpacked(shape)))

    def transpose(self, *axes: Any) -> Traced:
        """As in NumPy: `axes` is the whole new order."""
        reverse = range(self.ndim)[::-1]
        return self._view(ops.transpose(self.value, reverse if axes in ((), (None,)) else _unpacked(axes)))

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        """As in NumPy."""
        return self._view(ops.swap_axes(self.value, axis1, axis2))

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Traced:
        """As in NumPy."""
        axes = axis_tuple(axis, self.ndim)
        return self.reshape([n for at, n in enumerate(self.shape) if at not in axes or (axis is None and n != 1)])

    def copy(self) -> Traced:
        """As in NumPy."""
        return Traced(self.value)

    def astype(self, dtype: Any) -> Traced:
        """As in NumPy, for float32 only. It turns a mask into numbers."""
        if dtype != F32:
            raise untraceable(f"a conversion to {dtype}, since plans compute in float32")
        return Traced(ops.linear_map(self.value, 1) if self.value.is_bool else self.value)

    def sum(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Traced:
        """As in NumPy."""
        return Traced(ops.reduce("sum", self.value, axis, keepdims))

    def mean(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Traced:
        """As in NumPy."""
        return Traced(ops.reduce("mean", self.value, axis, keepdims))

    def clip(self, min: float | None = None, max: float | None = None) -> Traced:
        """As in NumPy, for bounds that are numbers."""
        if not all(bound is None or isinstance(bound, _NUMBER) for bound in (min, max)):
            raise untraceable("clip with a bound that is not a number")
        if min == 0 and max is None:
            return Traced(ops.eltwise("relu", self.value))
        bounds = -math.inf if min is None else min, math.inf if max is None else max
        return Traced(ops.eltwise("clip_v2", self.value, *bounds))

    def __len__(self) -> int:
        expect_ndim("len", self.shape, 1, MAX_NDIM)
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
        parts = list(key) if isinstance(key, tuple) else [key]
        if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
            raise untraceable("an index that is not made of integers, slices, ... and None. Use np.take")
        free = self.ndim - sum(part is not None and part is not ... for part in parts)
        if free < 0 or parts.count(...) > 1:
            raise ShapeError(f"index: expected at most {self.ndim} axes for shape {self.shape}, got {key!r}")
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * free
        value, shape, axis = self.value, [], 0
        for part in parts:
            if part is not None:
                value, axis = _sliced(value, axis, part), axis + 1
            if part is None or isinstance(part, slice):
                shape.append(1 if part is None else value.shape[axis - 1])
        return self._view(ops.reshape(value, shape))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options:
            raise untraceable(f"np.{ufunc.__name__}.{method} with {list(options) or 'these arguments'}")
        result = _apply(ufunc, inputs)
        if out is None:
            return Traced(result)
        if not isinstance(target := out[0], Traced):
            raise untraceable("a traced value is written into an array or a parameter. Write `x = x + y`")
        if result.shape != target.shape:
            raise ShapeError(f"out: expected shape {result.shape}, got {target.shape}")
        for alias in target._aliases:
            alias._value = None
        target._value, target._aliases = result, [target]
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise untraceable(f"np.{function.__name__} of a traced value")
        try:
            inspect.signature(_FUNCTIONS[function]).bind(*arguments, **options)
        except TypeError as error:
            raise untraceable(f"np.{function.__name__} with these arguments: {error}") from None
        return _FUNCTIONS[function](*arguments, **options)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise untraceable("the values of a traced array are read or written, but only its shape is known")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise untraceable(f"a traced array has no `{name}`")

    def __repr__(self) -> str:
        return f"Traced(shape={self._value and self._value.shape})"

    def _view(self, value: Value) -> Traced:
        return Traced(value, self._aliases)


def value_of(operand: Any, name: str = "constant") -> Value:
    """The graph's value for a traced array, or a constant for anything else."""
    return operand.value if isinstance(operand, Traced) else ops.constant(operand, name)


def _unpacked(arguments: tuple[Any, ...]) -> Sequence[int]:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


def _sliced(value: Value, axis: int, part: int | slice) -> Value:
    size = value.shape[axis]
    if not isinstance(part, slice):
        index = integer("index", part, -size, size - 1) % size
        return ops.narrow(value, axis, index, index + 1)
    try:
        picked = range(size)[part]
    except (TypeError, ValueError):
        raise ArgumentError(f"index: expected a slice of integers with a step other than 0, got {part}") from None
    if picked.step == 1:
        return ops.narrow(value, axis, picked.start, picked.stop)
    return ops.take(value, ops.constant(np.array(picked)), axis)


def _apply(ufunc: np.ufunc, inputs: Sequence[Any]) -> Value:
    numbers = [float(item) for item in inputs if isinstance(item, _NUMBER) and not math.isnan(item)]
    first = value_of(next((item for item in inputs if not isinstance(item, _NUMBER)), inputs[0]))
    if first.is_bool and ufunc in _ON_MASKS and all(mask.is_bool for mask in map(value_of, inputs)):
        return ops.logical(_ON_MASKS[ufunc], *map(value_of, inputs))
    if ufunc in _UNARY:
        return ops.eltwise(_UNARY[ufunc], first)
    if ufunc in (np.negative, np.positive):
        return ops.linear_map(first, -1) if ufunc is np.negative else first
    if ufunc is np.matmul:
        return ops.matmul(*map(value_of, inputs))
    if numbers:
        number, is_leading = numbers[0], isinstance(inputs[0], _NUMBER)
        if ufunc in (np.add, np.multiply):
            return ops.linear_map(first, 1, number) if ufunc is np.add else ops.linear_map(first, number)
        if ufunc is np.subtract:
            return ops.linear_map(first, -1, number) if is_leading else ops.linear_map(first, 1, -number)
        if ufunc is np.power and not is_leading:
            return ops.eltwise("square", first) if number == 2 else ops.eltwise("pow", first, 1, number)
        if ufunc in (np.maximum, np.minimum):
            return Traced(first).clip(*((number, None) if ufunc is np.maximum else (None, number))).value
    if ufunc not in _BINARY:
        raise untraceable(f"np.{ufunc.__name__} of these operands")
    return ops.binary(_BINARY[ufunc], *map(value_of, inputs))


def _traced(operand: Any) -> Traced:
    return operand if isinstance(operand, Traced) else Traced(value_of(operand))


def _expand_dims(a: Any, axis: int) -> Traced:
    array = _traced(a)
    at = axis_index("axis", axis, array.ndim + 1)
    return array.reshape(*array.shape[:at], 1, *array.shape[at:])


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return Traced(ops.concatenate([value_of(array) for array in arrays], axis))


def _split(ary: Traced, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Traced]:
    axis = axis_index("axis", axis, ary.ndim)
    size, cuts = ary.shape[axis], indices_or_sections
    if not isinstance(cuts, Sequence | np.ndarray):
        if size % integer("sections", cuts, 1):
            raise ShapeError(f"sections: expected a divisor of {size}, got {cuts}")
        cuts = [size // cuts * index for index in range(1, cuts)]
    return [ary._view(_sliced(ary.value, axis, slice(*ends))) for ends in itertools.pairwise([0, *cuts, size])]


def _take(a: Any, indices: Any, axis: int) -> Traced:
    return Traced(ops.take(value_of(a), value_of(indices), axis_index("axis", axis, value_of(a).ndim)))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.reshape: lambda a, shape: a.reshape(shape),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.sum: lambda a, axis=None, *, keepdims=False: a.sum(axis, keepdims=keepdims),
    np.mean: lambda a, axis=None, *, keepdims=False: a.mean(axis, keepdims=keepdims),
    np.clip: lambda a, a_min=None, a_max=None: _traced(a).clip(a_min, a_max),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.expand_dims: _expand_dims,
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: _concatenate([_expand_dims(array, axis) for array in arrays], axis),
    np.split: _split,
    np.take: _take,
}
