"""What users pass as arrays, in the types that a graph has."""

from typing import Any

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.errors import DTypeError, Error

F32, S64 = np.dtype(np.float32), np.dtype(np.int64)
# Narrow integers enter a plan as they are, and its first step widens them.
_KEPT = tuple(map(np.dtype, (np.bool_, np.uint8, np.int8, np.int32, np.int64)))


def as_array(name: str, value: Any) -> Array:
    """`value` as an aligned, C-contiguous array of f32, integers or bool: the caller's own if it is one already."""
    try:
        array = np.asarray(value)
        kind = array.dtype.kind
        if kind in "cUSMm" or (kind == "O" and any(item is None for item in array.flat)):
            raise TypeError(f"its elements are {array.dtype}")
        if kind == "u" and array.itemsize == 8 and array.max(initial=0) >= 2**63:
            raise OverflowError(f"{array.max()} does not fit int64")
        array = np.asarray(array, array.dtype if array.dtype in _KEPT else S64 if kind in "iu" else F32, order="C")
    except Error:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise DTypeError(f"{name}: expected an array of real numbers, got {type(value).__name__}: {error}") from None
    return array if array.flags.aligned else array.copy()


def as_f32(name: str, value: Any) -> Array:
    """`as_array`, in f32."""
    return as_array(name, value).astype(F32, copy=False)


def widened(array: Array) -> Array:
    """The result of `as_array` with its integers as int64."""
    return array.astype(S64, copy=False) if array.dtype.kind in "iu" else array


def converted(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """The result of `as_array` in another of its types. Integers and masks must hold the values exactly."""
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if dtype != F32 and (is_changed := result != array).any():
        raise DTypeError(f"{name}: expected values that {dtype} holds exactly, got {array[is_changed][0]}")
    return result
