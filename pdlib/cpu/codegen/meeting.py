"""A barrier for threads that meet every microsecond or so. It moves fewer cache lines than OpenMP's does."""

from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.launch import Launch, call_c
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, call, constant, emit
from pdlib.cpu.codegen.target import target
from pdlib.cpu.codegen.writer import current

BYTES_FOR_A_THREAD = 128  # two lines, because some CPUs fetch them in pairs
SPINS = 300  # then a thread that waits offers its core, which the late one may need
YIELDS = 3000  # then it sleeps, which also frees the core for one that is queued on another
_NAP_MICROSECONDS = 50


class Meeting:
    """Each thread counts its arrivals in `room`, which is uninitialised. Unless `is_needed`, nobody ever waits."""

    def __init__(self, launch: Launch, room: Pointer, is_needed: Register) -> None:
        self._launch, self._room, self._arrivals = launch, room.to("u8"), Variable(0)
        self._is_needed = is_needed & (launch.threads > 1)
        with when(self._is_needed):
            self._publish()
            launch.barrier()

    def wait(self) -> None:
        """Go on when every thread has come as often as this one. What they wrote before then is visible."""
        with when(self._is_needed):
            self._arrivals.value = self._arrivals.value + 1
            self._publish()
            with loop(0, self._launch.threads) as other:
                turns = Variable(0)
                with as_long_as(lambda: self._arrivals_of(other) < self._arrivals.value):
                    _be_patient(turns.value)
                    turns.value = turns.value + 1

    def _count(self, thread: Register) -> str:
        return (self._room + thread * BYTES_FOR_A_THREAD).address.typed

    def _publish(self) -> None:
        count, arrivals = self._count(self._launch.thread), self._arrivals.value
        current.get().lines.append(f"store atomic {arrivals.typed}, {count} release, align 8")

    def _arrivals_of(self, thread: Register) -> Register:
        return emit("s64", 0, f"load atomic i64, {self._count(thread)} acquire, align 8")


def _be_patient(turns: Register) -> None:
    if target().name != "portable":
        call("llvm.x86.sse2.pause", None)
    with when(turns >= SPINS):
        call_c("sched_yield", "s32")
    with when(turns >= SPINS + YIELDS):
        call_c("usleep", "s32", constant(_NAP_MICROSECONDS, "u32"))
