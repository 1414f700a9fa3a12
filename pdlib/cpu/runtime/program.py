"""The one place that executes: a flat list of prepared calls on buffers that can be moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdlib.cffi_build.library import ffi
from pdlib.cpu.runtime import nibbles
from pdlib.cpu.runtime.handle import Handle, check
from pdlib.cpu.runtime.state import runtime
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, INT4, Array
from pdlib.desc.memory_desc import MemoryDesc

if TYPE_CHECKING:
    from pdlib.cpu.codegen.compiler import Code
    from pdlib.cpu.kernel import Kernel

ALIGNMENT = 64
_LARGEST_KEPT_SCRATCH = 2**30
_NOTHING = np.empty(0, np.uint8)
_from_buffer = ffi.from_buffer


def aligned(nbytes: int) -> int:
    """`nbytes` rounded up to whole cache lines."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def allocate(nbytes: int, make: Callable[..., Array] = np.empty) -> Array:
    """Bytes that start on a cache line."""
    block = make(nbytes + 2 * ALIGNMENT, np.uint8)
    start = -address_of(block) % ALIGNMENT
    return block[start : start + nbytes]


def view_bytes(data: Array, md: MemoryDesc, offset: int = 0) -> Array:
    """The tensor in the plain layout `md` that starts `offset` bytes into `data`. Of s4 and u4, a copy."""
    if not md.nbytes:
        return np.empty(md.shape, md.dtype)
    if md.data_type in INT4:
        data, offset = nibbles.unpacked(data.reshape(-1).view(np.uint8)[offset : offset + md.nbytes]), 0
    return np.ndarray(md.shape, md.dtype, data, offset, _byte_strides(md.element_strides, md.data_type))


@lru_cache(maxsize=1024)
def _byte_strides(strides: Shape, data_type: str) -> Shape:
    return tuple(step * DTYPES[data_type].itemsize for step in strides)


class Buffer:
    """A stretch of memory that calls refer to. Pointing it elsewhere moves them all."""

    __slots__ = ("data", "users")

    def __init__(self, data: Array = _NOTHING) -> None:
        self.data = data
        self.users: list[tuple[Callable[[Any, Any], object], Any, int]] = []  # a setter, its key and an offset

    def point_at(self, data: Array) -> None:
        """Move to the bytes of a C-contiguous array."""
        self.data, start = data, _from_buffer(data)
        for set_address, key, offset in self.users:
            set_address(key, start + offset if offset else start)


def address_of(data: Array) -> int:
    """Where a C-contiguous array starts."""
    return int(ffi.cast("uintptr_t", _from_buffer(data)))


class Ref(NamedTuple):
    """A place in a buffer."""

    buffer: Buffer
    offset: int = 0

    def after(self, nbytes: int) -> Ref:
        """The place `nbytes` further on."""
        return Ref(self.buffer, self.offset + nbytes)

    def rest(self) -> Array:
        """The bytes from here to the buffer's end."""
        return self.buffer.data.reshape(-1).view(np.uint8)[self.offset :]

    def view(self, md: MemoryDesc) -> Array:
        """The tensor that is here now."""
        return view_bytes(self.buffer.data, md, self.offset)


class PrimitiveCall(NamedTuple):
    """A oneDNN primitive. Each argument is its number, its C descriptor and its place.

    `owners` keeps those descriptors alive, since a call may outlive the kernel that emitted it.
    """

    primitive: Handle
    threads: int
    arguments: Sequence[tuple[int, Any, Ref]]
    owners: object


class GeneratedCall(NamedTuple):
    """A generated kernel. Its words are the number of threads and then its arguments."""

    code: Code
    words: Sequence[Ref | int]
    on_failure: Callable[[], object] | None


class PythonCall(NamedTuple):
    """A Python function. Users' code may change OpenMP's thread count; pdlib's own does not."""

    function: Callable[[], None]
    may_set_threads: bool


