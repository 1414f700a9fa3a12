"""What a watched run reads, and what it must not do."""

import collections
import copy
import dataclasses
import datetime
import functools
import gc
import heapq
import itertools
import logging
import math
import operator
import os
import random
import secrets
import subprocess
import sys
import threading
import time
import types
import uuid
import warnings
import weakref

import attrs
import numpy as np
import pytest

from pdlib.errors import TraceError
from pdlib.tracing.watching import Observed, Opaque, unwatched, user_line, watched

SCALE = 2.0
ACTIVATION = np.tanh
LOG = logging.getLogger(__name__)
settings = sys.modules["watched_settings"] = types.ModuleType("watched_settings")


class Module(Observed):
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)

    def __call__(self, *arguments):
        return self.forward(*arguments)


@dataclasses.dataclass
class Config:
    scale: float = 1.0
    step: int = 0
    inner: object = None
    shared = 3

    @property
    def doubled(self):
        return 2 * self.scale

    @functools.cached_property
    def cached(self):
        return [self.scale]

    def times(self, x):
        return x * self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def helper(config, factor=1, *, offset=0):
    return config.scale * factor + offset


def same_object(value):
    return value


def first_scale(*configs):
    return configs[0].scale


@functools.lru_cache
def table(n):
    return np.arange(n)


def model():
    class Net(Module):
        rate = 1
        rates = [1]

    settings.SCALE = 1
    config, child = Config(inner=types.SimpleNamespace(scale=0.0)), Module(size=1, config=Config())
    return Net(
        config=config,
        weak=weakref.ref(config),
        weak_child=weakref.ref(child),
        weak_values=weakref.WeakValueDictionary(c=config),
        weak_set=weakref.WeakSet([child]),
        event=threading.Event(),
        record=np.ones(1, [("a", "f4")])[0],
        polynomial=np.poly1d([1.0, 2.0]),
        slotted=Slotted(),
        items=[1, 2],
        nested={"a": [1], "b": 2},
        names={"a"},
        array=np.ones(3),
        history=[],
        local=threading.local(),
        child=child,
        configs=[Config(), Config()],
        counter=itertools.count(),
        counts=collections.defaultdict(int),
        rng=np.random.default_rng(0),
        rngs=[np.random.RandomState(0), random.Random(0)],
        noise=functools.partial(np.random.randn, 2),
        bound=functools.partial(helper, Config()),
    )


def function_of(source, tmp_path, **names):
    """A function of `m`, in a file so that errors can quote it. `|>` starts a new line."""
    path = tmp_path / "user.py"
    path.write_text("def forward(m):\n    " + source.replace(" |> ", "\n    ") + "\n")
    scope = globals() | names
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope["forward"], scope


def is_valid(watch):
    return not watch.is_stale and (watch.check is None or watch.check())


