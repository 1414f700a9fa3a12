"""Weights, attributes, the cache of plans, copies, threads and forks."""

import copy
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.graph.support import calls_in
from tests.support import assert_close, normal, run_python

COLD_WORK = ("MemoryDesc._fill", "fastest", "Constants._gather", "Module._trace")


@pytest.fixture
def model():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, 4)
    return nn.Sequential(*layers)


@pytest.fixture
def x(rng):
    return normal(rng, 2, 3, 6, 6)


@pytest.fixture
def empty_cache():
    pdlib.clear_caches()
    yield
    pdlib.set_plan_cache_size(256)


def cold_work(function):
    counts = calls_in(function)
    return {name for name in COLD_WORK if counts[name]}


def test_a_warm_call_creates_and_packs_nothing(model, x):
    assert cold_work(lambda: model(x)) == set(COLD_WORK)
    assert cold_work(lambda: (model(x), model(x[::-1]), model(x.tolist()))) == set()
    model[5].weight = np.ones((4, 32))
    assert calls_in(lambda: model(x))["Packed._pack"] == 1


def test_a_warm_training_pass_creates_and_packs_nothing(model, x):
    def train():
        y, backward = model.vjp(x)
        backward(y)

    assert cold_work(train) == set(COLD_WORK)
    assert cold_work(train) <= {"Constants._gather"}  # the running statistics have moved


def test_new_weights_and_batch_sizes(rng):
    layer = nn.Linear(20, 9)
    for _ in range(2):
        w, b = normal(rng, 9, 20), normal(rng, 9)
        layer.load_state_dict({"weight": w, "bias": b})
        for batch in (1, 2, 64):
            assert_close(layer(x := normal(rng, batch, 20)), x @ w.T + b)
        assert cold_work(lambda: layer(np.ones((1, 20)))) == set()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model[0], "weight", model[0].weight * 2),
        lambda model: setattr(model[0], "weight", nn.Parameter(np.ones((8, 3, 3, 3)))),
        lambda model: setattr(model[0], "bias", None),
        lambda model: setattr(model[2], "negative_slope", 2),
        lambda model: model.load_state_dict({"1.running_mean": np.ones(8)}, strict=False),
        lambda model: model.vjp(np.ones((2, 3, 6, 6))),
        lambda model: operator.setitem(model, 2, nn.Tanh()),
        lambda model: model.append(nn.Sigmoid()),
        lambda model: delattr(model, "2"),
    ],
)
def test_changes_take_effect(model, x, change):
    outer = nn.Sequential(model)
    before, _ = outer(x), model(x)
    change(model)
    assert_close([outer(x), model(x)], [copy.deepcopy(model)(x)] * 2)
    assert not np.allclose(outer(x), before)


def test_nothing_outside_can_change_weights_unnoticed(rng):
    layer, weight = nn.Linear(2, 2, bias=False), normal(rng, 2, 2)
    layer.load_state_dict({"weight": weight})
    layer.table, kept, expected = weight, layer.state_dict()["weight"], weight.copy()
    weight[:] = 0
    for array in (kept, layer.table, np.asarray(layer.weight)):
        np.testing.assert_array_equal(array, expected)
        assert not array.flags.writeable
    for write in (
        lambda p: operator.iadd(p, 1),
        lambda p: operator.setitem(p, 0, 1),
        lambda p: setattr(p, "data", weight),
        lambda p: np.add.at(p, 0, 1),
    ):
        with pytest.raises(pdlib.ArgumentError, match="cannot be changed in place"):
            write(layer.weight)
    layer.weight = weight
    np.testing.assert_array_equal(kept, expected)


def test_a_bad_state_dict_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.array
    for rest, message in [
        ({}, r"missing \['bias'\]"),
        ({"bias": [1], "b": 1}, r"unexpected \['b'\]"),
        ({"bias": [1]}, r"bias: .*\(3,\), got \(1,\)"),
    ]:
        with pytest.raises(pdlib.Error, match=message):
            layer.load_state_dict({"weight": np.ones((3, 2)), **rest})
    np.testing.assert_array_equal(layer.weight, before)


