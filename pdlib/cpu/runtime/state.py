"""The process's oneDNN engine and stream, made on first use and kept safe across `fork`."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from attrs import frozen

from pdlib.cffi_build.library import ffi, library
from pdlib.cpu.runtime.blas import calm_blas
from pdlib.cpu.runtime.handle import Handle

# Held while oneDNN creates objects: a fork in that moment would leave its caches locked in the child.
creation_lock = threading.RLock()
_OMP_PAUSE_HARD = 2


@frozen
class Runtime:
    """The loaded library with what every call needs from it."""

    c: Any
    version: tuple[int, int, int]
    engine: Any
    stream: Any
    isa: str
    blas: str
    default_threads: int
    thread_limit: int
    get_threads: Callable[[], int]
    set_threads: Callable[[int], None]


@cache
def runtime() -> Runtime:
    """Load oneDNN if that has not happened yet."""
    with creation_lock:  # `cache` lets several first callers in, and each would make an engine of its own
        return _start()


@cache
def _start() -> Runtime:
    c, _, version, has_openmp = library()
    blas = calm_blas()
    engine = Handle.create("engine", "create", c.dnnl_cpu, 0).for_life()
    stream = Handle.create("stream", "create", engine, 1).for_life()  # 1: in order
    isa = _isa_name(c.dnnl_get_effective_cpu_isa())
    if not has_openmp:
        return Runtime(c, version, engine, stream, isa, blas, 1, 1, lambda: 1, lambda count: None)
    if hasattr(os, "register_at_fork"):
        # A child inherits OpenMP's record of its workers but not the threads, and would wait for them for ever.
        os.register_at_fork(before=lambda: c.omp_pause_resource_all(_OMP_PAUSE_HARD))
    limit = c.omp_get_thread_limit()
    threads = min(c.omp_get_max_threads(), limit)
    return Runtime(c, version, engine, stream, isa, blas, threads, limit, c.omp_get_max_threads, c.omp_set_num_threads)


def _isa_name(isa: int) -> str:
    """The richest known instruction set that `isa` includes. Each one's bits hold those of the poorer ones."""
    known: dict[int, str] = ffi.typeof("dnnl_cpu_isa_t").elements
    return known[max(bits for bits in known if bits & isa == bits)].removeprefix("dnnl_cpu_isa_")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=creation_lock.acquire, after_in_parent=creation_lock.release, after_in_child=creation_lock.release
    )
