"""`vjp`, its callback, the optimisers and the losses."""

import copy
import pickle

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients, calls_in
from tests.nn import reference
from tests.support import assert_close, normal


@pytest.fixture
def model():
    nn.manual_seed(0)
    return nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(9, 6), nn.GELU(), nn.Linear(6, 2))


@pytest.fixture
def x(rng):
    return normal(rng, 5, 2, 4)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], name)


def test_backward_owns_what_it_needs(model, x):
    y, backward = model.vjp(x)
    dx, grads = copy.deepcopy(first := backward(dy := y.copy()))
    for array in (x, y, first[0], *first[1].values()):
        array[...] = 7
    nn.optim.SGD(model, lr=1).step(grads)
    for _ in range(2):
        model.vjp(x)[1](dy)
    again = backward(dy)
    assert_same({"x": again[0], **again[1]}, {"x": dx, **grads})


def test_a_result_that_backward_reads_may_be_changed(rng):
    y, backward = nn.Tanh().vjp(x := normal(rng, 8))
    y[:] = 0
    assert_close(backward(np.ones(8))[0], 1 - np.tanh(x) ** 2)


def test_the_backward_pass_is_built_when_first_called(model, x):
    passes = []
    assert calls_in(lambda: passes.append(model.vjp(x)))["TrainingTemplate._lower_backward"] == 0
    y, backward = passes[0]
    assert calls_in(lambda: backward(y))["TrainingTemplate._lower_backward"] > 0


def test_the_structure_of_gradients(rng):
    a, b = normal(rng, 3), normal(rng, 3)
    _, backward = Function(lambda a, pair, n: (a * n, (pair[0] * a, a))).vjp(a, (b, b), 2)
    (da, (db, unused), setting), grads = backward((np.ones(3), ([1, 1, 1], None)))
    assert_close([da, db, unused], [2 + b, a, np.zeros(3)])
    assert setting is None and grads == {}
    assert_close(backward((b, None))[0][0], 2 * b)
    assert not backward(None)[0][0].any()


def test_without_input_gradients(model, x):
    y, backward = model.vjp(x)
    dx, grads = backward(y, input_gradients=False)
    assert dx is None
    assert_same(grads, backward(y)[1])


def test_on_grad_comes_last_layer_first_with_finished_gradients(model, x):
    (y, backward), seen = model.vjp(x), {}

    def on_grad(name, gradient):
        seen[name] = gradient.copy()
        gradient[...] = np.nan

    dx, _ = backward(y, on_grad=on_grad)
    expected_dx, expected = backward(y)
    assert_same(seen, dict(reversed(expected.items())))
    np.testing.assert_array_equal(dx, expected_dx)


def test_on_grad_comes_before_earlier_layers_are_computed():
    plan = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).vjp([1, 2])[1].plan
    steps = [call.label for call in plan.backward((True, True, False)).calls]
    assert steps.index("1.weight") < steps.index("0")


def test_an_optimiser_step_inside_the_callback(model, x):
    twin = copy.deepcopy(model)
    inside, after = nn.optim.Adam(model, 0.1), nn.optim.Adam(twin, 0.1)
    for _ in range(3):
        y, backward = model.vjp(x)
        backward(y, on_grad=lambda name, gradient: (inside.step({name: gradient}), model(x)))
        y, backward = twin.vjp(x)
        after.step(backward(y)[1])
    assert_same(model.state_dict(), twin.state_dict())


def test_a_failing_callback_spoils_nothing(model, x):
    y, backward = model.vjp(x)
    expected = backward(y)[1]
    with pytest.raises(ZeroDivisionError):
        backward(y, on_grad=lambda name, gradient: 1 / 0)
    assert_same(backward(y)[1], expected)


def test_bad_backward_calls(model, x):
    y, backward = model.vjp(x)
    with pytest.raises(pdlib.ShapeError, match=r"dy: expected shape \(5, 2\), got \(2, 5\)"):
        backward(y.T)
    with pytest.raises(pdlib.ArgumentError, match=r"on_grad: expected a function .* got 3"):
        backward(y, on_grad=3)
    with pytest.raises(pdlib.ArgumentError, match="cannot be copied"):
        copy.copy(backward)


def test_tied_weights_and_a_module_used_twice(rng):
    first, tied = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
    tied.weight = first.weight
    model, x = copy.deepcopy(nn.Sequential(first, nn.Tanh(), first, tied)), normal(rng, 4, 3)

    def formula(arrays):
        w, b = arrays["0.weight"], arrays["0.bias"]
        return (np.tanh(x @ w.T + b) @ w.T + b) @ w.T

    _, grads = model.vjp(x)[1](dy := normal(rng, 4, 3))
    assert list(grads) == ["0.weight", "0.bias"] and len(model.state_dict()) == 5
    assert_gradients(rng, formula, model.state_dict(), dy, grads)
    nn.optim.SGD(model, 0.1).step(grads)
    assert_close(model(x), formula(model.state_dict()))


def test_freezing_takes_effect(model, x):
    for wanted in (True, False, True):
        model[0].weight.requires_grad = wanted
        y, backward = model.vjp(x)
        assert ("0.weight" in backward(y)[1]) == wanted


