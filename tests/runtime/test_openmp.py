"""pdlib steers the OpenMP runtime that oneDNN calls, whichever that is."""

import re
import shutil

import pytest

from pdlib.cffi_build.library import library
from pdlib.cffi_build.openmp import SPIN_COUNT
from tests.runtime.support import needs_linux, run_with_defaults

pytestmark = [needs_linux, pytest.mark.skipif(not library().has_openmp, reason="this oneDNN has no OpenMP")]
needs_libgomp = pytest.mark.skipif(not (library().openmp and library().openmp.is_gnu), reason="needs GNU OpenMP")

REPORT = """
    import ctypes, os, pdlib
    environment = dict(os.environ)
    print(pdlib.info().openmp)
    assert dict(os.environ) == environment
    assert bool(ctypes.CDLL(None).getenv(b"GOMP_SPINCOUNT")) == ("GOMP_SPINCOUNT" in environment)
"""
WORK = """
    import os, signal, numpy as np, pdlib
    from pdlib.cpu.codegen.compiler import compiled
    from pdlib.cpu.runtime.program import Runner

    def count_members(launch):
        launch.pointer("s64")[launch.thread] = launch.threads
        launch.barrier()

    def run_generated(threads):
        members = np.zeros(threads, np.int64)
        Runner(lambda program, at: program.add_generated(compiled(count_members), threads, *at)).run([members])
        assert (members == threads).all()

    x = np.ones((256, 256), np.float32)

    def run_onednn(primitive=None):
        primitive = primitive or pdlib.InnerProductFwdPD(x, x).create_primitive()
        assert (np.asarray(primitive.execute(src=x, weights=x)["dst"]) == 256).all()
        return primitive

    def tasks():
        return len(os.listdir("/proc/self/task"))

    pdlib.set_num_threads(1)
    before = tasks()
    run_onednn()
    assert tasks() == before
    pdlib.set_num_threads(3)
    old = run_onednn()
    assert tasks() == before + 2
    run_generated(3)
    assert tasks() == before + 2  # the same two workers
    for generation in range(2):
        if os.fork():
            assert os.wait()[1] == 0
            break
        signal.alarm(30)
        run_onednn(old), run_onednn(), run_generated(3)
    run_onednn(old)
    print(pdlib.info().openmp)
"""
QUIET = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "2"}


def spin_count(*before, **environment):
    """The count that libgomp says it read, and pdlib's report."""
    printed = run_with_defaults(*before, REPORT, OMP_DISPLAY_ENV="verbose", **environment)
    return int(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", printed)[-1]), printed.splitlines()[-1]


@needs_libgomp
def test_idle_threads_spin_briefly():
    count, report = spin_count()
    assert count == SPIN_COUNT or "loaded before" in report  # as by a NumPy whose BLAS uses OpenMP


@needs_libgomp
@pytest.mark.parametrize(("name", "value", "count"), [("GOMP_SPINCOUNT", "77", 77), ("OMP_WAIT_POLICY", "passive", 0)])
def test_the_users_choice_holds(name, value, count):
    assert spin_count(**{name: value}) == (count, f"{library().openmp.file}, left alone: {name} is set")


@needs_libgomp
def test_a_runtime_that_was_loaded_before_is_reported():
    count, report = spin_count(f"import ctypes; ctypes.CDLL({library().openmp.file!r})")
    assert count != SPIN_COUNT and f"Set GOMP_SPINCOUNT={SPIN_COUNT}" in report


def other_runtime(folder, *replacements):
    """A copy of libgomp under another name, as wheels carry."""
    path = folder / "libmine.so.1"
    shutil.copy(library().openmp.file, path)
    for old, new in [(b"libgomp.so.1", b"libmine.so.1"), *replacements]:
        path.write_bytes(path.read_bytes().replace(old, new))
    return str(path)


@needs_libgomp
@pytest.mark.parametrize("how", ["preloaded", "global", "local"])
def test_another_runtime_in_the_process(tmp_path, how):
    path = other_runtime(tmp_path)
    if how == "preloaded":
        printed = run_with_defaults(WORK, LD_PRELOAD=path, **QUIET)
    else:
        printed = run_with_defaults(f"import ctypes; ctypes.CDLL({path!r}, ctypes.RTLD_{how.upper()})", WORK, **QUIET)
    assert (path in printed) == (how != "local")


@needs_libgomp
def test_a_runtime_that_cannot_stop_its_workers(tmp_path):
    path = other_runtime(tmp_path, (b"omp_pause_resource_all", b"omp_never_heard_of_all"))
    check = "from pdlib.cffi_build.library import library; assert not library().address('omp_pause_resource_all')"
    assert path in run_with_defaults(check, WORK, LD_PRELOAD=path, **QUIET)
