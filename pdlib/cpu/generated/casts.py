"""Tensors' data types in generated code, and the conversions between them."""

import math

from pdlib.cpu.codegen.registers import BITS, Register, constant, intrinsic, maximum, minimum, select

HALVES = ("bf16", "f16")  # held as their bits, in a u16


def stored_kind(data_type: str) -> str:
    """The kind of a pointer to a tensor of this type."""
    return "u16" if data_type in HALVES else "u8" if data_type == "bool" else data_type


def converted(x: Register, old: str, new: str) -> Register:
    """As NumPy's `astype`, but a float that an integer type cannot hold saturates, and NaN becomes 0."""
    if old == new:
        return x
    if old in HALVES:
        return converted(_from_bf16(x) if old == "bf16" else _from_f16(x), "f32", new)
    if new in HALVES:
        return _to_bf16(x.to("f32")) if new == "bf16" else _to_f16(x.to("f32"))
    return _saturated(x, new) if x.is_float and new[0] in "su" else x.to(new)


def _saturated(x: Register, kind: str) -> Register:
    low = -(2 ** (BITS[kind] - 1)) if kind[0] == "s" else 0
    high = low + 2 ** BITS[kind] - 1
    x = maximum(select(x.ne(x), 0.0, x), low)
    if BITS[kind] < 32:
        return minimum(x, high).to("s32").to(kind)
    return select(x >= high + 1, high, x.to(kind))


def _from_bf16(bits: Register) -> Register:
    return (bits.to("u32") << 16).as_bits("f32")


def _to_bf16(x: Register) -> Register:
    bits = x.as_bits("u32")
    return (select(x.ne(x), bits | 0x400000, _rounded(bits, 16)) >> 16).to("u16")


def _from_f16(bits: Register) -> Register:
    size = bits.to("s32") & 0x7FFF
    normal = ((size << 13) + select(size >= 0x7C00, constant(224 << 23, "s32"), 112 << 23)).as_bits("f32")
    return intrinsic("copysign", select(size < 0x400, size.to("f32") * 2.0**-24, normal), _from_bf16(bits))


def _to_f16(x: Register) -> Register:
    size = minimum(abs(x), 2.0**16)  # which has the bits of infinity
    normal = (_rounded(size.as_bits("u32"), 13) >> 13) - (112 << 10)
    subnormal = (size + 0.5).as_bits("u32") & 0x7FF  # the sum's last place is that of a subnormal f16
    bits = select(size < 2.0**-14, subnormal, select(size < math.inf, normal, 0x7E00))
    return (bits | (x.as_bits("u32") >> 16) & 0x8000).to("u16")


def _rounded(bits: Register, dropped: int) -> Register:
    """`bits`, ready to lose the lowest ones: to the nearest, and ties to even."""
    return bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
