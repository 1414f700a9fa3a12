"""Addresses at equal run-time steps, for unrolled code."""

from collections.abc import Iterator

from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register


def unrelated(place: Pointer) -> Pointer:
    """The same address, with its origin hidden from LLVM.

    Otherwise it rebuilds the address in the loops inside, or gives it a variable in the loops around, slowly.
    """
    return Pointer(place.kind, place.address.like(f"freeze {place.address.typed}"))


def walk(start: Pointer, step: Register, count: int) -> Iterator[Pointer]:
    """`count` unrelated addresses that take one addition each."""
    for _ in range(count):
        start = unrelated(start)
        yield start
        start += step
