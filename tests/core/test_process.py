"""Threads, fork, and the lifetime of C objects."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pdlib
from pdlib.cpu.runtime.handle import Handle
from tests.core import reference
from tests.support import ROOT, assert_close, normal, run_python

SET_UP = """
import gc, os, numpy as np, pdlib
x, w = np.ones((64, 256), np.float32), np.ones((128, 256), np.float32)
def total(primitive=None):
    primitive = primitive or pdlib.InnerProductFwdPD(x, w).create_primitive()
    return int(np.asarray(primitive.execute(src=x, weights=w)["dst"]).sum()) // (64 * 128)
"""


def test_one_primitive_serves_many_threads(rng):
    # This pass sums partial results in its scratchpad, which calls must therefore not share.
    forward = pdlib.InnerProductFwdPD((300, 40), (24, 40), True)
    primitive = pdlib.InnerProductBwdWeightsPD(forward).create_primitive()
    batches = [{"src": normal(rng, 300, 40), "diff_dst": normal(rng, 300, 24)} for _ in range(8)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: primitive.execute(**batch), batches))
    for batch, result in zip(batches, results, strict=True):
        assert_close(result["diff_weights"], reference.f64(batch["diff_dst"]).T @ batch["src"])


def test_a_bound_step_may_move_between_threads_but_not_run_twice_at_once(rng):
    src, dst = normal(rng, 40, 40), np.zeros((40, 40), np.float32)
    md = pdlib.MemoryDesc.from_array(src)
    step = pdlib.InnerProductFwdPD(md, md, dst=md).create_primitive().bind(src=src, weights=src, dst=dst)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step).result()
    assert_close(dst, reference.inner_product(src, src))

    def reentering(request):
        return pdlib.numpy_kernel("again", request, lambda **arrays: step())

    with pdlib.register_implementation("again", reentering, kind="inner_product"):
        step = pdlib.InnerProductFwdPD(md, md).create_primitive().bind(src=src, weights=src, dst=dst)
    with pytest.raises(pdlib.ArgumentError, match="already running"):
        step()


def test_first_use_from_many_threads_at_once():
    code = """
from concurrent.futures import ThreadPoolExecutor
import threading
from pdlib.cpu.runtime.state import runtime
barrier = threading.Barrier(8)
def first_use(_):
    barrier.wait()
    return runtime(), total()
results = list(ThreadPoolExecutor(8).map(first_use, range(8)))
print(len({id(state) for state, _ in results}), {value for _, value in results})
"""
    assert run_python(SET_UP + code).strip() == "1 {256}"


@pytest.mark.parametrize(("created", "later"), [(1, 4), (4, 1), (3, 2)])
def test_a_primitive_outlives_a_change_of_thread_count(rng, created, later):
    src, weights = normal(rng, 64, 512), normal(rng, 96, 512)
    pdlib.set_num_threads(created)
    pd = pdlib.InnerProductFwdPD(src, weights)
    pdlib.set_num_threads(later)
    assert_close(pd.create_primitive().execute(src=src, weights=weights)["dst"], reference.inner_product(src, weights))


def test_thread_count_holds_for_the_whole_process():
    pdlib.set_num_threads(1)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pdlib.get_num_threads).result() == pdlib.info().threads == 1
    for wrong in (0, -1, 1.5, None, 10**6):
        with pytest.raises(pdlib.ArgumentError, match="count: expected"):
            pdlib.set_num_threads(wrong)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_runs_old_and_new_primitives():
    code = """
import signal
pdlib.set_num_threads(2)
primitive = pdlib.InnerProductFwdPD(x, w).create_primitive()
total(primitive)
if not os.fork():
    signal.alarm(60)
    os._exit(0 if total(primitive) == total() == 256 else 1)
print(os.wait()[1], total(primitive))
"""
    assert run_python(SET_UP + code).split() == ["0", "256"]


def test_live_handles_return_to_zero():
    code = """
def work():
    forward = pdlib.InnerProductFwdPD(x, w, attr=pdlib.Attr(fpmath_mode="strict"))
    backward = pdlib.InnerProductBwdDataPD(forward)
    dst = pdlib.Memory(forward.md("dst"))
    step = forward.create_primitive().bind(src=forward.pack("src", x), weights=forward.pack("weights", w), dst=dst)
    del forward
    gc.collect()
    step()
    for pd in backward.alternatives():
        pd.create_primitive().execute(diff_dst=dst, weights=w)
    try:
        pdlib.InnerProductFwdPD(x, w, attr=pdlib.Attr(post_ops=[pdlib.post_ops.Binary("add", (3,))]))
    except pdlib.Error:
        return pdlib.live_handles() > 0
print(work())
pdlib.clear_caches()
gc.collect()
print(pdlib.live_handles())
"""
    assert run_python(SET_UP + code).split() == ["True", "0"]


def test_repeated_calls_create_no_handles(rng):
    src, weights = normal(rng, 5, 9), normal(rng, 7, 9)
    primitive = pdlib.InnerProductFwdPD(src, weights).create_primitive()
    primitive.execute(src=src, weights=weights)
    before = pdlib.live_handles()
    for _ in range(100):
        primitive.execute(src=src, weights=weights)
    assert pdlib.live_handles() <= before


@pytest.mark.skipif(os.name != "posix", reason="fences need mprotect")
def test_layouts_that_differ_only_in_size_one_axes_do_not_swap_kernels():
    code = """
        import numpy as np, pdlib
        from pdlib.cpu.runtime.program import release_scratch
        from tests.core.isolation import fence_buffers
        fence_buffers()
        src = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
        pds = [pdlib.BatchNormFwdPD(pdlib.MemoryDesc(src.shape, "f32", format)) for format in ("any", "abc")]
        for pd in pds:
            release_scratch()
            print(np.asarray(pd.create_primitive().execute(src=src)["mean"]).tolist())
    """
    assert run_python(code, PYTHONPATH=str(ROOT)).splitlines() == ["[1.5, 2.5, 3.5]"] * 2


def test_a_handle_has_one_owner():
    with pytest.raises(TypeError, match="cannot be copied"):
        pickle.dumps(Handle.create("post_ops", "create"))
