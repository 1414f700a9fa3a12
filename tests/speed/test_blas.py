import pytest

from tests.support import run_python

PROGRAM = """
    import os, threading
    for name in {unset}:
        os.environ.pop(name, None)
    import {first}
    import ctypes, numpy as np, pdlib, threadpoolctl

    def blas_threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    x = np.random.default_rng(0).random((300, 300), np.float32)
    before, environment = (x @ x, blas_threads()), dict(os.environ)
    done = threading.Event()

    def multiply():
        while not done.is_set():
            x @ x

    if {busy}:
        threading.Thread(target=multiply).start()
    try:
        report = pdlib.info().blas
    finally:
        done.set()
    np.testing.assert_array_equal(x @ x, before[0])
    assert blas_threads() == before[1] and dict(os.environ) == environment
    blas = ctypes.CDLL(np._core._multiarray_umath.__file__)
    print(blas.openblas_thread_timeout() if hasattr(blas, "openblas_thread_timeout") else "none", report)
"""


def after_loading(first="numpy", busy=False, **environment):
    """OpenBLAS's timeout and pdlib's report, from a process that checks that NumPy is otherwise as it was."""
    unset = sorted({"OPENBLAS_THREAD_TIMEOUT", "PDLIB_KEEP_BLAS"} - environment.keys())
    timeout, report = run_python(PROGRAM.format(first=first, busy=busy, unset=unset), **environment).split(maxsplit=1)
    if timeout == "none":
        pytest.skip("NumPy does not use OpenBLAS")
    return int(timeout), report


@pytest.mark.parametrize("first", ["numpy", "pdlib"])
def test_idle_threads_sleep_in_either_import_order(first):
    timeout, report = after_loading(first)
    assert timeout == 4 and "sleep" in report


@pytest.mark.parametrize(
    ("options", "timeout", "reason"),
    [
        ({"busy": True}, 0, "other threads"),
        ({"PDLIB_KEEP_BLAS": "1"}, 0, "PDLIB_KEEP_BLAS"),
        ({"OPENBLAS_THREAD_TIMEOUT": "20"}, 20, "OPENBLAS_THREAD_TIMEOUT is set"),
    ],
)
def test_openblas_is_left_alone(options, timeout, reason):
    found, report = after_loading(**options)
    assert found == timeout and "left alone" in report and reason in report