READS = [
    ("m.weak().scale", "m.config.scale = 2.0"),
    ("m.weak_child().size", "m.child.size = 2"),
    ("m.weak_values['c'].scale", "m.config.scale = 2.0"),
    ("[child.size for child in m.weak_set]", "m.child.size = 2"),
    ("m.event.is_set()", "m.event.set()"),
    ("m.record['a']", "m.record['a'] = 2"),
    ("m.polynomial(1)", "m.polynomial[0] = 5"),
    ("m.config.scale", "m.config.scale = 2.0"),
    ("m.config.scale", "m.config.scale = 1"),
    ("m.config.scale", "del m.config.scale; m.config.__dict__['scale'] = True"),
    ("m.config.inner.scale", "m.config.inner.scale = -0.0"),
    ("c = m.config |> c.inner.scale", "m.config.inner = Slotted()"),
    ("m.slotted.scale", "m.slotted.scale = 2.0"),
    ("m.config.doubled", "m.config.scale = 2.0"),
    ("m.config.cached", "m.config.cached.append(1)"),
    ("m.config.times(2)", "m.config.scale = 2.0"),
    ("m.config.times(2)", "m.config.times = abs"),
    ("m.config.shared", "m.config.shared = 4"),
    ("helper(m.config)", "m.config.scale = 2.0"),
    ("helper(m.config, -m.items[0], offset=1 if m.names else 2)", "m.config.scale = 2.0"),
    ("helper(m.config)", "helper = abs"),
    ("same_object(m.config).scale", "m.config.scale = 2.0"),
    ("first_scale(m.slotted)", "m.slotted.scale = 2.0"),
    ("m.bound()", "m.bound.args[0].scale = 2.0"),
    ("(lambda: m.config.scale)()", "m.config.scale = 2.0"),
    ("getattr(m.config, 'SCALE'.lower())", "m.config.scale = 2.0"),
    ("getattr(m, 'ITEMS'.lower())[0]", "m.items[0] = 5"),
    ("getattr(m.config, 'absent', 0)", "m.config.absent = 1"),
    ("hasattr(m.config.inner, 'absent')", "m.config.inner.absent = 1"),
    ("vars(m.config)['scale']", "m.config.scale = 2.0"),
    ("vars(m)['items'][0]", "m.items[0] = 5"),
    ("operator.attrgetter('config.scale')(m.child)", "m.child.config.scale = 2.0"),
    ("dataclasses.astuple(m.slotted)", "m.slotted.scale = 2.0"),
    ("[m.child][0].config.scale", "m.child.config.scale = 2.0"),
    ("[c.scale for c in m.configs]", "m.configs[1].scale = 2.0"),
    ("sum(c.scale for c in m.configs)", "m.configs.pop()"),
    ("for i in range(1): m.configs[i + 1].scale", "m.configs[1].scale = 2.0"),
    ("getattr(m, ''.join([c for c in 'items']))[0]", "m.items[0] = 5"),
    ("getattr([m.child][0], 'CONFIG'.lower()).scale", "m.child.config.scale = 2.0"),
    ("list(map(operator.attrgetter('config'), [m.child]))[0].scale", "m.child.config.scale = 2.0"),
    ("c = m.config |> locals()['c'].scale", "m.config.scale = 2.0"),
    ("getattr(m.local, 'scale', 1)", "m.local.scale = 2"),
    ("weakref.proxy(m.config).scale", "m.config.scale = 2.0"),
    ("(m.config or m.slotted).scale", "m.config.scale = 2.0"),
    ("match m.config: |>     case Config(scale=s): pass", "m.config.scale = 2.0"),
    ("def each(): yield m.config |> next(each()).scale", "m.config.scale = 2.0"),
    ("helper(**{'config': m.config})", "m.config.scale = 2.0"),
    ("a, b = m.items", "m.items[1] = 2.0"),
    ("max(*m.items)", "m.items[1] = 3"),
    ("m.items[-1]", "m.items.append(3)"),
    ("m.items[:1]", "m.items[0] = True"),
    ("len(m.items)", "m.items.append(3)"),
    ("if m.items: pass", "m.items.clear()"),
    ("m.nested['a'][0]", "m.nested['a'][0] = 2"),
    ("m.nested.get('c', 1)", "m.nested['c'] = 1"),
    ("list(m.nested.items())", "m.nested['a'].append(1)"),
    ("'b' in m.names", "m.names.add('b')"),
    ("try: m.nested['c'] |> except KeyError: pass", "m.nested['c'] = 1"),
    ("m.array * 2", "m.array[1] = 5"),
    ("m.array.T.sum()", "m.array[1] = 5"),
    ("m.rate", "type(m).rate = 2"),
    ("type(m).rates[0]", "m.rates[0] = 2"),
    ("m.child.size", "m.child.size = 2"),
    ("m.child.size", "del m.child.size"),
    ("SCALE", "SCALE = 3.0"),
    ("eval('SCALE')", "SCALE = 3.0"),
    ("globals()['SCALE']", "SCALE = 3.0"),
    ("ACTIVATION(1.0)", "ACTIVATION = np.exp"),
    ("settings.SCALE", "settings.SCALE = 2"),
    ("from watched_settings import SCALE", "settings.SCALE = 2"),
    ("os.environ.get('WATCHED')", "os.environ['WATCHED'] = '2'"),
    ("os.environ['WATCHED']", "os.environ['WATCHED'] = '2'"),
    ("os.getenv('WATCHED')", "del os.environ['WATCHED']"),
    (" |> ".join(f"x{i} = {i}.5" for i in range(300)) + " |> x299 = m.config |> x299.scale", "m.config.scale = 2.0"),
]


