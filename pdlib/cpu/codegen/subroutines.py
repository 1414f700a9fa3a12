"""Generated code that calls other generated code, so that each piece is compiled once for all that use it.

A subroutine's body is `body(call, *settings)`, like a kernel's. It reads the arguments of each call from `call`, and
those that Python bound to it from `bound_arguments(call)`, which it asks for first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pdlib.cpu.codegen.compiler import Code
from pdlib.cpu.codegen.launch import Launch, call_c
from pdlib.cpu.codegen.memory import Pointer, stack_array
from pdlib.cpu.codegen.registers import Operand, Register, as_register, select
from pdlib.cpu.runtime.program import Program, Ref


class Subroutine(NamedTuple):
    """Code for a kernel to call, with the arguments that all its calls share."""

    code: Code
    bound: Sequence[Ref | float] = ()


class Callee:
    """A `Subroutine` or None, as the calling kernel sees it. It is the next argument, unless `position` is given."""

    def __init__(self, launch: Launch, position: Register | None = None) -> None:
        self._launch, self._position = launch, launch.integer() if position is None else position
        self.is_given, self._words = self._position > 0, launch.words + self._position

    def choose(self, condition: Register, otherwise: Callee) -> Callee:
        """This subroutine if `condition` holds."""
        return Callee(self._launch, select(condition, self._position, otherwise._position))

    def __call__(self, *arguments: Pointer | Operand) -> None:
        """Run the subroutine on this thread."""
        words = stack_array("s64", 2 + len(arguments))
        words[0] = 1
        for position, argument in enumerate((self._words, *arguments), 1):
            value = argument.address if isinstance(argument, Pointer) else as_register(argument)
            words.to("pointer" if isinstance(argument, Pointer) else "s64")[position] = value
        call_c(self._words.to("pointer")[0], "s64", words.address)


def bound_arguments(call: Launch) -> Launch:
    """A reader of the subroutine's `bound`."""
    reader = Launch()
    reader.words = call.pointer("s64")
    return reader


class _WithSubroutines(Code):
    """A kernel that keeps its subroutines alive."""

    __slots__ = ("_parts",)

    def __init__(self, kernel: Code, subroutines: Sequence[Subroutine | None]) -> None:
        self.address, self.function, self._parts = kernel.address, kernel.function, (kernel, subroutines)

    def __del__(self) -> None:
        """Each part retires itself."""


def add_calling(
    program: Program, code: Code, threads: int, subroutines: Sequence[Subroutine | None], *arguments: Ref | int
) -> None:
    """Append a kernel that reads a `Callee` for each of `subroutines`, and then its `arguments`."""
    positions, words = list[int](), list[Ref | float](arguments)
    for subroutine in subroutines:
        positions.append(1 + len(subroutines) + len(words) if subroutine else 0)
        if subroutine:
            words += (subroutine.code.address, *subroutine.bound)
    program.add_generated(_WithSubroutines(code, subroutines), threads, *positions, *words)
