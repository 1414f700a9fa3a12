"""Huge pages for weights. A product that streams them then misses the TLB less, and filling them takes fewer faults."""

import mmap
import weakref
from contextlib import suppress

import numpy as np

from pdlib.cpu.runtime.program import address_of, allocate
from pdlib.desc.dtypes import Array

_HUGE_PAGE = 2**21
_SMALLEST_PIECE = 2**16


def pieces(sizes: list[int]) -> list[Array]:
    """Uninitialised bytes of each size. They lie side by side, and each gives its pages back when it dies."""
    spans = [-(-size // mmap.PAGESIZE) * mmap.PAGESIZE if size >= _SMALLEST_PIECE else 0 for size in sizes]
    huge_pages = round(sum(spans) / _HUGE_PAGE)
    if not huge_pages or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [allocate(size) for size in sizes]
    mapping = mmap.mmap(-1, sum(spans) + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    start, found = -address_of(np.frombuffer(mapping, np.uint8)) % _HUGE_PAGE, []
    with suppress(OSError):  # a kernel that was built without them
        mapping.madvise(mmap.MADV_HUGEPAGE, start, huge_pages * _HUGE_PAGE)
    for size, span in zip(sizes, spans, strict=True):
        found.append(np.frombuffer(mapping, np.uint8, size, start) if span else allocate(size))
        if span:
            weakref.finalize(found[-1], mapping.madvise, mmap.MADV_DONTNEED, start, span).atexit = False
        start += span
    return found
