"""oneDNN gets every thread that it planned for, whatever OpenMP has been told."""

import pytest

from tests.runtime.support import needs_linux, run_with_defaults

PRODUCT = """
    import ctypes, os
    import numpy as np
    import pdlib
    from pdlib.cffi_build.library import ffi, library
    from pdlib.cpu.generated.interpreter import interpreter, linked
    from pdlib.cpu.runtime.program import Buffer, Program, Ref, address_of, allocate
    from pdlib.cpu.runtime.threads import using_threads

    openmp = ctypes.CDLL(library().openmp.file)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # dynamic teams are no larger than this
    x, y = np.random.default_rng(0).standard_normal((256, 256), np.float32), np.zeros((256, 256), np.float32)
    md, expected = pdlib.MemoryDesc.from_array(x), x.astype(float) @ x
    with using_threads(4):
        pd = pdlib.MatmulPD(md, md, dst=md)
"""
BOTH_PATHS = """
    before = openmp.omp_get_dynamic(), openmp.omp_get_max_active_levels()
    assert np.abs(np.asarray(pd.create_primitive().execute(src=x, weights=x)["dst"]) - expected).max() < 1e-3

    program = Program()
    program.add(pd.choice, {"src": Ref(Buffer(x)), "weights": Ref(Buffer(x)), "dst": Ref(Buffer(y))})
    table, scratch = linked(program, []), allocate(program.scratch_nbytes)
    slots = np.array([0, table.address, address_of(scratch)])
    assert interpreter().function(ffi.cast("void **", address_of(slots))) == 0
    assert np.abs(y - expected).max() < 1e-3
    assert (openmp.omp_get_dynamic(), openmp.omp_get_max_active_levels()) == before
    print("right")
"""


@needs_linux
@pytest.mark.parametrize(
    ("environment", "later"),
    [
        ({"OMP_DYNAMIC": "true"}, ""),
        ({"OMP_THREAD_LIMIT": "2"}, ""),
        ({"OMP_MAX_ACTIVE_LEVELS": "0"}, ""),
        ({}, "openmp.omp_set_dynamic(1); openmp.omp_set_max_active_levels(0)"),
    ],
)
def test_a_product_is_right(environment, later):
    assert run_with_defaults(PRODUCT, later, BOTH_PATHS, **environment).endswith("right\n")
