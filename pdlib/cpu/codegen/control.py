"""Loops and branches in generated code. Their bodies run once in Python; Python's own loops unroll."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pdlib.cpu.codegen.memory import Variable, first_lanes
from pdlib.cpu.codegen.registers import Operand, Register, as_register
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.writer import current


@contextmanager
def when(condition: Register) -> Iterator[None]:
    """Run the block if the scalar `condition` holds."""
    writer = current.get()
    body, end = writer.name(), writer.name()
    _branch(condition, body, end, body)
    yield
    writer.lines += [f"br label %{end}", f"{end}:"]


@contextmanager
def as_long_as(condition: Callable[[], Register]) -> Iterator[None]:
    """Run the block again and again, while `condition()` holds."""
    writer = current.get()
    body, end = writer.name(), writer.name()
    # Tested before the loop and at its foot, so that a turn takes one branch.
    _branch(condition(), body, end, body)
    yield
    _branch(condition(), body, end, end)


@contextmanager
def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
    """As `range`, with a positive step."""
    counter = Variable(as_register(start))
    with as_long_as(lambda: counter.value < stop):
        position = counter.value
        yield position
        counter.value = position + step


def in_vectors(start: Operand, stop: Operand) -> Iterator[tuple[Register, Register | None]]:
    """For a `for` loop: the position of each whole vector with no mask, and then that of the rest with its mask."""
    lanes, count = target().lanes, as_register(stop) - start
    end = as_register(stop) - (count & (lanes - 1))
    with loop(start, end, lanes) as position:
        yield position, None
    with when((end < stop) & (count > 0)):
        yield end, first_lanes(as_register(stop) - end)


def _branch(condition: Register, taken: str, otherwise: str, next_block: str) -> None:
    current.get().lines += [f"br {condition.typed}, label %{taken}, label %{otherwise}", f"{next_block}:"]