@pytest.mark.parametrize(("source", "change"), READS, ids=lambda text: text[:40])
def test_a_change_to_what_was_read_is_noticed(source, change, tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHED", "1")
    m = model()
    forward, scope = function_of(source, tmp_path, m=m, os=os)
    _, watch = watched(lambda: forward(m))
    assert is_valid(watch)
    exec(change, scope)
    assert not is_valid(watch)


@pytest.mark.parametrize(
    "source",
    [
        "m.config.scale + m.config.doubled + m.config.times(2) + helper(m.config)",
        "c = same_object(m.config) |> if c and c is not None and isinstance(c, Config): c.scale",
        "m.items[0] + m.nested['b'] + m.nested.get('b') + ('b' in m.nested) + m.array.shape[0]",
        "for i in range(1): getattr(m, f'chil{\"d\"}').size + m.items[i + 1]",
        "if m.rate > 1: sum(m.history)",
        "print(m.config, m.history) |> LOG.warning('%s', m.history)",
    ],
)
def test_a_change_to_what_was_not_read_is_ignored(source, tmp_path):
    m = model()
    forward, scope = function_of(source, tmp_path)
    _, watch = watched(lambda: forward(m))
    m.history.append(1)
    m.items.append(1)
    m.config.step, m.config.scale, m.nested["c"], m.array[0], scope["SCALE"] = 1, float("1"), 1, 7, 0
    assert is_valid(watch)


@pytest.mark.parametrize(
    "source",
    [
        "m.rate += 1",
        "y, m.h = 1, 2",
        "del m.items",
        "setattr(m, 'rate', 2)",
        "type(m).rate = 2",
        "Config.shared += 1",
        "m.history.append(1)",
        "m.items += [1]",
        "m.names |= {'b'}",
        "m.history.append([max(*m.items) for _ in m.items])",
        "vars(m)['rate'] = 2",
        "object.__setattr__(m, 'rate', 2)",
        "m.array.fill(0)",
        "m.config.step += 1",
        "setattr(m.config, 'step', 1)",
        "m.config.__dict__['step'] = 1",
        "m.slotted.scale = 2",
        "global SCALE; SCALE = 1",
        "settings.SCALE = 2",
        "m.nested['c'] = 1",
        "del m.nested['a']",
        "m.nested.setdefault('c', 1)",
        "list(m.nested.values())[0].append(2)",
        "max(m.configs, key=id).step = 1",
        "for c in m.configs: c.step = 1",
        "m.counts['a']",
        "heapq.heappush(m.items, 0)",
        "list.append(m.items, 0)",
        "m.array[0] = 2",
        "m.array[:2] = 2",
        "a = m.array; a *= 2",
        "view = m.array[1:]; view[0] = 2",
        "m.array.reshape(3, 1)[0] = 2",
        "np.add(m.array, 1, out=m.array)",
        "np.copyto(m.array, 0)",
        "next(m.counter)",
        "for i in m.counter: break",
        "try: m.history.append(1) |> except Exception: pass",
    ],
)
def test_a_write_is_refused_and_leaves_nothing(source, tmp_path):
    def state():
        return repr([vars(m), m.rate, Config.shared, settings.SCALE, scope["SCALE"]])

    m = model()
    forward, scope = function_of(source, tmp_path)
    before = state()
    with pytest.raises(TraceError, match="Pass state in") as caught:
        watched(lambda: forward(m))
    assert f"user.py:2: {source.split(' |> ')[0]}" in str(caught.value)
    assert state() == before


RANDOM = [
    "np.random.randn(2)",
    "np.random.randn(*m.items)",
    "np.random.seed(0)",
    "np.random.default_rng().normal()",
    "np.random.RandomState().rand()",
    "m.rng.normal()",
    "m.noise()",
    "m.rngs[0].rand()",
    "m.rngs[1].gauss(0, 1)",
    "list(m.rngs)[0].rand()",
    "random.random()",
    "random.choice([1, 2])",
    "random.Random().random()",
    "os.urandom(2)",
    "secrets.token_hex()",
    "uuid.uuid4()",
    "init.new_uniform((2, 2), 2)",
]
CLOCKS = ["time.time()", "time.perf_counter_ns()", "datetime.datetime.now()", "time.localtime()"]


@pytest.mark.parametrize("source", RANDOM + CLOCKS)
def test_randomness_and_clocks_are_refused(source, tmp_path):
    m = model()
    names = {"init": pytest.importorskip("pdlib.nn.init")} if "init" in source else {}
    forward, _ = function_of(source, tmp_path, os=os, secrets=secrets, uuid=uuid, datetime=datetime, time=time, **names)
    with pytest.raises(TraceError, match=r"F\.randn_like or F\.rand_like" if source in RANDOM else "as an array") as at:
        watched(lambda: forward(m))
    assert f"user.py:2: {source}" in str(at.value)


@pytest.mark.filterwarnings("ignore:careful")
@pytest.mark.parametrize(
    "source",
    [
        "np.random.default_rng(0).normal() + np.random.RandomState(0).rand() + random.Random(0).random()",
        "rng = np.random.default_rng(1) |> rng.shuffle([1, 2])",
        "layer = Module(size=1) |> layer.size += 1 |> c = Config() |> c.step += 1",
        "out = list(m.items) |> out.append(1) |> out[0] = 2 |> heapq.heapify(out)",
        "a = m.array.copy() |> a += 1 |> a[0] = 2 |> n = m.rate |> n += 1",
        "copy.deepcopy(m.nested)['a'].append(1) |> dataclasses.replace(m.config).step = 1",
        "n = 0 |> def count(): |>     nonlocal n |>     n += 1 |> count()",
        "class Local: size = 1 |> Local.size = 2",
        "table(3), m.config.cached, m.nested.setdefault('a', 1)",
        "import watched_late",
        "warnings.warn('careful') |> m._pdlib_plans = 1",
    ],
)
def test_what_leaves_no_mark_is_allowed(source, tmp_path, monkeypatch):
    (tmp_path / "watched_late.py").write_text("import time\ndef f():\n    global T\n    T = time.time()\nf()\n")
    monkeypatch.syspath_prepend(tmp_path)
    m = model()
    forward, _ = function_of(source, tmp_path, copy=copy, heapq=heapq, warnings=warnings, operator=operator)
    assert is_valid(watched(lambda: forward(m))[1])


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


def test_closures_and_defaults():
    scale = 1

    def read(items=[1]):  # noqa: B006
        return scale * items[0]

    def write():
        def inner():
            nonlocal scale
            scale += 1

        inner()

    _, watch = watched(read)
    scale = 2
    assert not watch.check()
    _, watch = watched(read)
    read.__defaults__[0][0] = 2
    assert not watch.check()
    _, watch = watched(read)
    read.__defaults__ = ([3],)
    assert not watch.check()
    with pytest.raises(TraceError, match=r"scale \+= 1"):
        watched(write)
    assert scale == 2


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
