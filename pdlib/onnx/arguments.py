"""Checks a call against the inputs that a file declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdlib.desc.checks import Shape
from pdlib.errors import ArgumentError, DTypeError, ShapeError
from pdlib.graph import ops
from pdlib.onnx.graph import TensorType, printable
from pdlib.onnx.operators.casts import converted
from pdlib.onnx.tensor import HELD, Tensor
from pdlib.tracing.traced import value_of


def by_name(
    required: Mapping[str, TensorType],
    optional: Mapping[str, TensorType],
    arguments: Sequence[Any],
    feeds: Mapping[str, Any],
) -> dict[str, Any]:
    """The arguments under the inputs' names. The required ones come first, in the file's order."""
    given = dict(zip(required, arguments, strict=False))
    if len(arguments) == len(required) and not feeds:
        return given
    problems = [
        *(f"no {name!r}" for name in required if name not in given and name not in feeds),
        *(f"{name!r} twice" for name in feeds if name in given),
        *(f"the unknown {name!r}" for name in feeds if name not in required and name not in optional),
        *[f"{len(arguments)} positional arguments"] * (len(arguments) > len(required)),
    ]
    if problems:
        expected = ", ".join(f"{printable(name)}: {declared}" for name, declared in required.items())
        raise ArgumentError(f"inputs: expected ({expected}), got {', '.join(problems)}")
    return {name: given[name] if name in given else feeds[name] for name in required} | dict(feeds)


def as_declared(name: str, given: Any, declared: TensorType) -> Any:
    """An argument in its declared type. Floats are rounded to it, and anything else must fit exactly."""
    dtype = declared.dtype
    if dtype is None or (type(given) is np.ndarray and given.dtype == dtype):
        return given
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise DTypeError(f"{printable(name)}: expected {declared}, got {type(given).__name__}: {error}") from None
    is_real, is_whole = dtype.kind == "f" or HELD.get(dtype) == "f32", array.dtype.kind in "iub" or not array.size
    if array.dtype == dtype or (dtype.kind == "O" and array.dtype.kind in "US"):
        return array.astype(dtype, copy=False)
    if is_real and (is_whole or array.dtype.kind == "f" or array.dtype in HELD):
        return array.astype(dtype)
    if not is_whole or dtype.kind not in "iub":
        raise DTypeError(f"{printable(name)}: expected {declared}, got {array.dtype}{list(array.shape)}")
    if (is_changed := (result := array.astype(dtype)) != array).any():
        raise DTypeError(f"{printable(name)}: expected {declared}, got the value {array[is_changed][0]}")
    return result


def expect_shape(name: str, shape: Shape, declared: TensorType) -> None:
    """Refuse another number of axes, or another size where the file fixes one."""
    if declared.shape is not None and (
        len(shape) != len(declared.shape)
        or any(isinstance(fixed, int) and size != fixed for size, fixed in zip(shape, declared.shape, strict=True))
    ):
        raise ShapeError(f"{printable(name)}: expected {declared}, got shape {shape}")


def traced_input(name: str, given: Any, declared: TensorType) -> Tensor:
    """The tensor for a traced argument."""
    if declared.dtype not in HELD:
        return Tensor(None)
    value = value_of(given, name)
    expect_shape(name, value.shape, declared)
    if HELD[declared.dtype] != "f32" and value.data_type not in ("s64", "bool"):
        raise DTypeError(f"{printable(name)}: expected {declared}, got floats")
    if HELD[declared.dtype] == "f32":
        return Tensor(declared.dtype, held=converted(value, declared.dtype))
    return Tensor(declared.dtype, held=ops.cast(value, HELD[declared.dtype]))
