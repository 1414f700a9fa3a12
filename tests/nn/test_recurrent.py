"""RNN, GRU and LSTM against a step-by-step reference."""

import tracemalloc

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.graph.support import assert_gradients, leaves, mapped
from tests.nn import reference
from tests.support import assert_close, normal

CELLS = [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})]
each_cell = pytest.mark.parametrize(("kind", "options"), CELLS, ids=str)


@pytest.fixture(autouse=True)
def _seed():
    nn.manual_seed(0)


def assert_all_close(actual, expected, tolerance=2e-5):
    for one, other in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(one, other, tolerance)


def loaded(layer, *values):
    layer.load_state_dict(
        {name: np.resize(value, at.shape) for (name, at), value in zip(layer.state_dict().items(), values, strict=True)}
    )
    return layer


@each_cell
@pytest.mark.parametrize(
    ("has_states", "lengths"), [(False, None), (True, None), (False, [2, 4, 1]), (True, [3, 1, 2])]
)
def test_values_and_gradients(rng, kind, options, has_states, lengths):
    layer = getattr(nn, kind)(3, 4, num_layers=2, bidirectional=True, **options)
    weights, inputs = layer.state_dict(), {"x": normal(rng, 4, 3, 3)}
    if has_states:
        inputs["h"] = normal(rng, 4, 3, layer.proj_size or 4)
        inputs |= {"c": normal(rng, 4, 3, 4)} if kind == "LSTM" else {}

    def formula(arrays):
        own = {name: arrays[name] for name in weights}
        return reference.recurrent(layer, own, *(arrays[name] for name in inputs), lengths=lengths)

    x, *states = inputs.values()
    arguments = (x, tuple(states)) if len(states) == 2 else (x, *states)
    y, backward = layer.vjp(*arguments, lengths=lengths)
    assert_all_close([y, layer(*arguments, lengths=lengths)], [formula(weights | inputs)] * 2)
    dx, grads = backward(dy := mapped(lambda result: normal(rng, *result.shape), y))
    assert_gradients(rng, formula, weights | inputs, dy, grads | dict(zip(inputs, leaves(dx), strict=True)))
    assert_all_close(list(backward(dy)[1].values()), list(grads.values()), 0)


def test_known_answers():
    one = np.ones((1, 1, 1))
    gru = loaded(nn.GRU(1, 1), [0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.01, 0.02, 0.03], [0.04, 0.05, 0.7])
    assert_close(gru(one, one / 2)[1], 0.583628 * one)
    lstm = loaded(nn.LSTM(1, 1, bias=False), [0.1, 0.2, 0.3, 0.4], 0)
    for states in ((0 * one, one / 2), [0 * one, one / 2]):
        assert_all_close(lstm(one, states)[1], (0.241584 * one, 0.427850 * one))
    stack = loaded(nn.RNN(1, 1, 2, "relu", bias=False, bidirectional=True), *[1] * 8)
    assert_close(stack([[1], [2]])[0], [[4, 9], [9, 5]])
    y, h = loaded(nn.RNN(1, 1, 1, "relu", bidirectional=True), *[1, 1, 1, 0] * 2)([[1], [2], [7]], lengths=[2])
    assert_all_close((y, h), (np.array([[2, 5], [5, 3], [0, 0]]), np.array([[5], [5]])))


def test_batch_first(rng):
    layer, x = nn.GRU(3, 4, batch_first=True), normal(rng, 2, 5, 3)
    y, h = reference.recurrent(layer, layer.state_dict(), x.swapaxes(0, 1), lengths=[5, 2])
    assert_all_close(layer(x, lengths=[5, 2]), (y.swapaxes(0, 1), h))


@each_cell
@pytest.mark.parametrize("scaled", ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0"])
def test_padding_is_ignored_however_large_the_weights(rng, kind, options, scaled):
    layer, x, lengths = getattr(nn, kind)(3, 8, **options), normal(rng, 12, 3, 3), [2, 1, 2]
    setattr(layer, scaled, 1e7 * getattr(layer, scaled))
    x[2:], x[1, 1] = np.nan, np.inf
    y, backward = layer.vjp(x, lengths=lengths)
    expected = reference.recurrent(layer, layer.state_dict(), x, lengths=lengths)
    assert_all_close([y, layer(x, lengths=lengths)], [expected] * 2, 1e-4)
    dx, grads = backward(mapped(np.ones_like, y))
    assert all(np.isfinite(gradient).all() for gradient in (dx, *grads.values())) and not dx[2:].any()


@each_cell
def test_nan_stays_in_its_sequence(rng, kind, options):
    layer, x = getattr(nn, kind)(3, 4, bidirectional=True, **options), normal(rng, 4, 2, 3)
    x[1, 0, 2] = np.nan
    for lengths in (None, [3, 2]):
        assert_all_close(layer(x, lengths=lengths), reference.recurrent(layer, layer.state_dict(), x, lengths=lengths))


@each_cell
@pytest.mark.parametrize(("shape", "lengths"), [((0, 2, 3), None), ((4, 0, 3), None), ((4, 0, 3), [])])
def test_nothing_to_do(kind, options, shape, lengths):
    layer, x = getattr(nn, kind)(3, 4, **options), np.ones(shape)
    y, backward = layer.vjp(x, lengths=lengths)
    assert_all_close([y, layer(x, lengths=lengths)], [reference.recurrent(layer, {}, x)] * 2)
    assert not any(gradient.any() for gradient in backward(mapped(np.ones_like, y))[1].values())


def test_new_lengths_need_no_new_plan(rng):
    layer, x = nn.LSTM(3, 4), normal(rng, 5, 2, 3)
    layer(x, lengths=[5, 1])
    built = pdlib.plan_cache_info().built
    assert_all_close(
        layer(x, lengths=np.array([2, 3])), reference.recurrent(layer, layer.state_dict(), x, lengths=[2, 3])
    )
    assert pdlib.plan_cache_info().built == built


def test_memory_is_proportional_to_the_output():
    plan = pdlib.compile(nn.LSTM(4, 64, bidirectional=True), x := np.zeros((8192, 32, 4), np.float32))
    pdlib.clear_caches()  # so that the call allocates all its scratch
    tracemalloc.start()
    try:
        y, peak = plan(x)[0], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 3 * y.nbytes  # one direction's gates alone would be twice the output


def test_dropout_acts_between_layers_under_vjp(rng):
    x, single, stacked = normal(rng, 4, 3, 3), nn.GRU(3, 8, dropout=0.5), nn.GRU(3, 8, 2, dropout=0.5)
    assert_all_close(single.vjp(x)[0], single(x))
    (y, h), (expected_y, expected_h) = stacked.vjp(x)[0], stacked(x)
    assert_close(h[0], expected_h[0])
    assert y.all() and not np.allclose(y, expected_y)


@pytest.mark.parametrize("options", [{}, {"proj_size": 3}])
def test_leaving_out_the_gradient_of_the_input_changes_no_other(rng, options):
    y, backward = nn.LSTM(5, 7, num_layers=2, **options).vjp(normal(rng, 4, 3, 5))
    dy = normal(rng, *y[0].shape), None
    (nothing, grads), (_, expected) = backward(dy, input_gradients=False), backward(dy)
    assert nothing is None
    for name, gradient in expected.items():
        np.testing.assert_array_equal(grads[name], gradient, name)
