"""A buffer together with its descriptor."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from pdlib.cpu.dlpack import from_dlpack, to_dlpack
from pdlib.cpu.kernel import reorder_runner
from pdlib.cpu.opaque import Workspace
from pdlib.cpu.runtime import nibbles
from pdlib.cpu.runtime.program import allocate, view_bytes
from pdlib.desc.checks import Shape, as_shape
from pdlib.desc.dtypes import INT4, Array, type_name
from pdlib.desc.memory_desc import MemoryDesc, in_elements, in_logical_order
from pdlib.desc.tags import parse_tag
from pdlib.errors import ArgumentError, LayoutError, ShapeError

_SMALLEST_ALIGNED = 4096  # below this, finding a cache line costs more than it saves


class Memory:
    """A tensor in any layout. `Memory(md)` allocates zeros; `np.asarray(memory)` gives the logical values."""

    __slots__ = ("__weakref__", "_data", "_md", "_state")
    _data: Array  # C-contiguous, and starts at the first element
    _state: str  # "filled" for a workspace that a forward pass wrote, or the check that packed weights passed

    def __init__(self, md: MemoryDesc) -> None:
        _expect_resolved(md)
        self._md, self._data, self._state = md, allocate(md.nbytes, np.zeros), ""
        if md.opaque and not isinstance(md.opaque, Workspace):  # zero bytes need not be a valid form of zeros
            Memory(md.plain())._copy_to(self)

    @classmethod
    def _wrap(cls, md: MemoryDesc, data: Array) -> Memory:
        memory = cls.__new__(cls)
        memory._md, memory._data, memory._state = md, data, ""
        return memory

    @classmethod
    def _for_output(cls, md: MemoryDesc) -> Memory:
        """Uninitialised, for a kernel that writes every element and all padding."""
        nbytes = md.nbytes
        return cls._wrap(md, np.empty(nbytes, np.uint8) if nbytes < _SMALLEST_ALIGNED else allocate(nbytes))

    @classmethod
    def from_array(cls, array: Any, axes: str | None = None) -> Memory:
        """Share and pin a NumPy array or any DLPack tensor. `axes`, such as "nhwc", says what its axes mean.

        Strides that oneDNN cannot describe (negative, zero or overlapping ones) give a read-only copy instead. So
        do s4 and u4, which are packed two to a byte.
        """
        if isinstance(array, Memory) and axes is None:
            return array
        array = in_logical_order(as_array("array", array), axes)
        md = shared_layout(array)
        if md is None:
            array = np.array(array, order="C")
            md = MemoryDesc.from_array(array)
            array = nibbles.packed(array) if md.data_type in INT4 else array
            array.flags.writeable = False
        return cls._wrap(md.spelled(parse_tag(axes).letters) if axes else md, _span(array))

    @classmethod
    def from_bytes(cls, data: Array, md: MemoryDesc) -> Memory:
        """Share a C-contiguous u8 array that holds a tensor in the layout `md`, such as 4-bit weights from a file."""
        _expect_resolved(md)
        data = as_array("data", data)
        if data.dtype != np.uint8 or data.size != md.nbytes:
            raise ShapeError(f"data: expected {md.nbytes} of uint8 for {md!r}, got {data.size} of {data.dtype}")
        if not md.is_plain:
            raise LayoutError(f"md: expected a plain layout, got {md.format}")
        if not data.flags.c_contiguous or data.ctypes.data % md.dtype.itemsize:
            raise LayoutError(f"data: expected C order and an address aligned for {md.data_type}, got another array")
        return cls._wrap(md, data.reshape(-1))

    @property
    def md(self) -> MemoryDesc:
        """The shape, type and layout."""
        return self._md

    @property
    def shape(self) -> Shape:
        """The logical shape."""
        return self._md.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of an element."""
        return self._md.dtype

    @property
    def nbytes(self) -> int:
        """The size of the buffer, padding included."""
        return self._md.nbytes

    @property
    def writeable(self) -> bool:
        """Whether a primitive may write here."""
        return self._data.flags.writeable

    def reorder(self, md: MemoryDesc) -> Memory:
        """A copy in the layout and type of `md`."""
        _expect_resolved(md)
        if md.shape != self.shape:
            raise ShapeError(f"md: expected shape {self.shape}, got {md.shape}")
        if isinstance(self._md.opaque, Workspace):
            raise LayoutError("a workspace has no values to read: pass it to the backward primitive as it is")
        copy = Memory._for_output(md)
        self._copy_to(copy)
        return copy

    def _copy_to(self, target: Memory) -> None:
        reorder_runner(self._md, target._md).run((self._data, target._data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._md.data_type in INT4 and copy is False:
            raise LayoutError(f"copy=False: expected a type of whole bytes, got {self._md.data_type}")
        if self._md.is_plain:
            return np.array(view_bytes(self._data, self._md), dtype, copy=copy)
        if copy is False:
            raise LayoutError(f"copy=False: expected a plain layout, got {self._md.format}")
        return self.reorder(_plain_layout(self.shape, self._md.data_type)).__array__(dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if not self._md.is_plain:
            raise LayoutError(f"DLPack: expected a plain layout, got {self._md.format}. Call reorder() first.")
        return to_dlpack(np.asarray(self), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._md if self._md.is_dense else self._md.plain(), np.asarray(self))

    def __repr__(self) -> str:
        return f"Memory({self._md!r})"


def as_array(name: str, value: Any) -> Array:
    """`value` as a NumPy array on the same memory."""
    if isinstance(value, np.ndarray | Memory):
        if hasattr(value, "mask"):
            raise ArgumentError(f"{name}: expected an array without a mask, got a masked array. Call filled() first.")
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{name}: expected an array or a Memory, got {type(value).__name__}")
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name}: expected a tensor that NumPy can share, got one that fails: {error}") from error


def shared_layout(array: Array) -> MemoryDesc | None:
    """The array's layout, or None if oneDNN cannot work on its own memory."""
    md = _strided_layout(array.shape, array.strides, array.dtype)
    return md if array.flags.aligned else None


@lru_cache(maxsize=1024)
def _strided_layout(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> MemoryDesc | None:
    md = MemoryDesc(as_shape("array.shape", shape), type_name(dtype, "array"))  # refuses what is too large to copy
    if md.data_type in INT4:
        return None
    try:
        return MemoryDesc(shape, dtype, strides=in_elements(shape, strides, dtype.itemsize))
    except LayoutError:
        return None


@lru_cache(maxsize=1024)
def _plain_layout(shape: Shape, data_type: str) -> MemoryDesc:
    return MemoryDesc.from_layout(shape, data_type).plain()


def _span(array: Array) -> Array:
    """The bytes from the first element of `array` to its last."""
    in_memory_order = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    if in_memory_order.flags.c_contiguous:
        return in_memory_order.reshape(-1).view(np.uint8)
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    first = array[(slice(1),) * array.ndim].reshape(1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (last + array.itemsize,), (1,))


def _restore(md: MemoryDesc, values: Array) -> Memory:
    return Memory.from_array(values).reorder(md)


def _expect_resolved(md: MemoryDesc) -> None:
    if not isinstance(md, MemoryDesc):
        raise ArgumentError(f"md: expected a MemoryDesc, got {md!r}")
    if md.is_any:
        raise LayoutError(f"md: expected a resolved format, such as pd.md(name) gives, got {md!r}")
