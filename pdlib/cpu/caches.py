"""Everything that pdlib and oneDNN keep between calls."""

from collections.abc import Callable

from pdlib.cffi_build.library import ffi
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.kernel import clear_reorders
from pdlib.cpu.runtime.heap import release_free_memory
from pdlib.cpu.runtime.program import release_scratch
from pdlib.cpu.runtime.state import creation_lock, runtime


def clear_onednn_cache() -> None:
    """Drop the kernels that oneDNN keeps. Primitives in use keep theirs."""
    c, capacity = runtime().c, ffi.new("int *")
    with creation_lock:
        c.dnnl_get_primitive_cache_capacity(capacity)
        c.dnnl_set_primitive_cache_capacity(0)
        c.dnnl_set_primitive_cache_capacity(capacity[0])


CLEARERS: list[Callable[[], None]] = [clear_reorders, compiled.cache_clear, release_scratch, clear_onednn_cache]


def clear_caches() -> None:
    """Drop the layers' plans, the cached reorders, idle scratch memory and oneDNN's own cache of kernels.

    The memory goes back to the system.
    """
    for clear in CLEARERS:
        clear()
    release_free_memory()
