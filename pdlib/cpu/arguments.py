"""Checks the arguments of a call. oneDNN counts them and little more."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdlib.cpu.kernel import Kernel
from pdlib.cpu.memory import Memory, as_array
from pdlib.cpu.onednn import faults
from pdlib.cpu.opaque import Workspace
from pdlib.desc.checks import integer, real
from pdlib.desc.dtypes import INT4, INTEGER_RANGES, Array, type_name
from pdlib.desc.request import Request
from pdlib.desc.tags import axis_letters
from pdlib.errors import ArgumentError, DTypeError, LayoutError, ShapeError

_OVERLAP_EFFORT: Any = 10_000  # how hard NumPy tries to prove that two interleaved views are apart


class Slot:
    """What one argument of a primitive has to be."""

    def __init__(self, request: Request, kernel: Kernel, name: str) -> None:
        declared, md = request.op.tensor(name), kernel.mds[name]
        self.name, self.md = name, md.spelled(axis_letters(declared.letters, md.ndim)) if declared else md
        self.is_output = request.is_output(name)
        self._request, self._dtype = request, md.dtype
        is_weights = declared is not None and declared.role == "weights" and md.data_type == "s8"
        self._check_values = faults.int8_weights_check(request, kernel.name) if is_weights else None
        # The check differs by kind and source type, so weights that passed one must still take another.
        self._checked_state = f"checked for {request.data_type} {request.kind}" if self._check_values else ""
        # Arrays of this shape and type can go to C as they are; None where every array needs a closer look.
        self._is_probability = request.attr.dropout and name == "dropout_probability"
        needs_look = self._check_values or self._is_probability or md.data_type in INT4
        self._ready_shape = md.shape if md == md.plain() and not needs_look else None
        self._reordered_shape = None if self._ready_shape or needs_look or name == "workspace" else md.shape
        self._overwrites = None if faults.needs_two_buffers(request) else request.op.in_place.get(name)

    def needs_only_a_reorder(self, value: Any) -> bool:
        """Whether `value` is a sound array in C order, for a kernel that wants another layout."""
        is_right = type(value) is np.ndarray and value.shape == self._reordered_shape and value.dtype == self._dtype
        return is_right and value.flags.c_contiguous and value.flags.aligned

    def read(self, value: Any) -> Array:
        """The bytes of an input in the kernel's layout."""
        if type(value) is np.ndarray:
            if value.shape == self._ready_shape and value.dtype == self._dtype:
                flags = value.flags
                if flags.c_contiguous and flags.aligned:
                    return value
        elif type(value) is Memory and (value._md is self.md or value._md == self.md):  # noqa: SIM102
            if not self._check_values or value._state == self._checked_state:
                return value._data
        memory = self._checked(value)
        return (memory if memory.md == self.md else memory.reorder(self.md))._data

    def direct_target(self, arguments: Mapping[str, Any]) -> Memory | None:
        """The caller's output if a glance shows that the kernel can write straight into it, or else None."""
        given = arguments[self.name]
        if type(given) is np.ndarray and given.shape == self._ready_shape and given.dtype == self._dtype:
            memory = Memory._wrap(self.md, given)
        elif type(given) is Memory and (given._md is self.md or given._md == self.md):
            memory = given
        else:
            return None
        data = memory._data
        if not data.flags.carray:
            return None
        for name, value in arguments.items():
            if name == self.name or (value is given and name == self._overwrites):
                continue
            other = value._data if type(value) is Memory else value
            if type(other) is not np.ndarray or np.may_share_memory(data, other):
                return None
        return memory

    def pack(self, value: Any) -> Memory:
        """A read-only copy of `value` in the kernel's layout."""
        packed = self._checked(value).reorder(self.md)
        # Through a read-only memoryview, so that no array over it can be made writeable again.
        packed._data = np.frombuffer(packed._data.data.toreadonly(), np.uint8)
        packed._state = self._checked_state
        return packed

    def bound(self, value: Any) -> Memory:
        """`value` as memory that is shared with the caller and already has the kernel's layout."""
        value = self.conform(value)
        memory = value if isinstance(value, Memory) else Memory.from_array(value)
        is_shared = memory is value or not memory.nbytes or np.may_share_memory(memory._data, value)
        if self._check_values and memory._state != self._checked_state:
            raise LayoutError(
                f"{self.name}: without VNNI, int8 weights are checked once and must not change: "
                f"expected the result of pd.pack({self.name!r}, ...), got other memory"
            )
        if not is_shared or memory.md != self.md:
            found = memory.md.spelled(self.md.letters).format if is_shared else _obstacle(value)
            mend = f"pdlib.Memory(pd.md({self.name!r}))" if self.is_output else f"pd.pack({self.name!r}, {self.name})"
            raise LayoutError(
                f"{self.name}: expected {self.md.format}, got {found}, and bind never converts. "
                f"Pass {mend}, or pin the format with {self.name}=MemoryDesc.from_array(...)."
            )
        return memory

    def conform(self, value: Any) -> Array | Memory:
        """`value` with the right shape and type, and writeable if need be, in whatever layout it has."""
        name, md = self.name, self.md
        if isinstance(md.opaque, Workspace) and not (isinstance(value, Memory) and value.md == md):
            found = "another descriptor's" if isinstance(value, Memory) and value.md.opaque else type(value).__name__
            raise LayoutError(f"{name}: expected the workspace of this descriptor's forward pass, got {found}")
        if name.endswith(("_scale", "_zero_point", "_seed", "_probability")) and not self._request.op.tensor(name):
            value = self._from_numbers(value)
        if not isinstance(value, Memory):
            value = as_array(name, value)
        if value.shape != md.shape:
            is_plain = not isinstance(value, Memory) or value.md.is_plain
            if not is_plain or self._request.expand(name, value.shape) != md.shape:
                raise ShapeError(f"{name}: expected shape {md.shape}, got {value.shape}")
            value = np.asarray(value).reshape(md.shape, copy=False)
        if value.dtype != md.dtype:
            raise DTypeError(f"{name}: expected {md.dtype}, got {value.dtype}. Convert it with astype.")
        if self._is_probability:
            real(name, np.asarray(value)[0], 0, 1)
        if self.is_output and not (value.writeable if isinstance(value, Memory) else value.flags.writeable):
            raise ArgumentError(f"{name}: expected memory that can be written, got a read-only one")
        if self.is_output and not isinstance(value, Memory) and _repeats_elements(value):
            raise LayoutError(f"{name}: expected a place for each element, got byte strides {value.strides}")
        return value  # type: ignore[no-any-return]

    def _checked(self, value: Any) -> Memory:
        value = self.conform(value)
        memory = value if isinstance(value, Memory) else Memory.from_array(value)
        if self._check_values and memory._state != self._checked_state:
            self._check_values(self.name, np.asarray(memory))
        return memory

    def _from_numbers(self, value: Any) -> Any:
        """Scales, zero points, seeds and probabilities may be plain numbers, or lists of them."""
        if not isinstance(value, int | float | list | tuple | np.number):
            return value
        numbers = value if isinstance(value, list | tuple) else [value]
        if self.md.data_type in INTEGER_RANGES:
            low, high = INTEGER_RANGES[self.md.data_type]
            return np.array([integer(self.name, number, low, high, DTypeError) for number in numbers], self._dtype)
        return np.array([real(self.name, number) for number in numbers], self._dtype)


