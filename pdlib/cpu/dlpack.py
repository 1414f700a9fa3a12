"""DLPack for bf16 too. NumPy does not know that type, so such a tensor crosses over as uint16."""

import ctypes
from typing import Any

import numpy as np

from pdlib.desc.dtypes import DTYPES, Array

_UINT, _BFLOAT = 1, 4  # DLPack's codes for kinds of number
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # in each kind of capsule

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    ]


def _relabel(capsule: object, old: int, new: int) -> bool:
    """If the capsule holds 16-bit numbers of the kind `old`, call them `new` and return True."""
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        return False
    tensor = _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


class _Relabelled:
    """Another library's tensor, with bf16 shown as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.is_bf16 = tensor, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        self.is_bf16 = _relabel(capsule, _BFLOAT, _UINT)
        return capsule


def from_dlpack(tensor: Any) -> Array:
    """An array on the memory of another library's tensor."""
    relabelled = _Relabelled(tensor)
    array: Array = np.from_dlpack(relabelled)
    return array.view(DTYPES["bf16"]) if relabelled.is_bf16 else array


def to_dlpack(array: Array, **options: Any) -> Any:
    """A capsule for the memory of `array`."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule
