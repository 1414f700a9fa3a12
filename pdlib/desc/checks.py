"""Checks of scalar arguments. Each error names the argument, what was expected and what came."""

import math
import numbers
import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pdlib.errors import ArgumentError, Error, ShapeError

Shape = tuple[int, ...]

MAX_NDIM = 12
MAX_DIM = 2**31 - 1
MAX_NBYTES = 2**40
_LARGEST_F32 = 3.4028234663852886e38


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, which must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name}: expected one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def integer(name: str, value: Any, low: int = 0, high: int = MAX_DIM, error: type[Error] = ShapeError) -> int:
    """`value` as an int from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral) or not low <= int(value) <= high:
        raise error(f"{name}: expected an integer from {low} to {high}, got {value!r}")
    return operator.index(value)


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a float from `low` to `high` that f32 can hold."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not (isinstance(value, numbers.Real) and low <= number <= high):
        bounds = "" if (low, high) == (-math.inf, math.inf) else f" from {low} to {high}"
        raise ArgumentError(f"{name}: expected a number{bounds}, got {value!r}")
    if _LARGEST_F32 < abs(number) < math.inf:
        raise ArgumentError(f"{name}: expected a number within the range of f32, got {value!r}")
    return float(number)


def flag(name: str, value: Any) -> bool:
    """`value`, which must be True or False."""
    if not isinstance(value, Iterable) and value in (True, False):
        return bool(value)
    raise ArgumentError(f"{name}: expected True or False, got {value!r}")


def axis_index(name: str, value: Any, ndim: int) -> int:
    """`value` as an axis counted from the front."""
    return integer(name, value, -ndim, ndim - 1) % ndim


def as_shape(name: str, value: Any) -> Shape:
    """`value` as a shape that oneDNN can describe."""
    if not isinstance(value, tuple | list) or not 1 <= len(value) <= MAX_NDIM:
        raise ShapeError(f"{name}: expected a shape of 1 to {MAX_NDIM} sizes, got {value!r}")
    shape = tuple(
        size if type(size) is int and 0 <= size <= MAX_DIM else integer(f"{name}[{axis}]", size)
        for axis, size in enumerate(value)
    )
    if math.prod(filter(None, shape)) > MAX_NBYTES:
        raise ShapeError(f"{name}: expected at most 2**40 bytes, got shape {shape}")
    return shape


def expect_ndim(name: str, shape: Shape, low: int, high: int) -> None:
    """Refuse a shape with fewer than `low` or more than `high` axes."""
    if not low <= len(shape) <= high:
        wanted = low if low == high else f"{low} to {high}"
        raise ShapeError(f"{name}: expected {wanted} axes, got shape {shape}")


def with_ndim(shape: Shape, ndim: int) -> Shape:
    """`shape` with leading ones, as broadcasting reads it."""
    return (1,) * (ndim - len(shape)) + shape


def expect_broadcast(name: str, shape: Shape, target: Shape) -> None:
    """Refuse a shape that does not stretch to `target`."""
    pairs = zip(shape, target, strict=False)
    if len(shape) != len(target) or not all(_is_one(size) or size == full or size == 1 for size, full in pairs):
        raise ShapeError(f"{name}: expected a shape that broadcasts to {target}, got {shape}")


def broadcast(name: str, first: Shape, second: Shape) -> Shape:
    """The shape that `first` and the argument `name`, of shape `second`, stretch to together."""
    ndim, sizes = max(len(first), len(second)), []
    for one, other in zip(with_ndim(first, ndim), with_ndim(second, ndim), strict=True):
        if not _is_one(one) and (_is_one(other) or one == other or other == 1):
            sizes.append(one)
        elif one == 1:
            sizes.append(other)
        else:
            raise ShapeError(f"{name}: expected axes that broadcast with {first}, got {second}")
    return tuple(sizes)


def _is_one(size: int) -> bool:
    """Asked first, because comparing a graph's symbolic size with 1 would bind the graph to the answer."""
    return type(size) is int and size == 1
