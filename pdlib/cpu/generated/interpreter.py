"""Runs a whole table of calls with no Python between them.

A table is a run of int64 entries and then `END`. An entry is a function, the number of its words, and for each word a
slot and an offset: the word is what the caller holds in that slot, plus the offset. Every function takes its words as
a generated kernel does, and so does the interpreter, which lets an entry run a table of its own.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pdlib.cffi_build.library import ffi, library
from pdlib.cpu.codegen.compiler import Code, compiled
from pdlib.cpu.codegen.control import as_long_as, loop, when
from pdlib.cpu.codegen.launch import Launch, as_pointer, call_c
from pdlib.cpu.codegen.memory import Variable, stack_array
from pdlib.cpu.codegen.registers import Register, constant
from pdlib.cpu.runtime.program import Buffer, GeneratedCall, PrimitiveCall, Program, Ref, address_of
from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import Array

# The slots. The first holds 0. The second holds the entry to start at and, after a stop, the entry that stopped.
ZERO, CURSOR, SCRATCH, FIRST_PLACE = range(4)
END = (0, -1)
STOP = 0  # as an entry's function, it hands that entry back to Python, as a failure does
MOST_WORDS = 2048
_MOST_ARGUMENTS = 64  # of a oneDNN primitive


def _interpret(launch: Launch) -> None:
    slots, words = launch.words, stack_array("s64", MOST_WORDS)
    cursor, goes_on = Variable(slots[CURSOR]), Variable(True)
    with as_long_as(lambda: goes_on.value & (as_pointer("s64", cursor.value)[1] >= 0)):
        entry = as_pointer("s64", cursor.value)
        with loop(0, entry[1]) as word:
            words[word] = slots[entry[2 * word + 2]] + entry[2 * word + 3]
        goes_on.value = entry[0].ne(STOP)
        with when(goes_on.value):
            goes_on.value = call_c(as_pointer("u8", entry[0]).address, "s64", words.address).eq(0)
        with when(goes_on.value):
            cursor.value = cursor.value + 16 * (entry[1] + 1)
    with when(~goes_on.value):
        slots[CURSOR] = cursor.value
        launch.fail()


def interpreter() -> Code:
    """The function that runs a table. It returns 0 at the end, and 1 at a stop."""
    return compiled(_interpret)


def _execute_primitive(launch: Launch) -> None:
    """Memory objects are made for each call, in about 100 ns each, so that threads can share a table."""
    engine, stream, primitive, threads, count = launch.integers(5)
    given = launch.words + 6  # a number, a descriptor and an address for each argument
    arguments, status = stack_array("s64", 2 * _MOST_ARGUMENTS), Variable(0)

    def note(result: Register) -> None:
        status.value = status.value | result.to("s64")

    with loop(0, count) as at:
        arguments[2 * at], arguments[2 * at + 1] = given[3 * at], 0
        memory = (arguments + (2 * at + 1)).address
        note(call_c("dnnl_memory_create", "s32", memory, given[3 * at + 1], engine, given[3 * at + 2]))
    if library().has_openmp:
        callers_threads = call_c("omp_get_max_threads", "s32")
        call_c("omp_set_num_threads", None, threads.to("s32"))
    is_harmful = {
        setting: call_c(f"omp_get_{setting.name}", "s32").eq(setting.harmful) for setting, *_ in runtime().team_settings
    }
    for setting in is_harmful:
        with when(is_harmful[setting]):
            call_c(f"omp_set_{setting.name}", None, constant(setting.safe, "s32"))
    with when(status.value.eq(0)):
        note(call_c("dnnl_primitive_execute", "s32", primitive, stream, count.to("s32"), arguments.address))
    for setting in is_harmful:
        with when(is_harmful[setting]):
            call_c(f"omp_set_{setting.name}", None, constant(setting.harmful, "s32"))
    if library().has_openmp:
        call_c("omp_set_num_threads", None, callers_threads)
    with loop(0, count) as at:
        call_c("dnnl_memory_destroy", "s32", arguments[2 * at + 1])
    with when(status.value.ne(0)):
        launch.fail()


class LinkedProgram:
    """A program's calls as a table, which holds what it points at."""

    __slots__ = ("_entries", "_held", "address")

    def __init__(self, entries: Array, held: object) -> None:
        self._entries, self._held, self.address = entries, held, address_of(entries)


def linked(program: Program, places: Sequence[Buffer]) -> LinkedProgram | None:
    """The table of a program whose `places` come in the slots from `FIRST_PLACE` on, or None if it needs Python."""
    slots = {buffer: slot for slot, buffer in enumerate([program.scratch_buffer, *places], SCRATCH)}
    entries, codes = list[int](), []
    for call in program.calls:
        if isinstance(call, GeneratedCall) and len(call.words) <= MOST_WORDS:
            code, words = call.code, call.words
        elif isinstance(call, PrimitiveCall) and len(call.arguments) <= _MOST_ARGUMENTS:
            code, words = compiled(_execute_primitive), _primitive_words(call)
        else:
            return None
        codes.append(code)
        entries += code.address, len(words)
        for word in words:
            entries += _slot_and_offset(word, slots) if isinstance(word, Ref) else (ZERO, word)
    return LinkedProgram(np.array([*entries, *END], np.int64), (program, codes))


def _primitive_words(call: PrimitiveCall) -> list[Ref | int]:
    state = runtime()
    handles = [int(ffi.cast("uintptr_t", pointer)) for pointer in (state.engine, state.stream, call.primitive.pointer)]
    words: list[Ref | int] = [1, *handles, call.threads, len(call.arguments)]
    for number, c_md, place in call.arguments:
        words += number, int(ffi.cast("uintptr_t", c_md)), place
    return words


def _slot_and_offset(place: Ref, slots: Mapping[Buffer, int]) -> tuple[int, int]:
    """Any buffer without a slot is a constant of the kernel's own."""
    buffer, offset = place
    return (slots[buffer], offset) if buffer in slots else (ZERO, address_of(buffer.data) + offset)
