"""A module call gives what running `forward` again would give, or an error that quotes the line."""

import copy
import gc
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function, calls_in
from tests.support import assert_close, normal

X = np.ones((2, 3), np.float32)
FACTOR = 2.0
EACH_WAY = pytest.mark.parametrize("call", [nn.Module.__call__, nn.Module.vjp, pdlib.compile])


class Model(nn.Module):
    def __init__(self, function, **attributes):
        for name, value in {"function": function, **attributes}.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


@EACH_WAY
def test_numpys_random_numbers_are_refused(call):
    with pytest.raises(pdlib.TraceError, match=r"(?s)x \+ np.random.randn\(\*x.shape\).*F\.randn_like"):
        call(Function(lambda x: x + np.random.randn(*x.shape)), X)


def test_randn_like_is_fresh_at_every_call_and_follows_the_seed():
    model, zeros = Function(lambda x: (x + F.randn_like(x), F.rand_like(x))), np.zeros((200, 200))
    nn.manual_seed(1)
    (noise, chances), (other, _) = model(zeros), model(zeros)
    nn.manual_seed(1)
    np.testing.assert_array_equal(model(zeros)[0], noise)
    assert_close([noise.mean() + 1, noise.std(), (noise * other).mean() + 1, 2 * chances.mean()], [1] * 4, 0.03)


def count_calls(self, x):
    self.calls += 1
    return x


def keep_state(self, x):
    y, self.h = self.gru(x, self.h)
    return y


def assign_weights(self, x):
    self.gru.bias_hh_l0 = np.zeros(9)
    return x


@EACH_WAY
@pytest.mark.parametrize(
    ("function", "line"),
    [(count_calls, "self.calls += 1"), (keep_state, "y, self.h ="), (assign_weights, "bias_hh_l0 =")],
)
def test_writes_are_refused_and_change_nothing(call, function, line):
    model = Model(function, calls=0, h=None, gru=nn.GRU(3, 3))
    with pytest.raises(pdlib.TraceError) as caught:
        call(model, X)
    assert line in str(caught.value)
    assert model.calls == 0 and model.h is None and model.gru.bias_hh_l0.any()


def test_what_forward_reads_is_followed(monkeypatch):
    table, config = np.ones(3), SimpleNamespace(scale=1.0, offsets=[0.0], step=0)
    model = Model(lambda self, x: x * self.config.scale * FACTOR * table + self.config.offsets[0], config=config)
    snapshot = pdlib.compile(model, X)
    changes = [
        lambda: setattr(config, "scale", 3.0),
        lambda: config.offsets.insert(0, 5.0),
        lambda: monkeypatch.setitem(globals(), "FACTOR", 7.0),
        lambda: table.fill(4),
    ]
    for change in changes:
        model(X), model.vjp(X)
        change()
        assert_close([model(X), model.vjp(X)[0]], [model.forward(X)] * 2)
    config.step += 1
    assert calls_in(lambda: model(X))["record_for_every_size"] == 0
    assert_close(snapshot(X), 2 * X)


def test_a_model_that_reads_only_its_modules_is_checked_at_no_call():
    class Plain(nn.Module):
        def __init__(self):
            self.layers, self.scale, self.table = nn.Sequential(nn.Linear(3, 3), nn.GELU()), 2.0, np.ones(3)

        def forward(self, x):
            return np.tanh(F.relu(self.layers(x))) * self.scale + self.table

    (model := Plain())(X)
    assert [entry.check for entry in model._pdlib_plans.values()] == [None]


def test_a_parameters_array_is_live_inside_forward(rng):
    model = Model(lambda self, x: x @ self.layer.weight.array.T, layer=nn.Linear(3, 2))
    model(X)
    model.layer.weight = weight = normal(rng, 2, 3)
    assert_close(model(X), X @ weight.T)
    assert_close(model.vjp(X)[1](np.ones((2, 2)))[1]["layer.weight"], np.full((2, 3), 2))


@pytest.mark.parametrize(
    "view_of", [lambda w: w.T, lambda w: w.array.T, lambda w: w[:2].T[:], np.transpose, lambda w: np.asarray(w).T]
)
def test_a_view_of_a_parameter_that_was_kept_is_refused(view_of):
    layer = nn.Linear(3, 2)
    model = Model(lambda self, x: x @ self.kept, layer=layer, kept=view_of(layer.weight))
    with pytest.raises(pdlib.TraceError, match=r"(?s)taken from a parameter.*x @ self.kept"):
        model(X)
    for snapshot in (view_of(layer.weight).copy(), view_of(layer.weight) * 1, layer.state_dict()["weight"].T):
        model.kept = snapshot
        assert_close([model(X), copy.deepcopy(model)(X)], [X @ snapshot] * 2)


def test_an_attribute_that_is_set_while_another_thread_plans(monkeypatch):
    model, template = Model(lambda self, x: x * self.scale, scale=2.0), pdlib.plan.template.Template
    is_planning, is_set, instance = threading.Event(), threading.Event(), template.instance
    monkeypatch.setattr(template, "instance", lambda *given: (is_planning.set(), is_set.wait(), instance(*given))[2])
    (planner := threading.Thread(target=model, args=(X,))).start()
    is_planning.wait()
    model.scale = 3.0
    is_set.set()
    planner.join()
    assert_close(model(X), 3 * X)


def test_layers_follow_the_implementation_list():
    def sevens(request):
        return pdlib.numpy_kernel("sevens", request, lambda dst, **inputs: dst.fill(7))

    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
    before = model(X)
    with pdlib.register_implementation("sevens", sevens, kind="inner_product"):
        assert (model(X) == 7).all()
    np.testing.assert_array_equal(model(X), before)


def test_the_collectors_callbacks_and_signal_handlers_are_not_part_of_forward():
    moments = []

    def note(*arguments):
        moments.append(time.perf_counter())

    def handle(*arguments):
        note()

    def interrupted(x):
        gc.collect()
        signal.raise_signal(signal.SIGUSR1)
        return x + 1

    gc.callbacks.append(note)
    previous = signal.signal(signal.SIGUSR1, handle)
    try:
        plan = pdlib.compile(interrupted, np.ones(2))
    finally:
        gc.callbacks.remove(note)
        signal.signal(signal.SIGUSR1, previous)
    assert len(moments) >= 3
    assert plan(np.ones(2)).tolist() == [2, 2]


def test_a_branch_on_requires_grad_follows_it():
    model = Function(lambda x, **weights: x + sum(w for w in weights.values() if w.requires_grad), a=1, b=2)
    assert model(0) == 3
    model.a.requires_grad = False
    assert model(0) == 2


@pytest.mark.parametrize("use", [lambda layer, x: copy.deepcopy(layer)(x), lambda layer, x: x + layer.vjp([1])[0]])
def test_what_would_freeze_the_present_weights_is_refused(use):
    layer = nn.Linear(1, 1)
    with pytest.raises(pdlib.TraceError, match=r"(in|out)side `forward`"):
        Function(lambda x: use(layer, x))([1.0])
