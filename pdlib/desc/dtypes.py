"""oneDNN's data types, and their NumPy twins."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from pdlib.errors import DTypeError

Array = npt.NDArray[Any]

FLOATS = ("f32", "bf16", "f16")
INT8 = ("s8", "u8")
INT4 = ("s4", "u4")
F8 = ("f8_e4m3", "f8_e5m2")
ONEDNN_TYPES = (*FLOATS, "s32", *INT8)  # of every version
NARROW_TYPES = (*INT4, *F8)  # of later versions, and of descriptors alone
# Graphs also hold exact integers and masks, and a formula may compute in f64.
ITEMSIZES = {"f32": 4, "bf16": 2, "f16": 2, "s32": 4, "s8": 1, "u8": 1, "s64": 8, "bool": 1, "f64": 8}
ITEMSIZES |= dict.fromkeys(NARROW_TYPES, 1)  # in NumPy; see `byte_count`
INTEGER_RANGES = {"s32": (-(2**31), 2**31 - 1), "s8": (-128, 127), "u8": (0, 255), "s4": (-8, 7), "u4": (0, 15)}

_ML_DTYPES = {"bf16": "bfloat16", "s4": "int4", "u4": "uint4", "f8_e4m3": "float8_e4m3fn", "f8_e5m2": "float8_e5m2"}
_BUILT_IN = {"f32": np.float32, "f16": np.float16, "s32": np.int32, "s8": np.int8, "u8": np.uint8}
_NAMES: dict[object, str] = {key: name for name, kind in _BUILT_IN.items() for key in (kind, np.dtype(kind))}
_NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(kind) for name, kind in (_BUILT_IN | {"s64": np.int64, "bool": np.bool_, "f64": np.float64}).items()
}


class _DTypes(Mapping[str, np.dtype[Any]]):
    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in _ML_DTYPES:
            return _NUMPY_TYPES[name]
        import ml_dtypes  # late, since it takes several times as long to import as NumPy and pdlib together

        scalar_type: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[name])
        return np.dtype(scalar_type)

    def __iter__(self) -> Iterator[str]:
        return iter(ONEDNN_TYPES)

    def __len__(self) -> int:
        return len(ONEDNN_TYPES)


DTYPES = _DTypes()


def byte_count(elements: int, data_type: str) -> int:
    """The room that oneDNN gives so many elements. Two of s4 or u4 share a byte."""
    return (elements + 1) // 2 if data_type in INT4 else elements * ITEMSIZES[data_type]


def type_name(dtype: Any, argument: str = "dtype", known: tuple[str, ...] = ONEDNN_TYPES + NARROW_TYPES) -> str:
    """oneDNN's name for `dtype`, which is such a name or a NumPy type."""
    # Strings are never handed to NumPy, which reads "u8" as 8 bytes and "f16" as 16.
    if isinstance(dtype, str) and dtype in known:
        return dtype
    if isinstance(dtype, np.dtype | type):
        if dtype in _NAMES:
            return _NAMES[dtype]
        for name in _ML_DTYPES:
            if name in known and {DTYPES[name], DTYPES[name].type} & {dtype}:
                return name
    raise DTypeError(f"{argument}: expected one of {', '.join(known)} or its NumPy type, got {dtype!r}")


def array_type(dtype: np.dtype[Any]) -> str:
    """`type_name`, for every type that a graph has."""
    return next((name for name, known in _NUMPY_TYPES.items() if known == dtype), "") or type_name(
        dtype, known=ONEDNN_TYPES
    )
