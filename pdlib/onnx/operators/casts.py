"""Conversions between declared types."""

from typing import Any

import numpy as np

from pdlib.desc.dtypes import array_type
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.onnx.file import numpy_type
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import HELD, S64, Tensor


def wrapped(value: Value, dtype: Any) -> Value:
    """Integers that have left a narrow type's range, back in it. Anything else as it is."""
    if value.data_type != "s64" or dtype == S64:
        return value
    low, count = int(np.iinfo(dtype).min), 2 ** (8 * dtype.itemsize)
    return ops.compute(lambda number: ((number - low) & (count - 1)) + low, value)


def converted(value: Value, dtype: Any) -> Value:
    """`value` rounded or wrapped to a declared type, and held as the graph holds that."""
    if HELD[dtype] == "f32":
        return ops.as_float(ops.cast(ops.as_float(value), array_type(dtype)))
    return wrapped(ops.cast(value, HELD[dtype]), dtype)


def _cast(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype == dtype:
        return x
    require(dtype in HELD)
    if x.is_known and x.array.dtype != object:
        return Tensor(dtype, x.array.astype(dtype))
    if x.is_known and dtype.kind == "i" and all(-(2**31) <= size < 2**31 for size in x.items()) and dtype.itemsize > 2:
        return Tensor(dtype, x.array)
    is_wider = not x.is_float and dtype.kind in "iu" and np.can_cast(x.dtype, dtype)
    return Tensor(dtype, held=ops.cast(x.value, "s64") if is_wider else converted(x.value, dtype))


@rule("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, numpy_type(to))


@rule("CastLike")
def cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, other.dtype)
