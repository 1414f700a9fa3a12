"""What a run costs and leaves behind, and runs beside libraries, threads and one another."""

import functools
import gc
import math
import subprocess
import sys
import threading
import weakref

import attrs
import numpy as np

from pdlib.tracing.watching import Observed, Opaque, unwatched, user_line, watched
from tests.tracing.watching.support import Config, Module, is_valid, model


class Weight(Opaque):
    def __init__(self):
        self.values = [1]


class Block(Module):
    def forward(self, x, mask=None):
        assert self.weight is not None
        return np.tanh(x * self.frozen).sum() * math.sqrt(len(self.sizes)) + max(self.sizes) + self.act(1)


class Stack(Block):
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return super().forward(x)


def stack():
    frozen = np.ones(2)
    frozen.flags.writeable = False
    fields = {"weight": Weight(), "frozen": frozen, "sizes": (1, 2), "act": np.exp, "history": []}
    return Stack(blocks=(Block(**fields), Block(**fields)), **fields)


def test_a_plain_model_needs_no_check_and_reports_changes(monkeypatch):
    m, calls = stack(), []
    result, watch = watched(functools.partial(m, 1.0), lambda: calls.append(1))
    assert (result, watch.check, watch.is_stale) == (m(1.0), None, False)
    m._pdlib_plans = Module(size=1)
    assert not watch.is_stale
    m.blocks[1].sizes = m.sizes = (3,)
    assert (watch.is_stale, calls) == (True, [1])
    _, watch = watched(functools.partial(m, 1.0))
    monkeypatch.setattr(Block, "forward", abs)
    assert watch.is_stale


def test_a_library_layer_is_guarded_by_the_names_in_its_methods():
    scope = {"__name__": "pdlib.layers", "Observed": Observed}
    exec("class Layer(Observed):\n def __call__(self): return self.padding[0] + self.child.size", scope)
    layer = scope["Layer"]()
    layer.padding, layer.child, layer.history = [1, 1], Module(size=1), []
    _, watch = watched(layer)
    layer.history.append(1)
    assert is_valid(watch)
    layer.padding[0] = 2
    assert not watch.check()
    layer.child.size = 2
    assert watch.is_stale


def test_the_code_that_attrs_generates_for_a_library_needs_no_check():
    scope = {"__name__": "pdlib.errors", "attrs": attrs, "functools": functools}
    exec("@attrs.frozen\nclass Kind:\n @functools.cached_property\n def size(self): return 1", scope)
    exec("def size(): return Kind().size", scope)
    result, watch = watched(scope["size"])
    assert (result, watch.check) == (1, None)


def test_another_threads_changes_only_make_the_run_stale():
    m = model()

    def change():
        m.rate, m.config.scale = 2, 2.0
        m.items.append(1)

    def forward():
        total = m.rate + m.config.scale + sum(m.items)
        thread = threading.Thread(target=change)
        thread.start()
        thread.join()
        return total + sum(m.items)

    _, watch = watched(forward)
    assert watch.is_stale
    assert not watch.check()


def test_runs_nest_and_overlap_and_restore_the_tracer():
    models, watches, barrier = [model(), model()], {}, threading.Barrier(2, timeout=20)

    def work(m):
        def inner():
            barrier.wait()
            return m.config.scale

        sys.settrace(tracer := lambda *_: None)
        watches[id(m)] = *watched(lambda: watched(inner)[1]), sys.gettrace() is tracer

    threads = [threading.Thread(target=work, args=(m,)) for m in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    models[0].config.scale = 2.0
    found = [(inner.check(), outer.check(), restored) for inner, outer, restored in (watches[id(m)] for m in models)]
    assert found == [(False, False, True), (True, True, True)]


def test_a_watch_and_its_model_die_without_the_collector():
    gc.disable()
    try:
        m = stack()
        m.sizes = [1, 2]
        m._pdlib_watch = watched(functools.partial(m, 1.0))[1]
        references = weakref.ref(m), weakref.ref(m._pdlib_watch)
        del m
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_watching_resumes_after_an_unwatched_function():
    config, root = Config(), unwatched(math.sqrt)
    result, watch = watched(lambda: root(4) + config.scale)
    assert (result, watch.check()) == (3, True)
    config.scale = 2.0
    assert not watch.check()


def test_what_an_unwatched_function_calls_is_not_watched():
    config, cache = Config(), {}

    def third_party():
        return cache.setdefault("scale", config.scale)

    result, watch = watched(unwatched(third_party))
    config.scale = 2.0
    assert (result, cache) == (1, {"scale": 1})
    assert watch.check is None or watch.check()


def test_a_run_inside_an_unwatched_function_is_watched():
    config = Config()
    (_, inner), _ = watched(unwatched(lambda: watched(lambda: config.scale)))
    assert inner.check()
    config.scale = 2.0
    assert not inner.check()


def test_an_object_that_defies_inspection_never_passes_the_check():
    class Odd(list):
        def __iter__(self):
            raise RuntimeError

    odd = Odd([1])
    result, watch = watched(lambda: odd.count(1))
    assert (result, watch.check()) == (1, False)


def test_numpy_random_is_not_imported():
    source = "import sys, pdlib.tracing.watching as w; x = [1]; w.watched(lambda: sum(x)); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules
    assert "numpy.random" not in modules


def test_user_line():
    line = user_line()
    assert line == f"{__file__}:{sys._getframe().f_lineno - 1}: line = user_line()"
