"""oneDNN's data types, and their NumPy twins."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from pdlib.errors import DTypeError

Array = npt.NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "s32": np.dtype(np.int32),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
FLOATS = ("f32", "bf16", "f16")
INT8 = ("s8", "u8")

_NAMES: dict[object, str] = {key: name for name, dtype in DTYPES.items() for key in (dtype, dtype.type)}


def type_name(dtype: Any, argument: str = "dtype") -> str:
    """oneDNN's name for `dtype`, which is such a name or a NumPy type."""
    # Strings are never handed to NumPy, which reads "u8" as 8 bytes and "f16" as 16.
    if isinstance(dtype, str):
        name = dtype if dtype in DTYPES else None
    else:
        name = _NAMES.get(dtype) if isinstance(dtype, np.dtype | type) else None
    if name is None:
        raise DTypeError(f"{argument}: expected one of {', '.join(DTYPES)} or its NumPy type, got {dtype!r}")
    return name
