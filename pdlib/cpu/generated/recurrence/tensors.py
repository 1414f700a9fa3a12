"""Sequences and states, as the host passes them and as the code reads them."""

from collections.abc import Iterator
from typing import NamedTuple

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Operand, Register
from pdlib.cpu.generated.recurrence.sharing import Share
from pdlib.cpu.kernel import Places
from pdlib.cpu.runtime.program import Ref
from pdlib.desc.checks import Shape
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs

INITIAL_STATES, FINAL_STATES = ("src_iter", "src_iter_c"), ("dst_iter", "dst_iter_c")


def in_rows(md: MemoryDesc) -> MemoryDesc:
    """`md` itself if its last axis is contiguous, and else the same tensor in C order."""
    return md if md.is_plain and md.element_strides[-1] == 1 else md.plain()


def sequence_words(place: Ref, steps: int, strides: Shape, is_reversed: bool) -> list[Ref | int]:
    """The arguments for a `Sequence`, whose steps are numbered in the order in which the forward pass takes them."""
    step, pitch = strides[:2]
    return [place.after(4 * step * (steps - 1)), -step, pitch] if is_reversed else [place, step, pitch]


def state_words(name: str, at: Places, mds: Descs, zeros: Ref) -> list[Ref | int]:
    """The arguments for a `State`. One that is absent has a pitch of 0, and is a row of zeros that nothing writes."""
    return [at[name], mds[name].element_strides[2]] if name in mds else [zeros, 0]


class Sequence(NamedTuple):
    """A row for each step and sample."""

    start: Pointer
    step: Register
    pitch: Register

    @classmethod
    def read(cls, launch: Launch) -> "Sequence":
        """From the next arguments."""
        return cls(launch.pointer(), launch.integer(), launch.integer())

    def at(self, step: Operand, first_sample: Register) -> "State":
        """The rows of one step, from a sample on."""
        return State(self.start + self.step * step, self.pitch).since(first_sample)


class State(NamedTuple):
    """A row for each sample."""

    start: Pointer
    pitch: Register

    @classmethod
    def read(cls, launch: Launch) -> "State":
        """From the next arguments."""
        return cls(launch.pointer(), launch.integer())

    def row(self, sample: Register) -> Pointer:
        """Where a sample's row starts."""
        return self.start + sample * self.pitch

    def since(self, sample: Register) -> "State":
        """The rows from a sample on."""
        return State(self.row(sample), self.pitch)

    def own(self, share: Share) -> "State":
        """The part of each row that starts with the thread's first unit."""
        return State(self.start + share.first_unit, self.pitch)


def each_vector(share: Share, samples: Register) -> Iterator[tuple[Register, Register, Register | None]]:
    """For a `for` loop: each sample of a band, with each vector of the thread's units and its mask."""
    with loop(0, samples) as sample:
        for unit, mask in share.units():
            yield sample, unit, mask


def copy(share: Share, samples: Register, source: State, target: State) -> None:
    """Copy the thread's units of a band, unless the target is absent."""
    with when(target.pitch > 0):
        for sample, unit, mask in each_vector(share, samples):
            target.row(sample).store(unit, source.row(sample).load(unit, mask), mask)