def test_results_are_never_overwritten(model, x):
    results = [model(x), model.vjp(x)[0]]
    expected = copy.deepcopy(results)
    model(x + 1), model.vjp(x + 1)
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_plain_weights(model, x, clone):
    size, y = len(pickle.dumps(model)), model(x)
    assert len(pickle.dumps(model)) == size
    twin = clone(model)
    np.testing.assert_array_equal(twin(x), y)
    assert repr(twin) == repr(model) and list(twin.state_dict()) == list(model.state_dict())
    twin[5].bias = twin[5].bias + 1
    assert_close([twin(x), model(x)], [y + 1, y])


def test_containers(model):
    assert len(model) == 6 and model[-1] is list(model)[5]
    assert list(model[4:].state_dict()) == ["5.weight", "5.bias"]
    assert [name for name, _ in nn.ModuleList(model)[4:].named_modules()] == ["", "0", "1"]
    shallow = copy.copy(model).append(nn.ReLU())
    assert (len(shallow), len(model)) == (7, 6)


def test_the_cache_drops_what_was_used_longest_ago(empty_cache):
    assert pdlib.plan_cache_info()[:2] == (0, 256)
    pdlib.set_plan_cache_size(3)
    layers, built = [nn.ReLU(), nn.Tanh()], pdlib.plan_cache_info().built
    for size in range(2, 8):
        layers[0]([1]), layers[size % 2](np.ones(size))
    assert pdlib.plan_cache_info() == (3, 3, built + 7)
    pdlib.set_plan_cache_size(0)
    assert layers[0]([-1]) == 0 and pdlib.plan_cache_info().size == 0
    with pytest.raises(pdlib.ArgumentError, match=r"size: .*got -1"):
        pdlib.set_plan_cache_size(-1)


def test_plans_go_with_their_layer_or_when_cleared(empty_cache):
    first, second = nn.ReLU(), nn.ReLU()
    first([1]), second([1])
    del first
    assert pdlib.plan_cache_info().size == 1
    pdlib.clear_caches()
    assert pdlib.plan_cache_info().size == 0 and second([2]) == 2


def test_many_threads(rng, empty_cache):
    pdlib.set_plan_cache_size(4)
    model, inputs = nn.LSTM(3, 5), [normal(rng, 3, 1 + index % 3, 3) for index in range(48)]

    def work(x):
        y, backward = model.vjp(x)
        return np.concatenate([model(x)[0], backward(y)[0]], 2)

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, inputs))
    pdlib.set_plan_cache_size(256)
    for x, result in zip(inputs, results, strict=True):
        assert_close(result, work(x))


def test_weights_replaced_while_other_threads_run():
    layer, x = nn.Linear(64, 64, bias=False), np.ones((2, 64), np.float32)
    layer.weight = np.zeros((64, 64))

    def work(index):
        if index % 4 == 0:
            layer.weight = np.full((64, 64), index)
        return np.ptp(layer(x))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(work, range(200)))
    assert_close(layer(x), x @ layer.weight.T)


def test_forked_workers_and_no_handles_left():
    output = run_python("""
        import gc, multiprocessing
        import numpy as np, pdlib
        from pdlib import nn

        def work(batch):
            y, backward = model.vjp(x[:batch])
            nn.optim.Adam(model, lr=0).step(backward(y)[1])
            return model(x[:batch])

        model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 3))
        x = np.random.default_rng(0).random((4, 8, 16, 16))
        expected = work(4)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(all(np.allclose(y, expected[: len(y)], atol=1e-5) for y in pool.map(work, [4, 2])))
        print(pdlib.live_handles() > 0)
        pdlib.clear_caches()
        gc.collect()
        print(pdlib.live_handles())
    """)
    assert output.split() == ["True", "True", "0"]