def shared_buffers(request: Request, values: Mapping[str, Array | Memory]) -> list[str]:
    """The inputs that are exactly the buffer of an output which may overwrite them. Any other overlap is an error."""
    views = {name: _footprint(value) for name, value in values.items()}
    shared = []
    for output in filter(request.is_output, views):
        for other, view in views.items():
            if other == output or not may_overlap(views[output], view):
                continue
            if request.op.in_place.get(output) != other or not _same_place(values[output], values[other]):
                raise LayoutError(f"{output}: expected memory of its own, got memory that overlaps {other}")
            shared.append(other)
    return shared


def _obstacle(array: Array) -> str:
    """Why oneDNN cannot work on the array's own memory."""
    if type_name(array.dtype) in INT4:
        return "an array with a whole byte for each element"
    return f"byte strides {array.strides}" if array.flags.aligned else "an array at a misaligned address"


def _repeats_elements(array: Array) -> bool:
    """Whether two indices lead to the same bytes, as in a broadcast or a sliding window."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False


def _footprint(value: Array | Memory) -> Array:
    if isinstance(value, Memory) and (not value.md.is_plain or value.md.data_type in INT4):
        return value._data
    return np.asarray(value)


def may_overlap(one: Array, other: Array) -> bool:
    """Whether two arrays share an element, or interleave too finely to tell."""
    return np.may_share_memory(one, other, _OVERLAP_EFFORT)


def _same_place(one: Array | Memory, other: Array | Memory) -> bool:
    first, second = (value if isinstance(value, Memory) else Memory.from_array(value) for value in (one, other))
    return one is other or (first.md == second.md and first._data.ctypes.data == second._data.ctypes.data)
