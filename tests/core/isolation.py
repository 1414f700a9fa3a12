"""Runs seeded cases in child processes, where a crash or a stray write is laid at the door of its own seed."""

import ctypes
import mmap
import signal
import subprocess
import sys
import traceback
import warnings

import numpy as np

import pdlib
from pdlib.cpu import memory
from pdlib.cpu.runtime import program
from pdlib.cpu.runtime.threads import using_threads
from tests.support import ROOT

MEMORY_CAP, SECONDS_A_CASE, SEEDS_A_PROCESS = 16 * 2**30, 60, 500
GUARD = 0x5A
# Small requests get one thread by default, so only an exact count brings them to the kernels' parallel paths.
THREAD_SETTINGS = ((1, True), (2, True), (3, True), (4, True), (7, True), (2, False), (3, False))

_margins = []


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
            is_refused = check_seed(seed, *arguments)
            assert all((margin == GUARD).all() for margin in _margins), "bytes beside a buffer changed"
        except Exception:
            print("FAILED", traceback.format_exc(limit=-2), flush=True)
            return  # the heap may be damaged or used up, so the next case gets a new process
        print("refused" if is_refused else "completed")


def supervise(module, first, count, *arguments):
    """The log of each `module.check_seed` that failed or killed its process, and the number that ran to their end."""
    failures, completed, end = [], 0, first + count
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
        first += len(logs)
    return failures, completed


def main(module):
    """The command line `FIRST COUNT [ARGUMENT ...]`."""
    failures, completed = supervise(module, int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
    print(*failures, f"{len(failures)} failures; {completed} cases ran to their end", sep="\n")
    sys.exit(bool(failures))
