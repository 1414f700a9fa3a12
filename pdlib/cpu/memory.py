"""A buffer together with its descriptor."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdlib.cpu.kernel import reorder_runner
from pdlib.cpu.opaque import Workspace
from pdlib.cpu.program import allocate, view_bytes
from pdlib.desc.checks import Shape, as_shape
from pdlib.desc.dtypes import Array, type_name
from pdlib.desc.memory_desc import MemoryDesc, in_logical_order
from pdlib.errors import ArgumentError, LayoutError, ShapeError

_SMALLEST_ALIGNED = 4096  # below this, finding a cache line costs more than it saves


class Memory:
    """A tensor in any layout. `Memory(md)` allocates zeros; `np.asarray(memory)` gives the logical values."""

    __slots__ = ("__weakref__", "_data", "_md", "_state")
    _data: Array  # C-contiguous, and starts at the first element
    _state: str  # "filled" for a workspace that a forward pass wrote, "packed" for checked weights

    def __init__(self, md: MemoryDesc) -> None:
        _expect_resolved(md)
        self._md, self._data, self._state = md, allocate(md.nbytes, np.zeros), ""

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

        Strides that oneDNN cannot describe (negative, zero or overlapping ones) give a read-only copy instead.
        """
        array = as_array("array", array)
        type_name(array.dtype, "array")
        MemoryDesc(as_shape("array.shape", in_logical_order(array, axes).shape), array.dtype)
        if not can_share(array):
            array = np.array(array, order="C")
            array.flags.writeable = False
        return cls._wrap(MemoryDesc.from_array(array, axes), _span(array))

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
        if self._md.is_plain:
            return np.array(view_bytes(self._data, self._md), dtype, copy=copy)
        if copy is False:
            raise LayoutError(f"copy=False: expected a plain layout, got {self._md.format}")
        return np.asarray(self.reorder(self._md.plain()), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if not self._md.is_plain:
            raise LayoutError(f"DLPack: expected a plain layout, got {self._md.format}. Call reorder() first.")
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._md if self._md.is_dense else self._md.plain(), np.asarray(self))

    def __repr__(self) -> str:
        return f"Memory({self._md!r})"


def as_array(name: str, value: Any) -> Array:
    """`value` as a NumPy array on the same memory."""
    if isinstance(value, np.ndarray | Memory):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{name}: expected an array or a Memory, got {type(value).__name__}")
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"{name}: expected a tensor that NumPy can share, got one that fails: {error}") from error


def can_share(array: Array) -> bool:
    """Whether oneDNN can work on the array's own memory."""
    if array.flags.aligned and not array.flags.forc:
        try:
            MemoryDesc.from_array(array)
        except LayoutError:
            return False
    return array.flags.aligned


def _span(array: Array) -> Array:
    """The bytes from the first element of `array` to its last."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8)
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
