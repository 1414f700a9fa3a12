"""Scalars and vectors in generated code. Python's operators work on them, and a scalar stretches to meet a vector."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.writer import current

BITS = {"bool": 1, "f32": 32, "f64": 64} | {f"{sign}{bits}": bits for sign in "su" for bits in (8, 16, 32, 64)}


@cache
def llvm_type(kind: str, lanes: int = 0) -> str:
    """LLVM's name for a scalar of the type `kind`, or for a vector of them."""
    element = {"f32": "float", "f64": "double", "pointer": "ptr"}.get(kind) or f"i{BITS[kind]}"
    return f"<{lanes} x {element}>" if lanes else element


def _arithmetic(of_floats: str, signed: str, unsigned: str = "", is_reflected: bool = False) -> Binary:
    def operator(self: Register, other: Operand) -> Register:
        first, second = alike(other, self) if is_reflected else alike(self, other)
        instruction = of_floats if first.is_float else unsigned if unsigned and first.kind[0] == "u" else signed
        return first.like(f"{instruction} {first.typed}, {second.name}")

    return operator


def _comparison(relation: str) -> Binary:
    def operator(self: Register, other: Operand) -> Register:
        first, second = alike(self, other)
        if first.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if first.kind[0] == 's' else 'u'}{relation}"
        return emit("bool", first.lanes, f"{test} {first.typed}, {second.name}")

    return operator


