"""How threads share a layer: each takes some samples and never waits, or takes some units and waits at each step."""

from collections.abc import Iterator
from typing import NamedTuple

from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.meeting import BYTES_FOR_A_THREAD, Meeting
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register, minimum, select
from pdlib.cpu.generated.recurrence.panels import BLOCK, MOST_ROWS, Panels
from pdlib.cpu.generated.sizes import blocks_in, ceil_div, rounded_up
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.checks import Shape

MOST_BAND_SAMPLES = MOST_ROWS // 2  # that go through the sequence together
MOST_CACHED_WEIGHTS = 2**17  # elements that each thread can keep a copy of in its own cache
FEWEST_SAMPLES_TO_STREAM = 8  # with so many for each thread, reading weights from a shared cache costs little
SMALLEST_SHARED_STEP = 150_000  # multiply-adds that are worth a meeting
LEAST_WORK_OF_A_WEIGHT = 2  # its load costs as much as so many multiply-adds


class Division(NamedTuple):
    """The plan for one request. A thread takes its samples through the whole sequence in bands of at most `band`."""

    threads: int
    splits_batch: bool
    band: int
    steps: int
    batch: int
    hidden: int

    def arguments(self, program: Program, room_for_a_unit: int) -> list[Ref | int]:
        """What `Share` reads. Each thread gets so many floats of scratch for each of its units."""
        units = rounded_up(self.hidden, BLOCK) * (self.threads if self.splits_batch else 1)
        places = program.scratch(4 * units * room_for_a_unit), program.scratch(BYTES_FOR_A_THREAD * self.threads)
        return [*places, room_for_a_unit, *self[1:]]


def divided(steps: int, batch: int, weights: Shape, channels: int) -> Division:
    """The plan for recurrent `weights`, and for the product with `channels` inputs that goes with each step."""
    *_, gates, hidden = weights
    of_state, of_input = hidden * gates * hidden, channels * gates * hidden
    work = of_state * max(batch, LEAST_WORK_OF_A_WEIGHT) + of_input * max(batch, LEAST_WORK_OF_A_WEIGHT / steps)
    threads = threads_for_work(steps * work)
    fewest = 1 if of_state + of_input / steps <= MOST_CACHED_WEIGHTS else FEWEST_SAMPLES_TO_STREAM
    by_samples = min(threads, batch // fewest)
    by_units = min(threads if work >= SMALLEST_SHARED_STEP else threads_for_work(0), ceil_div(hidden, BLOCK))
    splits_batch = by_samples >= by_units
    samples = ceil_div(batch, by_samples) if splits_batch else batch
    bands = ceil_div(samples, MOST_BAND_SAMPLES)
    return Division(max(by_samples, by_units), splits_batch, ceil_div(samples, bands), steps, batch, hidden)


class Share:
    """The running thread's samples, units and scratch."""

    def __init__(self, launch: Launch) -> None:
        room, meeting_room = launch.pointer(), launch.pointer()
        room_for_a_unit, splits_batch, self.band, self.steps, batch, self.hidden = launch.integers(6)
        self.splits_units, self._blocks = splits_batch.eq(0), blocks_in(self.hidden, BLOCK)
        samples, blocks = launch.share(batch), launch.share(self._blocks)
        self._samples = select(self.splits_units, 0, samples[0]), select(self.splits_units, batch, samples[1])
        self._first_block = select(self.splits_units, blocks[0], 0)
        self._own_blocks = select(self.splits_units, blocks[1] - blocks[0], self._blocks)
        self.first_unit, self.pitch = self._first_block * BLOCK, self._own_blocks * BLOCK
        self._units = minimum(self.pitch, self.hidden - self.first_unit)
        self._room = room + select(self.splits_units, self.first_unit, launch.thread * self.pitch) * room_for_a_unit
        self._launch, self._meeting_room = launch, meeting_room

    def take(self, rows: Register) -> Pointer:
        """Scratch for so many rows of the thread's units, `pitch` apart. Whole vectors fit, so they need no mask."""
        place, self._room = self._room, self._room + rows * self.pitch
        return place

    def meeting(self, is_needed: Register) -> Meeting:
        """Where threads that split the units wait for each other."""
        return Meeting(self._launch, self._meeting_room, self.splits_units & is_needed)

    def panels(self, weights: Pointer, depth: Register, gates: int) -> Panels:
        """The thread's part of packed weights."""
        return Panels(weights, depth, gates, self._blocks, self._first_block, self._own_blocks)

    def bands(self) -> Iterator[tuple[Register, Register]]:
        """For a `for` loop: the first sample of each band, and how many it has."""
        with loop(*self._samples, self.band) as first:
            yield first, minimum(self.band, self._samples[1] - first)

    def units(self) -> Iterator[tuple[Register, Register | None]]:
        """For a `for` loop: each vector of the thread's units, counted from `first_unit`, and its mask."""
        return in_vectors(0, self._units)
