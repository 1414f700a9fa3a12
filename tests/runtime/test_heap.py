"""Memory that pdlib has let go of does not stay in the process."""

import platform

import pytest

from pdlib.cpu.runtime.heap import CACHED_PRIMITIVES
from tests.runtime.support import run_with_defaults

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

SET_UP = """
    import numpy as np, pdlib
    from pdlib.cffi_build.library import ffi, library

    def megabytes():
        return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0]) // 1024

    pdlib.info()
"""


@pytest.mark.parametrize(
    ("environment", "expected"), [({}, CACHED_PRIMITIVES), ({"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "300"}, 300)]
)
def test_the_size_of_onednns_cache(environment, expected):
    code = """
        pdlib.clear_caches()
        library().c.dnnl_get_primitive_cache_capacity(capacity := ffi.new("int *"))
        print(capacity[0])
    """
    assert int(run_with_defaults(SET_UP, code, **environment)) == expected


def test_dropped_primitives_do_not_pile_up():
    code = """
        for rows in range(17, 417):
            pdlib.MatmulPD((rows, 64), (64, 64)).create_primitive()
            if rows in (150, 416):
                print(megabytes())
    """
    early, late = map(int, run_with_defaults(SET_UP, code).split())
    assert late - early < 10


def test_clearing_returns_the_holes_in_the_heap():
    code = """
        arrays = [np.ones(100_000, np.uint8) for _ in range(1000)]  # too small for pages of their own
        arrays = arrays[9::10]
        before = megabytes()
        pdlib.clear_caches()
        print(before - megabytes())
    """
    assert int(run_with_defaults(SET_UP, code)) > 60
