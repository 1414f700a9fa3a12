"""What loading does to the threads of NumPy's and SciPy's OpenBLAS."""

import ctypes
import sys
import threading

import numpy as np
import pytest

from pdlib.cpu.runtime.idle import while_others_sleep
from tests.runtime.support import needs_linux, run_with_defaults

pytestmark = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(np._core._multiarray_umath.__file__), "openblas_thread_timeout"),
    reason="NumPy does not use OpenBLAS",
)

BEFORE = """
    import ctypes, os, selectors, sys, threading, time
    import numpy as np, pdlib, threadpoolctl

    def blas_threads():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    def start(function, *arguments):
        (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
        return thread

    x = np.random.default_rng(0).random((300, 300), np.float32)
    product, threads, environment, turn = x @ x, blas_threads(), dict(os.environ), sys.getswitchinterval()
"""
LOAD = "report = pdlib.info().blas"
AFTER = """
    np.testing.assert_array_equal(x @ x, product)
    assert threads.items() <= blas_threads().items() and dict(os.environ) == environment
    assert sys.getswitchinterval() == turn
    assert bool(ctypes.CDLL(None).getenv(b"OPENBLAS_THREAD_TIMEOUT")) == ("OPENBLAS_THREAD_TIMEOUT" in environment)
    modules = filter(None, map(sys.modules.get, ["numpy._core._multiarray_umath", "scipy.linalg._fblas"]))
    print(*(ctypes.CDLL(module.__file__).openblas_thread_timeout() for module in modules), "|", report)
"""


def outcome(*steps, **environment):
    """The timeout of each OpenBLAS and pdlib's report, from a process that checks that NumPy is otherwise as it was."""
    timeouts, report = run_with_defaults(BEFORE, *steps, AFTER, **environment).split("|")
    return list(map(int, timeouts.split())), report


def test_idle_threads_sleep():
    timeouts, report = outcome(LOAD)
    assert timeouts == [4] and "sleep" in report


@needs_linux
def test_the_waiting_threads_of_a_notebook_are_no_obstacle():
    waits = """
        start(threading.Event().wait), start(time.sleep, 100), start(os.read, os.pipe()[0], 1)
        start(selectors.DefaultSelector().select, 100)
        time.sleep(0.2)
    """
    assert outcome(waits, LOAD)[0] == [4]


@pytest.mark.parametrize("is_first", [False, True])
def test_scipys_blas_too(is_first):
    pytest.importorskip("scipy")
    use = "import scipy.linalg; np.testing.assert_allclose(scipy.linalg.blas.sgemm(1, x, x), product, rtol=1e-5)"
    assert outcome(use if is_first else "", LOAD, use)[0] == [4, 4]


@pytest.mark.parametrize(("name", "timeout"), [("PDLIB_KEEP_BLAS", 0), ("OPENBLAS_THREAD_TIMEOUT", 20)])
def test_the_users_choice_holds(name, timeout):
    timeouts, report = outcome(LOAD, **{name: "20"})
    assert timeouts == [timeout] and f"left alone: {name} is set" in report


def test_a_thread_inside_openblas_is_not_disturbed():
    multiplying = """
        done, wrong = threading.Event(), []
        def multiply():
            while not done.is_set():
                if not np.array_equal(x @ x, product):
                    wrong.append(True)
        thread = start(multiply)
    """
    timeouts, report = outcome(multiplying, LOAD, "done.set(); thread.join(); assert not wrong")
    assert timeouts == ([0] if "other threads" in report else [4])  # it may have been waiting for the GIL


@needs_linux
def test_a_thread_that_runs_c_code_is_not_asleep():
    libc, lock, calls = ctypes.CDLL(None), ctypes.c_int(), []
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    thread, turn = threading.Thread(target=libc.pthread_spin_lock, args=[ctypes.byref(lock)]), sys.getswitchinterval()
    thread.start()
    try:
        thread.join(0.05)
        assert not while_others_sleep(lambda: calls.append(True))
    finally:
        libc.pthread_spin_unlock(ctypes.byref(lock))
        thread.join()
    assert not calls and sys.getswitchinterval() == turn
