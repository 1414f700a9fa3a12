"""The life of compiled code: its cache, threads, `fork` and the interpreter's exit."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.runtime.program import Runner
from tests.support import ROOT, run_python


def write_number(launch, number):
    launch.pointer("s64")[launch.thread] = launch.thread + number


def written(code, threads=1):
    dst = np.zeros(threads, np.int64)
    Runner(lambda program, places: program.add_generated(code, threads, *places)).run([dst])
    return dst.tolist()


def is_executable(address):
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if "x" in line.split()[1]]
    return any(int(start, 16) <= address < int(stop, 16) for start, stop in spans)


def test_the_cache_is_bounded_and_compiles_once():
    assert compiled(write_number, 5) is compiled(write_number, 5)
    assert compiled.cache_info().maxsize <= 1024


def test_code_lives_as_long_as_it_is_used_and_no_longer():
    held, dropped = compiled(write_number, 1), [compiled(write_number, number).address for number in range(2, 12)]
    assert all(map(is_executable, dropped))
    compiled.cache_clear()
    gc.collect()
    compiled(write_number, 0)  # which frees the others, and may take the place of one
    assert sum(map(is_executable, dropped)) <= 1
    assert written(held) == [1]


def test_threads_compile_and_run_while_the_cache_is_cleared():
    def work(number):
        code = compiled(write_number, number % 12)
        if number % 5 == 0:
            compiled.cache_clear()
        return written(code, threads=2)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [[number % 12, number % 12 + 1] for number in range(40)]


def test_a_child_compiles_and_both_exit_cleanly():
    code = """
        import atexit, itertools, os, sys, threading
        atexit.register(lambda: print(written(old, 2), written(compiled(write_number, 30))))
        from tests.codegen.test_compiler import compiled, write_number, written

        old, has_forked = compiled(write_number, 10), threading.Event()
        written(old, 2)

        def compile_on_and_on():
            for number in itertools.takewhile(lambda _: not has_forked.is_set(), itertools.count(100)):
                compiled(write_number, number)

        (busy := threading.Thread(target=compile_on_and_on)).start()
        if not os.fork():
            compiled.cache_clear()
            sys.exit(written(compiled(write_number, 20), 2) != [20, 21])
        has_forked.set()
        busy.join()
        assert os.wait()[1] == 0
    """
    assert run_python(code, PYTHONPATH=str(ROOT)).splitlines() == ["[10, 11] [30]"] * 2


def test_descriptors_do_not_load_llvm():
    code = """
        import sys, numpy as np, pdlib
        x = np.ones((4, 8), np.float32)
        desc = pdlib.MatmulPD(src=x, weights=x.T)
        list(desc.alternatives())
        print(np.asarray(desc.create_primitive().execute(src=x, weights=x.T)["dst"])[0, 0], "llvmlite" in sys.modules)
    """
    assert run_python(code).split() == ["8.0", "False"]
