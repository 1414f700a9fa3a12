"""Runs seeded cases in child processes, where a crash or a stray write is laid at the door of its own seed."""

import ctypes
import mmap
import re
import signal
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

import pdlib
from pdlib.cpu import memory
from pdlib.cpu.engine import CpuEngine
from pdlib.cpu.runtime import program
from pdlib.cpu.runtime.threads import using_threads
from tests.support import ROOT

MEMORY_CAP, SECONDS_A_CASE, SEEDS_A_PROCESS = 16 * 2**30, 60, 500
GUARD = 0x5A
# Small requests get one thread by default, so only an exact count brings them to the kernels' parallel paths.
THREAD_SETTINGS = ((1, True), (2, True), (3, True), (4, True), (7, True), (2, False), (3, False))

_margins = []


class Outcome(NamedTuple):
    """The log of each seed that failed, how many ran to their end, and how many of those met each own kernel."""

    failures: list
    completed: int
    kernels: Counter


@contextmanager
def own_kernels_met():
    """A set that gains "NAME PROP_KIND" for each of pdlib's own kernels that becomes a primitive in the block."""
    met, create = set(), CpuEngine.create_primitive

    def recording(engine, request, kernel):
        if kernel.name.startswith("pdlib:"):
            met.add(f"{kernel.name.partition('+')[0]} {request.prop_kind}")
        return create(engine, request, kernel)

    with mock.patch.object(CpuEngine, "create_primitive", recording):
        yield met


def seeded_threads(seed):
    """A block under one of `THREAD_SETTINGS`. Their number is prime, so each meets every kind of a sweep."""
    return using_threads(*THREAD_SETTINGS[seed % len(THREAD_SETTINGS)])


def fenced(nbytes, make=None):
    """pdlib's `allocate` with guard bytes up to the next cache line, and an unreadable page behind those."""
    size = (nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + size), mmap.PAGESIZE, 0)
    start = size - program.aligned(nbytes)
    before, after = block[max(start - 256, 0) : start], block[start + nbytes : size]
    before[:] = after[:] = GUARD
    if nbytes < 2**20:  # holding on to a margin keeps its whole block
        _margins.extend((before, after))
    return block[start : start + nbytes]


def fence_buffers():
    allocate, memory._SMALLEST_ALIGNED = program.allocate, 0
    for name, module in sys.modules.items():
        if name.startswith("pdlib") and getattr(module, "allocate", None) is allocate:
            module.allocate = fenced


def work(check_seed, seeds, arguments):
    import resource  # not on Windows, where the tests that start this are skipped

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("ignore", pdlib.PerformanceWarning)
    fence_buffers()
    for seed in seeds:
        program.release_scratch()  # scratch left by a larger case would hide an overrun
        _margins.clear()
        print(f"seed {seed}", flush=True)
        signal.alarm(SECONDS_A_CASE)
        try:
            with own_kernels_met() as met:
                is_refused = check_seed(seed, *arguments)
            assert all((margin == GUARD).all() for margin in _margins), "bytes beside a buffer changed"
        except Exception:
            print("FAILED", traceback.format_exc(limit=-2), flush=True)
            return  # the heap may be damaged or used up, so the next case gets a new process
        print("refused" if is_refused else "".join(f"met {kernel}\n" for kernel in met) + "completed")


def supervise(module, first, count, *arguments):
    """The `Outcome` of `module.check_seed` on `count` seeds. One that kills its process has failed."""
    failures, completed, kernels, end = [], 0, Counter(), first + count
    while first < end:
        seeds = range(first, min(first + SEEDS_A_PROCESS, end))
        code = f"from {module} import check_seed; from {__name__} import work; work(check_seed, {seeds}, {arguments})"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
        logs = ("\n" + done.stdout).split("\nseed ")[1:]
        assert logs, done.stderr
        if done.returncode:
            logs[-1] += f"FAILED: the process died with status {done.returncode}\n{done.stderr[-500:]}"
        failures += [f"seed {log}" for log in logs if "FAILED" in log]
        completed += sum(log.rstrip().endswith("completed") for log in logs)
        kernels.update(re.findall("^met (.*)", done.stdout, re.MULTILINE))
        first += len(logs)
    return Outcome(failures, completed, kernels)


def main(module):
    """The command line `FIRST COUNT [ARGUMENT ...]`."""
    failures, completed, kernels = supervise(module, int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
    print(*(f"{count:6} cases met {kernel}" for kernel, count in sorted(kernels.items())), sep="\n")
    print(*failures, f"{len(failures)} failures; {completed} cases ran to their end", sep="\n")
    sys.exit(bool(failures))
