"""The arithmetic of sizes and strides that the kernels share."""

from pdlib.cpu.codegen.registers import Operand, Register
from pdlib.desc.memory_desc import MemoryDesc

LINE = 16  # f32 in a cache line


def ceil_div(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return -(-count // size)


def blocks_in(count: Register, size: Operand) -> Register:
    """`ceil_div` in generated code."""
    return (count + size - 1) // size


def rounded_up(count: int, multiple: int) -> int:
    """The first multiple that is no less than `count`."""
    return -(-count // multiple) * multiple


def moving_strides(md: MemoryDesc) -> list[int]:
    """The strides, with 0 along the axes of size 1, so that those broadcast."""
    return [stride if size > 1 else 0 for size, stride in zip(md.shape, md.element_strides, strict=True)]