def test_dropout():
    layer, x = nn.Dropout(0.25), np.ones((200, 200), np.float32)
    nn.manual_seed(3)
    (y, backward), (other, _) = layer.vjp(x), layer.vjp(x)
    assert_close(np.unique(y), [0, 4 / 3])
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert ((y == 0) & (other == 0)).mean() == pytest.approx(0.25**2, abs=0.01)
    nn.manual_seed(3)
    assert_close([backward(x)[0], layer.vjp(x)[0], layer(x), nn.Dropout(1).vjp(x)[0]], [y, y, x, 0 * x])


def sgd(w, g, state, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * w
    state["v"] = momentum * state["v"] + (1 - dampening) * g if state else g
    return w - 0.1 * (g + momentum * state["v"] if nesterov else state["v"])


def adam(w, g, state, weight_decay=0, decoupled_weight_decay=False):
    w, g = (w * (1 - 0.1 * weight_decay), g) if decoupled_weight_decay else (w, g + weight_decay * w)
    t, m, v = state.get("all", (0, 0, 0))
    t, m, v = state["all"] = t + 1, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


@pytest.mark.parametrize(
    ("kind", "rule", "options"),
    [
        (nn.optim.SGD, sgd, {}),
        (nn.optim.SGD, sgd, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (nn.optim.SGD, sgd, {"momentum": 0.9, "nesterov": True}),
        (nn.optim.Adam, adam, {"weight_decay": 0.1}),
        (nn.optim.Adam, adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
)
@pytest.mark.parametrize("shape", [(3, 7), (), (0,)])
def test_optimisers_follow_their_rule_across_pickling(rng, kind, rule, options, shape):
    expected, state, gradient = normal(rng, *shape).astype(float), {}, np.empty(shape, np.float32)
    optimiser = kind(Function(None, w=expected), lr=0.1, **options)
    for step in range(4):
        gradient[...] = normal(rng, *shape)
        optimiser.step({"w": gradient})
        optimiser = pickle.loads(pickle.dumps(optimiser)) if step == 1 else optimiser
        expected = rule(expected, gradient.astype(float), state, **options)
    assert_close(optimiser.model.w, expected)


def test_a_bad_step_changes_nothing(model):
    before = model.state_dict()
    for bad, message in [({"5.bias": np.ones(3)}, r"5.bias: expected shape \(2,\), got \(3,\)"), ({"no": 1}, "'no'")]:
        with pytest.raises(pdlib.Error, match=message):
            nn.optim.SGD(model).step({"0.bias": np.ones(3), **bad})
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropy(rng, smoothing):
    logits, labels = 3 * normal(rng, 4, 3), np.array([2, -100, 0, 1])
    weights = (np.eye(3)[labels % 3] * (1 - smoothing) + smoothing / 3) * (labels >= 0)[:, None]

    def formula(arrays):
        return -(weights * np.log(reference.softmax(arrays["x"]))).sum() / 3

    loss, gradient = F.cross_entropy(logits, labels, label_smoothing=smoothing)
    assert loss == pytest.approx(formula({"x": logits}), 1e-5)
    assert F.cross_entropy(logits, weights, reduction="sum")[0] == pytest.approx(3 * loss, 1e-5)
    assert_gradients(rng, formula, {"x": logits}, 1, {"x": gradient})
    assert F.cross_entropy([[1e4, -np.inf, 0]], [2])[0] == 1e4


def test_mse_loss():
    loss, gradient = F.mse_loss([1, 2], [0, 5])
    assert (loss, gradient.tolist()) == (5, [1, -3])


def test_a_model_learns(model, x):
    optimiser, labels = nn.optim.Adam(model, 0.03), [0, 1, 1, 0, 1]
    for _ in range(60):
        y, backward = model.vjp(x)
        optimiser.step(backward(F.cross_entropy(y, labels)[1])[1])
    assert F.cross_entropy(model(x), labels)[0] < 0.01


@pytest.mark.parametrize("make", [lambda model: nn.optim.SGD(model, momentum=0.9), nn.optim.Adam])
def test_optimiser_state_does_not_stretch_to_a_new_shape(make):
    optimiser = make(model := nn.Linear(1, 1, bias=False))
    optimiser.step({"weight": [[1]]})
    model.weight = nn.Parameter(np.ones((3, 3)))
    with pytest.raises(pdlib.ShapeError, match=r"\(1, 1\).*got \(3, 3\)"):
        optimiser.step({"weight": np.ones((3, 3))})
    assert (model.state_dict()["weight"] == 1).all()


def test_adam_without_averages_steps_by_the_sign():
    model = nn.Linear(1, 1, bias=False)
    model.weight, optimiser = [[0]], nn.optim.Adam(model, lr=1, betas=(0, 0))
    for gradient in (1000, 0.01):
        optimiser.step({"weight": [[gradient]]})
    assert model.state_dict()["weight"].item() == pytest.approx(-2, abs=1e-4)


def test_two_names_of_a_shared_parameter_are_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(pdlib.ArgumentError, match="one name for each shared parameter"):
        nn.optim.SGD(nn.Sequential(layer, layer)).step({"0.bias": np.ones(2), "1.bias": np.ones(2)})
