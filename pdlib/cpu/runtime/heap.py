"""Bounds on the memory that oneDNN and the C library keep after pdlib has let go of it."""

import ctypes
import os
import sys
from typing import Any

import numpy as np

# oneDNN counts its cache in entries, 1024 of them. In 3.13 a matmul takes 0.3 MB and its descriptor as much again,
# and glibc cannot return the freed arrays that lie between such long-lived blocks. Plans hold their own primitives.
CACHED_PRIMITIVES = 64

_LARGEST_FOLLOWED_BLOCK = 2**25 - 2**16
_USERS_SETTINGS = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY")


def bound_primitive_cache(c: Any) -> None:
    """Shrink the cache of the library `c`, unless the user has chosen its size."""
    if not any(map(os.environ.get, _USERS_SETTINGS)):
        c.dnnl_set_primitive_cache_capacity(CACHED_PRIMITIVES)


def keep_freed_arrays() -> None:
    """Make glibc keep up to 64 MB of freed arrays, where a training step would fault all its pages in again.

    Its thresholds follow the largest block that was ever freed, so this does what any array of that size does.
    """
    np.empty(_LARGEST_FOLLOWED_BLOCK, np.uint8)


def release_free_memory() -> None:
    """Give the free pages inside glibc's heap back to the system. Using them again costs page faults."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
