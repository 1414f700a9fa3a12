"""Addresses at equal run-time steps, for unrolled code."""

from collections.abc import Iterator

from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.values import Value


def walk(start: Pointer, step: Value, count: int) -> Iterator[Pointer]:
    """`count` addresses that take one addition each, and whose relation is hidden from LLVM.

    Otherwise it rebuilds them in the loops inside, or gives each its own variable in the loops around.
    """
    for _ in range(count):
        start = Pointer(start.kind, start.address.like(f"freeze {start.address.typed}"))
        yield start
        start += step