class Program:
    """Kernels emit their calls into a program once; running it then costs little more than the C calls."""

    def __init__(self) -> None:
        self.calls: list[PrimitiveCall | GeneratedCall | PythonCall] = []
        self.scratch_buffer, self.scratch_nbytes = Buffer(), 0
        self._scratch_top = 0
        self._prepared: list[Callable[[], Any]] | None = None

    def add(self, kernel: Kernel, at: Mapping[str, Ref]) -> None:
        """Append a kernel. The scratch that it takes is free again after it."""
        top = self._scratch_top
        kernel.emit(self, at)
        self._scratch_top = top

    def scratch(self, nbytes: int) -> Ref:
        """Uninitialised room that lasts until the current kernel ends."""
        place = Ref(self.scratch_buffer, self._scratch_top)
        self._scratch_top += aligned(nbytes)
        self.scratch_nbytes = max(self.scratch_nbytes, self._scratch_top)
        return place

    def add_python(self, function: Callable[[], None], may_set_threads: bool = False) -> None:
        """Append a `PythonCall`."""
        self.calls.append(PythonCall(function, may_set_threads))

    def add_primitive(
        self, primitive: Handle, threads: int, arguments: Iterable[tuple[int, Any, Ref]], owners: object
    ) -> None:
        """Append a `PrimitiveCall`."""
        self.calls.append(PrimitiveCall(primitive, threads, list(arguments), owners))

    def add_generated(
        self, code: Code, threads: int, *arguments: Ref | int | float, on_failure: Callable[[], object] | None = None
    ) -> None:
        """Append a generated kernel. If that may fail, `on_failure` looks at the buffers and raises the error."""
        words = [int(np.float64(word).view(np.int64)) if isinstance(word, float) else word for word in arguments]
        self.calls.append(GeneratedCall(code, [threads, *words], on_failure))

    def prepare(self) -> list[Callable[[], Any]]:
        """Make the C objects that running from Python takes. The first run does that by itself."""
        state, prepared = runtime(), list[Callable[[], Any]]()
        self._get_threads, self._set_threads = state.get_threads, state.set_threads
        self._memories: list[Handle] = []
        self._first_threads, self._switches_threads, threads = 0, False, 0
        for call in self.calls:
            if isinstance(call, PythonCall):
                prepared.append(call.function)
                if call.may_set_threads:
                    self._first_threads, threads = self._first_threads or 1, -1
            elif isinstance(call, GeneratedCall):
                prepared.append(_prepared_generated(call))
            else:
                if self._first_threads and call.threads != threads:
                    prepared.append(partial(state.set_threads, call.threads))
                    self._switches_threads = True
                self._first_threads, threads = self._first_threads or call.threads, call.threads
                prepared.append(self._prepared_primitive(call))
        needs_team = any(isinstance(call, PrimitiveCall) and call.threads > 1 for call in self.calls)
        self._team_settings = state.team_settings if needs_team else ()
        self._prepared = prepared
        return prepared

    def _prepared_primitive(self, call: PrimitiveCall) -> Callable[[], Any]:
        state, pairs = runtime(), []
        for number, c_md, (buffer, offset) in call.arguments:
            start = ffi.NULL if buffer.data is _NOTHING else _from_buffer(buffer.data) + offset
            self._memories.append(memory := Handle.create("memory", "create", c_md, state.engine, start))
            buffer.users.append((state.c.dnnl_memory_set_data_handle, memory.pointer, offset))
            pairs.append((number, memory.pointer))
        arguments = ffi.new("dnnl_exec_arg_t[]", pairs)
        return partial(state.c.dnnl_primitive_execute, call.primitive.pointer, state.stream, len(pairs), arguments)

    def run(self) -> None:
        """Make the calls. Every buffer must point at its memory."""
        calls = self._prepared or self.prepare()
        for setting, get, put in self._team_settings:
            if get() == setting.harmful:
                put(setting.safe)
                try:
                    self.run()
                finally:
                    put(setting.harmful)
                return
        callers_threads = self._get_threads()
        restore = self._switches_threads
        if callers_threads != self._first_threads > 0:
            self._set_threads(self._first_threads)
            restore = True
        try:
            for call in calls:
                if status := call():
                    check(status, "dnnl_primitive_execute")
        finally:
            if restore:
                self._set_threads(callers_threads)


def _prepared_generated(call: GeneratedCall) -> Callable[[], Any]:
    words = ffi.new("void *[]", len(call.words))
    for position, word in enumerate(call.words):
        if isinstance(word, Ref):
            word.buffer.users.append((words.__setitem__, position, word.offset))
            words[position] = _from_buffer(word.buffer.data) + word.offset
        else:
            words[position] = ffi.cast("void *", int(word))
    run, on_failure = partial(call.code.function, words), call.on_failure
    return run if on_failure is None else lambda: run() and on_failure()


# Scratch that no call is using. All calls draw on it, so memory grows with the threads and not with the plans.
_idle_scratch: list[Array] = []


def take_scratch(nbytes: int) -> Array:
    """At least `nbytes` of uninitialised memory, until `return_scratch`."""
    try:
        scratch = _idle_scratch.pop()
    except IndexError:
        scratch = _NOTHING
    if scratch.size >= nbytes:
        return scratch
    # Doubling keeps a stream of growing sizes from faulting its pages in again and again;
    # untouched pages cost nothing.
    return allocate(max(nbytes, min(2 * scratch.size, _LARGEST_KEPT_SCRATCH)))


def return_scratch(scratch: Array) -> None:
    """Keep scratch for the next call, unless it is huge: fresh memory costs a page fault for every 4 kB."""
    if scratch.size <= _LARGEST_KEPT_SCRATCH:
        _idle_scratch.append(scratch)


def release_scratch() -> None:
    """Drop the scratch that is kept between calls."""
    _idle_scratch.clear()


class _Frame:
    """One copy of a runner's program, for one call at a time."""

    __slots__ = ("buffers", "program")

    def __init__(self, emit: Callable[[Program, Sequence[Ref]], None], count: int) -> None:
        self.program, self.buffers = Program(), [Buffer() for _ in range(count)]
        emit(self.program, [Ref(buffer) for buffer in self.buffers])
        self.program.prepare()


class Runner:
    """Runs a program on other arrays each time, from any number of threads. `emit` gets a place for each array."""

    __slots__ = ("_emit", "_idle")

    def __init__(self, emit: Callable[[Program, Sequence[Ref]], None]) -> None:
        self._emit = emit
        self._idle: list[_Frame] = []

    @classmethod
    def of(cls, kernel: Kernel, names: Sequence[str]) -> Runner:
        """A runner for one kernel, whose arrays come in the order of `names`."""
        return cls(lambda program, places: program.add(kernel, dict(zip(names, places, strict=True))))

    def prepare(self, count: int) -> None:
        """Build the program ahead of the first call, which has `count` arrays."""
        self._idle.append(_Frame(self._emit, count))

    def run(self, arrays: Sequence[Array]) -> None:
        """Run on C-contiguous `arrays` that hold the bytes which the program expects."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self._emit, len(arrays))
        program, buffers = frame.program, frame.buffers
        for buffer, array in zip(buffers, arrays):  # noqa: B905  (a keyword doubles the cost of zip)
            buffer.point_at(array)
        if needed := program.scratch_nbytes:
            program.scratch_buffer.point_at(scratch := take_scratch(needed))
        try:
            program.run()
        finally:
            for buffer in buffers:
                buffer.data = _NOTHING
            if needed:
                program.scratch_buffer.data = _NOTHING
                return_scratch(scratch)
            self._idle.append(frame)
