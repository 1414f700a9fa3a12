"""Instructions that multiply several narrow numbers in each 32-bit lane, and add them to a sum."""

from pdlib.cpu.codegen.registers import BITS, Register, call, emit, llvm_type

# The intrinsics are declared on integer vectors, which every version of LLVM accepts.


def as_words(values: Register) -> Register:
    """The same bits, as fewer lanes of s32."""
    lanes = values.lanes * BITS[values.kind] // 32
    return emit("s32", lanes, f"bitcast {values.typed} to {llvm_type('s32', lanes)}")


def to_bf16(values: Register) -> Register:
    """A register of f32, rounded to the nearest bf16, as u16. It needs `target().has_bf16`."""
    return call("llvm.x86.avx512bf16.cvtneps2bf16.512", ("u16", values.lanes), values)


def add_bf16_pairs(sums: Register, first: Register, second: Register) -> Register:
    """f32 `sums` plus the products of the two bf16 in each word. It needs `target().has_bf16`."""
    return call("llvm.x86.avx512bf16.dpbf16ps.512", ("f32", sums.lanes), sums, first, second)


def add_byte_quads(sums: Register, signed: Register, unsigned: Register) -> Register:
    """s32 `sums` plus the products of the four bytes in each word, exactly. It needs `target().has_vnni`."""
    return call(f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}", ("s32", sums.lanes), sums, unsigned, signed)
