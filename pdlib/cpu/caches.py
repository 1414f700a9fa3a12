"""Everything that pdlib and oneDNN keep between calls."""

from collections.abc import Callable

from pdlib.cffi_build.library import ffi
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.kernel import clear_reorders
from pdlib.cpu.runtime.heap import release_free_memory
from pdlib.cpu.runtime.program import release_scratch
from pdlib.cpu.runtime.state import creation_lock, runtime
from pdlib.desc.checks import integer
from pdlib.errors import ArgumentError


def get_primitive_cache_capacity() -> int:
    """How many kernels oneDNN keeps for later descriptors of the same problems."""
    capacity = ffi.new("int *")
    runtime().c.dnnl_get_primitive_cache_capacity(capacity)
    return int(capacity[0])


def set_primitive_cache_capacity(capacity: int) -> None:
    """Set how many kernels oneDNN keeps, and drop the oldest beyond that. 0 turns its cache off."""
    with creation_lock:
        runtime().c.dnnl_set_primitive_cache_capacity(integer("capacity", capacity, error=ArgumentError))


def clear_onednn_cache() -> None:
    """Drop the kernels that oneDNN keeps. Primitives in use keep theirs."""
    with creation_lock:
        capacity = get_primitive_cache_capacity()
        set_primitive_cache_capacity(0)
        set_primitive_cache_capacity(capacity)


CLEARERS: list[Callable[[], None]] = [clear_reorders, compiled.cache_clear, release_scratch, clear_onednn_cache]


def clear_caches() -> None:
    """Drop the layers' plans, the cached reorders, idle scratch memory and oneDNN's own cache of kernels.

    The memory goes back to the system.
    """
    for clear in CLEARERS:
        clear()
    release_free_memory()
