"""How a generated kernel is entered: its arguments, and the threads that share its work.

A kernel is `int64 kernel(int64 *words)`. The first word is the number of threads to ask for, and the rest are its
arguments. It returns 0, or 1 after `fail`.
"""

import re
from collections.abc import Callable
from functools import cache

from pdlib.cffi_build.library import library
from pdlib.cpu.codegen.control import when
from pdlib.cpu.codegen.memory import Pointer, Variable, stack_array
from pdlib.cpu.codegen.registers import Operand, Register, as_register, call, constant, emit, llvm_type
from pdlib.cpu.codegen.writer import Writer, current


@cache
def _address(symbol: str) -> int:
    """A function of libdnnl or of the OpenMP runtime that it calls, or 0."""
    return library().address(symbol)


def call_c(function: str | Register, result: str | None, *arguments: Register) -> Register:
    """Call a C function: a pointer, or the name of one that libdnnl has or links. `result` is the kind it returns."""
    if isinstance(function, str):
        return call(function, (result, 0) if result else None, *arguments)
    instruction = (
        f"call {llvm_type(result) if result else 'void'} {function.name}({', '.join(a.typed for a in arguments)})"
    )
    if result:
        return emit(result, 0, instruction)
    current.get().lines.append(instruction)
    return constant(False, "bool")


def c_functions(text: str) -> dict[str, int]:
    """This process's address of each function that a module calls by name. Names of LLVM's own have dots."""
    return {symbol: _address(symbol) for symbol in re.findall(r"^declare \S+ @(\w+)\(", text, re.MULTILINE)}


def as_pointer(kind: str, word: Register) -> Pointer:
    """The address that an s64 holds."""
    return Pointer(kind, emit("pointer", 0, f"inttoptr {word.typed} to ptr"))


class Launch:
    """What a kernel's body gets. It reads its arguments in the order in which `add_generated` passed them.

    Every thread runs the body. OpenMP may send fewer than were asked for, so `threads` is the number that came.
    """

    def __init__(self) -> None:
        self.words, self._status = (Pointer("s64", Register("pointer", 0, name)) for name in ("%words", "%status"))
        self.thread, self.threads = (Register("s64", 0, name) for name in ("%thread", "%threads"))
        self._read = 0

    def integer(self) -> Register:
        """The next argument, an int, as s64."""
        self._read += 1
        return self.words[self._read]

    def integers(self, count: int) -> list[Register]:
        """The next `count` arguments."""
        return [self.integer() for _ in range(count)]

    def real(self) -> Register:
        """The next argument, a float, as f32."""
        return self.integer().as_bits("f64").to("f32")

    def pointer(self, kind: str = "f32") -> Pointer:
        """The next argument, a place."""
        return as_pointer(kind, self.integer())

    def rest(self) -> Pointer:
        """The arguments that are left, for a table whose length changes from call to call."""
        return self.words + (self._read + 1)

    def share(self, count: Operand) -> tuple[Register, Register]:
        """Where this thread's part of `count` items starts and stops."""
        count = as_register(count)
        return self.thread * count // self.threads, (self.thread + 1) * count // self.threads

    def barrier(self) -> None:
        """Wait for all the threads. They spin for a moment and then sleep, so shared cores do no harm."""
        if _has_threads():
            with when(self.threads > 1):
                call_c("GOMP_barrier", None)

    def fail(self) -> None:
        """Make the kernel report a failure when it ends. It goes on until then."""
        self._status[0] = 1


def _has_threads() -> bool:
    return library().has_openmp and bool(_address("GOMP_parallel"))


def module_text(body: Callable[[Launch], None]) -> str:
    """The LLVM module whose function `kernel` runs `body` on each thread."""
    declarations: dict[str, None] = {}

    def function(header: str, write: Callable[[], object]) -> str:
        token = current.set(writer := Writer(declarations))
        try:
            result = write()
        finally:
            current.reset(token)
        writer.lines.append(f"ret {result.typed}" if isinstance(result, Register) else "ret void")
        return writer.text(header)

    functions = [
        function("internal void @work(ptr %words, ptr %status, i64 %thread, i64 %threads)", lambda: body(Launch())),
        function("i64 @kernel(ptr %words)", _start),
    ]
    if _has_threads():
        functions.append(function("internal void @member(ptr %shared)", _join))
    return "\n".join([*declarations, *functions])


def _work(words: Pointer, status: Pointer, thread: Operand, threads: Operand) -> None:
    call_c(
        Register("pointer", 0, "@work"), None, words.address, status.address, as_register(thread), as_register(threads)
    )


def _start() -> Register:
    words, shared = Pointer("s64", Register("pointer", 0, "%words")), stack_array("s64", 2)  # the status, and the words
    shared[0], shared[1] = 0, emit("s64", 0, "ptrtoint ptr %words to i64")
    is_alone = Variable(True)
    if _has_threads():
        with when(words[0] > 1):
            member, no_flags = Register("pointer", 0, "@member"), constant(0, "s32")
            call_c("GOMP_parallel", None, member, shared.address, words[0].to("s32"), no_flags)
            is_alone.value = False
    with when(is_alone.value):
        _work(words, shared, 0, 1)
    return shared[0]


def _join() -> None:
    shared = Pointer("s64", Register("pointer", 0, "%shared"))
    thread, threads = (call_c(name, "s32").to("s64") for name in ("omp_get_thread_num", "omp_get_num_threads"))
    _work(as_pointer("s64", shared[1]), shared, thread, threads)
