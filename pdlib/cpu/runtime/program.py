"""The one place that executes: a flat list of prepared calls on buffers that can be moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdlib.cffi_build.library import ffi
from pdlib.cpu.runtime.handle import Handle, check
from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import Array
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
    start = -int(ffi.cast("uintptr_t", _from_buffer(block))) % ALIGNMENT
    return block[start : start + nbytes]


def view_bytes(data: Array, md: MemoryDesc, offset: int = 0) -> Array:
    """The tensor in the plain layout `md` that starts `offset` bytes into `data`."""
    if not md.nbytes:
        return np.empty(md.shape, md.dtype)
    return np.ndarray(md.shape, md.dtype, data, offset, [step * md.dtype.itemsize for step in md.element_strides])


class Buffer:
    """A stretch of memory that calls refer to. Pointing it elsewhere moves them all."""

    __slots__ = ("_set_handle", "data", "users", "words")

    def __init__(self, data: Array = _NOTHING) -> None:
        self.data = data
        self.users: list[tuple[Any, int]] = []
        self.words: list[tuple[Any, int, int]] = []
        self._set_handle = runtime().c.dnnl_memory_set_data_handle

    def point_at(self, data: Array) -> None:
        """Move to the bytes of a C-contiguous array."""
        self.data, start = data, _from_buffer(data)
        for memory, offset in self.users:
            self._set_handle(memory, start + offset if offset else start)
        for words, position, offset in self.words:
            words[position] = start + offset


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


class Program:
    """Kernels emit their calls into a program once; running it then costs little more than the C calls."""

    def __init__(self) -> None:
        state = runtime()
        self.scratch_buffer, self.scratch_nbytes = Buffer(), 0
        self._scratch_top = 0
        self._calls: list[Callable[[], Any]] = []
        self._handles: list[object] = []
        self._get_threads, self._set_threads = state.get_threads, state.set_threads
        self._first_threads = self._last_threads = 0
        self._switches_threads = False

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
        """Append a Python call. Users' code may change OpenMP's thread count; pdlib's own does not."""
        self._calls.append(function)
        if may_set_threads:
            self._first_threads, self._last_threads = self._first_threads or 1, -1

    def add_primitive(self, primitive: Handle, threads: int, arguments: Iterable[tuple[int, Any, Ref]]) -> None:
        """Append a oneDNN primitive. Each argument is its number, its C descriptor and its place."""
        state, pairs = runtime(), []
        for number, c_md, (buffer, offset) in arguments:
            start = ffi.NULL if buffer.data is _NOTHING else _from_buffer(buffer.data) + offset
            memory = Handle.create("memory", "create", c_md, state.engine, start, pins=(primitive, buffer))
            self._handles.append(memory)
            buffer.users.append((memory.pointer, offset))
            pairs.append((number, memory.pointer))
        if self._first_threads and threads != self._last_threads:
            self._calls.append(partial(state.set_threads, threads))
            self._switches_threads = True
        self._first_threads, self._last_threads = self._first_threads or threads, threads
        c_arguments = ffi.new("dnnl_exec_arg_t[]", pairs)
        self._calls.append(
            partial(state.c.dnnl_primitive_execute, primitive.pointer, state.stream, len(pairs), c_arguments)
        )

    def add_generated(
        self, code: Code, threads: int, *arguments: Ref | int | float, on_failure: Callable[[], object] | None = None
    ) -> None:
        """Append a generated kernel. If that may fail, `on_failure` looks at the buffers and raises the error."""
        words = ffi.new("void *[]", 1 + len(arguments))
        for position, argument in enumerate((threads, *arguments)):
            if isinstance(argument, Ref):
                argument.buffer.words.append((words, position, argument.offset))
                words[position] = _from_buffer(argument.buffer.data) + argument.offset
            else:
                bits = np.float64(argument).view(np.int64) if isinstance(argument, float) else argument
                words[position] = ffi.cast("void *", int(bits))
        self._handles += [code, arguments]
        call = partial(code.function, words)
        self._calls.append((lambda: call() and on_failure()) if on_failure else call)

    def run(self) -> None:
        """Make the calls. Every buffer must point at its memory."""
        callers_threads = self._get_threads()
        restore = self._switches_threads
        if callers_threads != self._first_threads > 0:
            self._set_threads(self._first_threads)
            restore = True
        try:
            for call in self._calls:
                if status := call():
                    check(status, "dnnl_primitive_execute")
        finally:
            if restore:
                self._set_threads(callers_threads)


# Scratch that no call is using. All runners draw on it, so memory grows with the threads and not with the plans.
_idle_scratch: list[Array] = []


def release_scratch() -> None:
    """Drop the scratch that is kept between calls."""
    _idle_scratch.clear()


class _Frame:
    """One copy of a runner's program, for one call at a time."""

    __slots__ = ("constant_buffers", "constants", "moving_buffers", "program")

    def __init__(self, emit: Callable[[Program, Sequence[Ref]], None], moving: int, constant: int) -> None:
        self.program = Program()
        self.constants: Sequence[Array] | None = None
        buffers = [Buffer() for _ in range(moving + constant)]
        self.moving_buffers, self.constant_buffers = buffers[:moving], buffers[moving:]
        emit(self.program, [Ref(buffer) for buffer in buffers])


class Runner:
    """Runs a program on other arrays each time, from any number of threads.

    `emit` gets a place for each array of a call and then for each constant. Constants stay bound between calls for as
    long as the same sequence object is passed.
    """

    __slots__ = ("_emit", "_idle")

    def __init__(self, emit: Callable[[Program, Sequence[Ref]], None]) -> None:
        self._emit = emit
        self._idle: list[_Frame] = []

    @classmethod
    def of(cls, kernel: Kernel, names: Sequence[str]) -> Runner:
        """A runner for one kernel, whose arrays come in the order of `names`."""
        return cls(lambda program, places: program.add(kernel, dict(zip(names, places, strict=True))))

    def prepare(self, moving: int, constant: int = 0) -> None:
        """Build the program ahead of the first call."""
        self._idle.append(_Frame(self._emit, moving, constant))

    def run(self, arrays: Sequence[Array], constants: Sequence[Array] = ()) -> None:
        """Run on C-contiguous `arrays` that hold the bytes which the program expects."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self._emit, len(arrays), len(constants))
        program, buffers = frame.program, frame.moving_buffers
        if frame.constants is not constants:
            for buffer, array in zip(frame.constant_buffers, constants, strict=True):
                buffer.point_at(array)
            frame.constants = constants
        for buffer, array in zip(buffers, arrays):  # noqa: B905  (a keyword doubles the cost of zip)
            buffer.point_at(array)
        needed = program.scratch_nbytes
        if needed:
            try:
                scratch = _idle_scratch.pop()
            except IndexError:
                scratch = _NOTHING
            if scratch.size < needed:
                # Doubling bounds the outgrown scratch that idle frames still hold; untouched pages cost nothing.
                scratch = allocate(max(needed, min(2 * scratch.size, _LARGEST_KEPT_SCRATCH)))
            if program.scratch_buffer.data is not scratch:
                program.scratch_buffer.point_at(scratch)
        try:
            program.run()
        finally:
            for buffer in buffers:
                buffer.data = _NOTHING
            if needed > _LARGEST_KEPT_SCRATCH:
                program.scratch_buffer.data = _NOTHING
            elif needed:
                _idle_scratch.append(scratch)
            self._idle.append(frame)
