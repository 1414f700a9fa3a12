import gc

import numpy as np

import pdlib
from pdlib.cpu.kernel import add_reorder, clear_reorders
from pdlib.cpu.runtime.program import Buffer, Program, Ref


def test_a_program_keeps_the_c_descriptors_of_a_kernel_that_has_left_its_cache():
    src, dst = np.arange(35, dtype=np.float32).reshape(5, 7), np.empty((7, 5), np.float32)
    rows, columns = (pdlib.MemoryDesc((5, 7), "f32", tag) for tag in ("ab", "ba"))
    clear_reorders()
    gc.collect()
    add_reorder(program := Program(), rows, Ref(Buffer(src)), columns, Ref(Buffer(dst)))
    held = pdlib.live_handles()
    clear_reorders()
    gc.collect()
    assert pdlib.live_handles() == held
    program.run()
    np.testing.assert_array_equal(dst, src.T)