class Register:
    """A scalar, which has 0 `lanes`, or a vector. `kind` is one of `BITS`.

    A product may fuse with the sum that uses it. `//`, which is for integers, and `%` round towards zero.
    """

    __slots__ = ("kind", "lanes", "name", "type", "typed")

    def __init__(self, kind: str, lanes: int, name: str) -> None:
        self.kind, self.lanes, self.name = kind, lanes, name
        self.type = llvm_type(kind, lanes)
        self.typed = f"{self.type} {name}"  # as an instruction's argument

    @property
    def is_float(self) -> bool:
        """Whether it is f32 or f64."""
        return self.kind[0] == "f"

    def like(self, instruction: str) -> Register:
        """The result of an instruction that gives this value's type."""
        return emit(self.kind, self.lanes, instruction)

    def __neg__(self) -> Register:
        return self.like(f"fneg {self.typed}") if self.is_float else 0 - self

    def __invert__(self) -> Register:
        return self ^ (True if self.kind == "bool" else -1)

    def __abs__(self) -> Register:
        return intrinsic("fabs", self) if self.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a generated value is known only when its kernel runs: use `when` or `select`")

    def __getitem__(self, lane: Operand) -> Register:
        return emit(self.kind, 0, f"extractelement {self.typed}, {as_register(lane).typed}")

    def to(self, kind: str) -> Register:
        """The same number in another type. A float rounds towards zero, and must fit an integer type."""
        if kind == self.kind:
            return self
        if kind == "bool":
            return self.ne(0)
        is_signed, growth = self.kind[0] == "s", BITS[kind] - BITS[self.kind]
        if self.is_float:
            instruction = ("fpext" if growth > 0 else "fptrunc") if kind[0] == "f" else f"fpto{kind[0]}i"
        elif kind[0] == "f":
            instruction = "sitofp" if is_signed else "uitofp"
        else:
            instruction = "bitcast" if not growth else "trunc" if growth < 0 else "sext" if is_signed else "zext"
        return emit(kind, self.lanes, f"{instruction} {self.typed} to {llvm_type(kind, self.lanes)}")

    def as_bits(self, kind: str) -> Register:
        """The same bits, read as another type of the same size."""
        return emit(kind, self.lanes, f"bitcast {self.typed} to {llvm_type(kind, self.lanes)}")

    __add__, __radd__ = _arithmetic("fadd contract", "add"), _arithmetic("fadd contract", "add", "", True)
    __sub__, __rsub__ = _arithmetic("fsub contract", "sub"), _arithmetic("fsub contract", "sub", "", True)
    __mul__, __rmul__ = _arithmetic("fmul contract", "mul"), _arithmetic("fmul contract", "mul", "", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", "", True)
    __floordiv__, __rfloordiv__ = _arithmetic("", "sdiv", "udiv"), _arithmetic("", "sdiv", "udiv", True)
    __mod__, __rmod__ = _arithmetic("frem", "srem", "urem"), _arithmetic("frem", "srem", "urem", True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    eq, ne = _comparison("eq"), _comparison("ne")


Operand = Register | float
Binary = Callable[[Register, Operand], Register]


def emit(kind: str, lanes: int, instruction: str) -> Register:
    """Append an instruction whose result has this type."""
    return Register(kind, lanes, current.get().assign(instruction))


def _literal(number: float, kind: str) -> str:
    if kind[0] == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", np.float32(number) if kind == "f32" else number).hex()
    return str(bool(number)).lower() if kind == "bool" else str(int(number))


def constant(number: float | Sequence[float], kind: str, lanes: int = 0) -> Register:
    """A number in every lane, or a vector with one number for each lane."""
    if isinstance(number, Sequence):
        return Register(kind, len(number), f"<{', '.join(f'{llvm_type(kind)} {_literal(n, kind)}' for n in number)}>")
    text = _literal(number, kind)
    return Register(kind, lanes, f"splat ({llvm_type(kind)} {text})" if lanes else text)


def vector(number: Operand, lanes: int = 0) -> Register:
    """A scalar in every lane, of a register unless `lanes` is given. A Python number is f32."""
    lanes = lanes or target().lanes
    if not isinstance(number, Register):
        return constant(number, "f32", lanes)
    if number.lanes:
        return number
    first = emit(number.kind, lanes, f"insertelement {llvm_type(number.kind, lanes)} poison, {number.typed}, i32 0")
    return shuffle(first, first, [0] * lanes)


def lane_numbers(kind: str = "s32", lanes: int = 0) -> Register:
    """The vector 0, 1, 2 and so on."""
    return constant(range(lanes or target().lanes), kind)


def as_register(operand: Operand) -> Register:
    """A Python bool, int or float as a bool, s64 or f32 scalar."""
    if isinstance(operand, Register):
        return operand
    return constant(operand, "bool" if isinstance(operand, bool) else "f32" if isinstance(operand, float) else "s64")


def alike(*operands: Operand) -> list[Register]:
    """The operands in one type and width."""
    match operands:
        case (Register() as first, Register() as second) if first.type == second.type and first.kind == second.kind:
            return [first, second]  # a shortcut for most operations
    values = [operand for operand in operands if isinstance(operand, Register)] or [as_register(operands[0])]
    kind, lanes = values[0].kind, max(value.lanes for value in values)
    if any(value.kind != kind for value in values):
        raise TypeError(f"expected operands of one type, got {[value.kind for value in values]}")
    typed = (operand if isinstance(operand, Register) else constant(operand, kind, lanes) for operand in operands)
    return [vector(value, lanes) if lanes else value for value in typed]


def select(condition: Register, chosen: Operand, otherwise: Operand) -> Register:
    """`chosen` where `condition` holds."""
    first, second = (vector(value, condition.lanes) if condition.lanes else value for value in alike(chosen, otherwise))
    return first.like(f"select {condition.typed}, {first.typed}, {second.typed}")


def maximum(first: Operand, second: Operand) -> Register:
    """The larger, in one instruction. If either is NaN it gives `first`."""
    first, second = alike(first, second)
    return select(first < second, second, first)


def minimum(first: Operand, second: Operand) -> Register:
    """The smaller, in one instruction. If either is NaN it gives `first`."""
    first, second = alike(first, second)
    return select(first > second, second, first)


def shuffle(first: Register, second: Register, picks: Sequence[int]) -> Register:
    """The lanes `picks` of two vectors that are laid end to end."""
    return emit(first.kind, len(picks), f"shufflevector {first.typed}, {second.typed}, {constant(picks, 's32').typed}")


def across(combine: Callable[[Register, Register], Register], values: Register) -> Register:
    """The scalar that `combine` makes of all the lanes, in pairs."""
    while values.lanes > 1:
        half = values.lanes // 2
        values = combine(shuffle(values, values, range(half)), shuffle(values, values, range(half, 2 * half)))
    return values[0]


def any_lane(mask: Register) -> Register:
    """Whether the bool `mask` holds anywhere."""
    return call(f"llvm.vector.reduce.or.{suffix('bool', mask.lanes)}", ("bool", 0), mask) if mask.lanes else mask


def transposed(rows: Sequence[Register]) -> list[Register]:
    """The columns of a square of vectors."""
    rows, lanes = list(rows), len(rows)
    for _ in range(lanes.bit_length() - 1):
        halves = [[lane // 2 + start + lane % 2 * lanes for lane in range(lanes)] for start in (0, lanes // 2)]
        rows = [shuffle(rows[row], rows[row + lanes // 2], picks) for row in range(lanes // 2) for picks in halves]
    return rows


def call(name: str, result: tuple[str, int] | None, *arguments: Register) -> Register:
    """Call an intrinsic or a C function by name. `result` is the kind and the lanes of what it returns."""
    writer, returned = current.get(), llvm_type(*result) if result else "void"
    writer.declarations[f"declare {returned} @{name}({', '.join(argument.type for argument in arguments)})"] = None
    instruction = f"call {returned} @{name}({', '.join(argument.typed for argument in arguments)})"
    if result:
        return emit(*result, instruction)
    writer.lines.append(instruction)
    return constant(False, "bool")


def suffix(kind: str, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    return (f"v{lanes}" if lanes else "") + (kind if kind[0] == "f" else llvm_type(kind))


def intrinsic(name: str, *operands: Operand) -> Register:
    """One of LLVM's functions whose arguments and result have one type, such as "sqrt", "floor" or "copysign"."""
    first, *others = alike(*operands)
    return call(f"llvm.{name}.{suffix(first.kind, first.lanes)}", (first.kind, first.lanes), first, *others)


def rounded(value: Register) -> Register:
    """`value` as it would be stored: a product no longer fuses with the sum that uses it."""
    return intrinsic("arithmetic.fence", value) if value.is_float else value
