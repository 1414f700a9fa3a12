"""The process's oneDNN engine and stream, made on first use and kept safe across `fork`."""

import os
import platform
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from attrs import frozen

from pdlib.cffi_build.library import ffi, library
from pdlib.cffi_build.openmp import OpenMp
from pdlib.cpu.runtime.blas import calm_blas
from pdlib.cpu.runtime.handle import Handle
from pdlib.cpu.runtime.heap import bound_primitive_cache
from pdlib.cpu.runtime.quota import cpu_quota

# Held while oneDNN creates objects: a fork in that moment would leave its caches locked in the child.
creation_lock = threading.RLock()
_OMP_PAUSE_HARD = 2
_ARM_ISAS = {0x1: "asimd", 0x3: "sve_128", 0x7: "sve_256", 0x27: "sve_512"}  # oneDNN gives them the numbers of x86's


class TeamSetting(NamedTuple):
    """A setting of the calling thread under which OpenMP may send fewer threads than a kernel asks for.

    oneDNN's kernels divide their work at their creation, and the share of a thread that stays away is left undone.
    """

    name: str  # as in `omp_get_<name>` and `omp_set_<name>`
    harmful: int
    safe: int


TEAM_SETTINGS = (TeamSetting("dynamic", harmful=1, safe=0), TeamSetting("max_active_levels", harmful=0, safe=1))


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
    team_settings: tuple[tuple[TeamSetting, Callable[[], int], Callable[[int], None]], ...] = ()  # with get and set


@cache
def runtime() -> Runtime:
    """Load oneDNN if that has not happened yet."""
    with creation_lock:  # `cache` lets several first callers in, and each would make an engine of its own
        return _start()


@cache
def _start() -> Runtime:
    c, _, version, openmp = library()
    blas = calm_blas()
    bound_primitive_cache(c)
    engine = Handle.create("engine", "create", c.dnnl_cpu, 0).for_life()
    stream = Handle.create("stream", "create", engine, 1).for_life()  # 1: in order
    isa = isa_name(c.dnnl_get_effective_cpu_isa(), platform.machine())
    if openmp is None:
        return Runtime(c, version, engine, stream, isa, blas, 1, 1, lambda: 1, lambda count: None)
    _prepare_for_forks(openmp)

    def getter(name: str) -> Any:
        return ffi.cast("int(*)(void)", openmp.address(f"omp_get_{name}"))

    def setter(name: str) -> Any:
        return ffi.cast("void(*)(int)", openmp.address(f"omp_set_{name}"))

    get_threads, set_threads = getter("max_threads"), setter("num_threads")
    get_limit, get_levels = getter("thread_limit"), getter("max_active_levels")
    limit = 1 if get_levels and not get_levels() else get_limit() if get_limit else 2**31 - 1
    settings = tuple((each, getter(each.name), setter(each.name)) for each in TEAM_SETTINGS if getter(each.name))
    quota = None if os.environ.get("OMP_NUM_THREADS") else cpu_quota()
    threads = min(get_threads(), limit, quota or limit)
    return Runtime(c, version, engine, stream, isa, blas, threads, limit, get_threads, set_threads, settings)


def _prepare_for_forks(openmp: OpenMp) -> None:
    """A child inherits libgomp's record of its workers but not the threads, and would wait for them for ever."""
    if not hasattr(os, "register_at_fork") or not openmp.is_gnu:  # the other runtimes see to this themselves
        return
    if stop_workers := ffi.cast("int(*)(int)", openmp.address("omp_pause_resource_all")):
        os.register_at_fork(before=partial(stop_workers, _OMP_PAUSE_HARD))
    elif open_region := ffi.cast("void(*)(void *, void *, unsigned)", openmp.address("GOMP_parallel_start")):
        # Before GCC 9 they cannot be stopped. Inside a region of one thread, which the child never leaves, all later
        # regions are nested ones, and those start threads of their own.
        os.register_at_fork(after_in_child=partial(open_region, ffi.NULL, ffi.NULL, 1))


def isa_name(isa: int, machine: str) -> str:
    """The richest known instruction set that `isa` includes. Each one's bits hold those of the poorer ones."""
    if machine.lower() in ("x86_64", "amd64"):
        known: dict[int, str] = ffi.typeof("dnnl_cpu_isa_t").elements
    else:
        known = {0: machine} | (_ARM_ISAS if machine.lower() in ("aarch64", "arm64") else {})
    return known[max(bits for bits in known if bits & isa == bits)].removeprefix("dnnl_cpu_isa_")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=creation_lock.acquire, after_in_parent=creation_lock.release, after_in_child=creation_lock.release
    )
