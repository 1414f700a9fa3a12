"""How many threads kernels use.

OpenMP keeps its count for each calling thread, and other libraries change it. A kernel sizes its scratch for the count
at its creation, so pdlib sets that count around each call and puts the caller's back afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pdlib.cpu.runtime import creation_lock, runtime
from pdlib.desc.checks import integer
from pdlib.errors import ArgumentError

MAX_THREADS = 1024

_chosen = 0
_override: ContextVar[int] = ContextVar("threads", default=0)


def set_num_threads(count: int) -> None:
    """Set the thread count for the whole process. Layers follow at once; descriptors and plans keep their own."""
    global _chosen
    _chosen = min(integer("count", count, 1, MAX_THREADS, ArgumentError), runtime().thread_limit)


def get_num_threads() -> int:
    """The most threads that a new descriptor or plan uses."""
    return _override.get() or _chosen or runtime().default_threads


@contextmanager
def using_threads(count: int, exactly: bool = False) -> Iterator[None]:
    """Give the kernels that are created inside the block `count` threads."""
    token = _override.set(count)
    try:
        yield
    finally:
        _override.reset(token)


@contextmanager
def creating(count: int) -> Iterator[None]:
    """The conditions under which oneDNN may create an object that will run on `count` threads."""
    state = runtime()
    with creation_lock:
        before = state.get_threads()
        state.set_threads(count)
        try:
            yield
        finally:
            state.set_threads(before)
