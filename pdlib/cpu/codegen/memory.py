"""Pointers and variables in generated code."""

from __future__ import annotations

from pdlib.cpu.codegen.registers import (
    Operand,
    Register,
    alike,
    as_register,
    call,
    constant,
    emit,
    lane_numbers,
    llvm_type,
    minimum,
    select,
    suffix,
    vector,
)
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.writer import current


def first_lanes(count: Operand, lanes: int = 0) -> Register:
    """The mask of the first `count` lanes. `count` may be negative, or more than there are."""
    lanes = lanes or target().lanes
    if not isinstance(count, Register):
        return constant([lane < count for lane in range(lanes)], "bool")
    return lane_numbers("s32", lanes) < minimum(select(count < 0, 0, count), lanes).to("s32")


class Pointer:
    """The address of elements of one type. Offsets count elements, and nothing need be aligned."""

    __slots__ = ("address", "kind")

    def __init__(self, kind: str, address: Register) -> None:
        self.kind, self.address = kind, address

    def __add__(self, offset: Operand) -> Pointer:
        if not isinstance(offset, Register) and not offset:
            return self
        step = as_register(offset)
        instruction = f"getelementptr {llvm_type(self.kind)}, {self.address.typed}, {step.typed}"
        return Pointer(self.kind, emit("pointer", step.lanes, instruction))

    def to(self, kind: str) -> Pointer:
        """The same address, for elements of another type."""
        return Pointer(kind, self.address)

    def choose(self, condition: Register, otherwise: Pointer) -> Pointer:
        """This pointer if `condition` holds."""
        return Pointer(self.kind, select(condition, self.address, otherwise.address))

    def __getitem__(self, offset: Operand) -> Register:
        return emit(self.kind, 0, f"load {llvm_type(self.kind)}, {(self + offset).address.typed}, align 1")

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        self.store(offset, value if isinstance(value, Register) else constant(value, self.kind))

    def load(self, offset: Operand = 0, mask: Register | None = None, other: Operand = 0, lanes: int = 0) -> Register:
        """A vector. Lanes outside `mask` hold `other`, and their memory is not touched."""
        address, lanes = (self + offset).address, lanes or target().lanes
        if mask is None:
            return emit(self.kind, lanes, f"load {llvm_type(self.kind, lanes)}, {address.typed}, align 1")
        fill = alike(constant(0, self.kind, mask.lanes), other)[1]
        name = f"llvm.masked.load.{suffix(self.kind, mask.lanes)}.p0"
        return call(name, (self.kind, mask.lanes), address, constant(1, "s32"), mask, fill)

    def store(self, offset: Operand, values: Register, mask: Register | None = None) -> None:
        """Write a scalar or a vector. The memory of lanes outside `mask` is not touched."""
        if values.kind != self.kind:
            raise TypeError(f"expected {self.kind} to store, got {values.kind}")
        address = (self + offset).address
        if mask is None:
            current.get().lines.append(f"store {values.typed}, {address.typed}, align 1")
        else:
            name = f"llvm.masked.store.{suffix(self.kind, mask.lanes)}.p0"
            call(name, None, vector(values, mask.lanes), address, constant(1, "s32"), mask)

    def gather(self, offsets: Register, mask: Register | None = None, other: Operand = 0) -> Register:
        """The element at each of a vector of offsets."""
        lanes = offsets.lanes
        mask = constant(True, "bool", lanes) if mask is None else mask
        fill = alike(constant(0, self.kind, lanes), other)[1]
        name = f"llvm.masked.gather.{suffix(self.kind, lanes)}.v{lanes}p0"
        return call(name, (self.kind, lanes), (self + offsets).address, constant(1, "s32"), mask, fill)

    def scatter(self, offsets: Register, values: Register, mask: Register | None = None) -> None:
        """Write each lane at its own offset."""
        lanes = offsets.lanes
        mask = constant(True, "bool", lanes) if mask is None else mask
        name = f"llvm.masked.scatter.{suffix(self.kind, lanes)}.v{lanes}p0"
        call(name, None, vector(values, lanes), (self + offsets).address, constant(1, "s32"), mask)

    def prefetch(self, offset: Operand = 0, level: int = 1) -> None:
        """Ask for a cache line to be brought to the cache of this level. Any address will do."""
        hints = (constant(number, "s32") for number in (0, 4 - level, 1))
        call("llvm.prefetch.p0", None, (self + offset).address, *hints)


def stack_array(kind: str, count: int) -> Pointer:
    """Uninitialised room of the running thread's own. Threads' stacks may be small: keep it to some kilobytes."""
    return Pointer(kind, Register("pointer", 0, current.get().slot(llvm_type(kind), count)))


class Variable:
    """A value that changes from one turn of a loop to the next, or in a branch. It lives in a register."""

    __slots__ = ("_like", "_slot")

    def __init__(self, start: Operand) -> None:
        self._like = as_register(start)
        self._slot = current.get().slot(self._like.type)
        self.value = self._like

    @property
    def value(self) -> Register:
        """What it holds now."""
        return self._like.like(f"load {self._like.type}, ptr {self._slot}")

    @value.setter
    def value(self, new: Operand) -> None:
        current.get().lines.append(f"store {alike(self._like, new)[1].typed}, ptr {self._slot}")
