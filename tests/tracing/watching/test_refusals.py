"""What a watched run must not do, and what only looks like it."""

import pytest

from pdlib.errors import TraceError
from pdlib.nn import init
from pdlib.tracing.watching import watched
from tests.tracing.watching.support import Config, function_of, is_valid, model, settings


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
    forward, _ = function_of(source, tmp_path, init=init)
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
    forward, _ = function_of(source, tmp_path)
    assert is_valid(watched(lambda: forward(m))[1])
