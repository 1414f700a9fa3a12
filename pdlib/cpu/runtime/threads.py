"""How many threads kernels use.

OpenMP keeps its count for each calling thread, and other libraries change it. A kernel sizes its scratch for the count
at its creation, so pdlib sets that count around each call and puts the caller's back afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pdlib.cpu.runtime.state import creation_lock, runtime
from pdlib.desc.checks import integer
from pdlib.desc.kinds.product import Product
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError

MAX_THREADS = 1024
_SMALLEST_SHARED_WORK = 200_000
_A_LOAD = 4  # what a value from the cache costs, in multiply-adds
_STREAMING_KINDS = ("reorder", "binary", "concat", "sum")

_chosen = 0
_override: ContextVar[int] = ContextVar("threads", default=0)
_is_exact: ContextVar[bool] = ContextVar("exactly", default=False)


def set_num_threads(count: int) -> None:
    """Set the thread count for the whole process. Layers follow at once; descriptors and plans keep their own."""
    global _chosen
    _chosen = min(integer("count", count, 1, MAX_THREADS, ArgumentError), runtime().thread_limit)


def get_num_threads() -> int:
    """The most threads that a new descriptor or plan uses."""
    return _override.get() or _chosen or runtime().default_threads


@contextmanager
def using_threads(count: int, exactly: bool = False) -> Iterator[None]:
    """Give the kernels that are created inside the block up to `count` threads, or `exactly` that many."""
    tokens = _override.set(min(count, runtime().thread_limit)), _is_exact.set(exactly)
    try:
        yield
    finally:
        _override.reset(tokens[0])
        _is_exact.reset(tokens[1])


def thread_setting() -> tuple[int, bool]:
    """All that decides a new kernel's threads, for the keys of caches."""
    return get_num_threads(), _is_exact.get()


def threads_for(request: Request) -> int:
    """One thread where waking the others would take longer than the work, and otherwise all."""
    return threads_for_work(_work(request))


def threads_for_work(multiply_adds: float) -> int:
    """`threads_for`, given what the work is worth."""
    smallest_shared = _SMALLEST_SHARED_WORK * (2 if "avx512" in runtime().isa else 1)
    return 1 if not _is_exact.get() and multiply_adds < smallest_shared else get_num_threads()


def _work(request: Request) -> float:
    """Roughly the multiply-adds that the time between two meetings of the threads is worth."""
    mds = (request.forward or request).mds
    if request.kind == "rnn":
        layers, directions, *_ = mds["weights_layer"].shape
        weights = (mds["weights_layer"].size + mds["weights_iter"].size) / (layers * directions)
        return weights * max(mds["src_layer"].shape[1], _A_LOAD)
    elements = _A_LOAD * sum(md.size for md in request.mds.values())
    if not isinstance(request.op, Product):
        return elements * (1 if request.kind in _STREAMING_KINDS else _A_LOAD)
    terms = mds["src"].shape[-1] if request.kind == "matmul" else mds["weights"].size / mds["dst"].shape[1]
    return max(elements, mds["dst"].size * terms)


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
