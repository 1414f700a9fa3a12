"""How weights are held: deferred, in huge pages, and in bf16 where that loses nothing."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.cpu.runtime.pages import pieces
from pdlib.graph.passes import lossless
from pdlib.nn import functional as F


class Tied(nn.Module):
    def __init__(self):
        self.table, self.hidden = nn.Embedding(500, 136), nn.Linear(136, 600)
        self.back = nn.Linear(600, 136, bias=False)

    def forward(self, ids):
        x = self.table(ids)
        return F.linear(x + self.back(F.relu(self.hidden(x))), self.table.weight)


def expected(weights, ids):
    table, hidden, bias, back = (
        weights[name].astype(np.float64) for name in ("table.weight", "hidden.weight", "hidden.bias", "back.weight")
    )
    return (table[ids] + np.maximum(table[ids] @ hidden.T + bias, 0) @ back.T) @ table.T


@pytest.fixture
def halved(monkeypatch, rng):
    """A model with weights from a bf16 checkpoint, and those weights."""
    monkeypatch.setattr(lossless, "FEWEST_WEIGHTS", 1)
    model = Tied()
    weights = {
        name: (rng.standard_normal(parameter.shape) / 8).astype(ml_dtypes.bfloat16).astype(np.float32)
        for name, parameter in model.named_parameters()
    }
    model.load_state_dict(weights)
    return model, weights


def narrow_steps(plan):
    return sum(step.kind == "narrow_product" for step in plan.steps)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (3, 70)])
def test_weights_that_fit_bf16_give_f32_results(halved, rng, shape):
    (model, weights), ids = halved, rng.integers(0, 500, shape)
    assert narrow_steps(pdlib.compile(model, ids)) == 3
    np.testing.assert_allclose(model(ids), expected(weights, ids), atol=1e-5)


def test_halved_weights_are_held_once_and_read_back_exactly(halved):
    model, weights = halved
    model(np.array([[1]]))
    assert all(layer.weight.state._array is None for layer in model.children())
    for held in (model, pickle.loads(pickle.dumps(model))):
        for name, values in held.state_dict().items():
            np.testing.assert_array_equal(values, weights[name], strict=True)


@pytest.mark.parametrize("name", ["table.weight", "back.weight"])
def test_plans_follow_weights_that_no_longer_fit_bf16(halved, rng, name):
    (model, weights), ids = halved, rng.integers(0, 500, (2, 5))
    plain, with_out = pdlib.compile(model, ids), pdlib.compile(model, ids)
    model(ids)
    weights[name] = weights[name].copy()
    weights[name][8:] *= 1.003  # beyond the first few, which are tested apart
    model.load_state_dict(weights)
    wanted = expected(weights, ids)
    np.testing.assert_allclose(model(ids[:1]), wanted[:1], atol=1e-5)
    for result in (model(ids), plain(ids), with_out(ids, out=np.empty((2, 5, 500), np.float32))):
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    assert narrow_steps(plain) == 2


def test_a_model_with_halved_weights_trains(halved):
    (model, weights), ids = halved, np.array([[3, 4]])
    before, (y, backward) = model(ids), model.vjp(ids)
    np.testing.assert_allclose(y, before, atol=1e-5)
    nn.optim.SGD(model, lr=1e-4).step(backward(np.ones_like(y))[1])
    assert not np.array_equal(model.state_dict()["back.weight"], weights["back.weight"])
    np.testing.assert_allclose(model(ids), expected(model.state_dict(), ids), atol=1e-5)


def test_large_initial_weights_do_not_depend_on_when_they_are_read():
    def layers():
        nn.manual_seed(3)
        return [nn.Linear(300, 300) for _ in range(2)]

    early, late = [np.array(layer.weight) for layer in layers()], layers()
    nn.manual_seed(4)
    for layer, values in reversed(list(zip(late, early, strict=True))):
        np.testing.assert_array_equal(layer.weight, values)
    assert not np.array_equal(*early)
    assert early[0].std() == pytest.approx(1 / np.sqrt(3 * 300), rel=0.02)


def test_a_piece_of_huge_pages_outlives_its_neighbours():
    found = pieces([10, 2**20 + 1, 2**21 + 3, 2**16])
    for number, piece in enumerate(found):
        piece[:] = number + 1
    view = found[2][1:]
    del found, piece
    gc.collect()
    assert view.size == 2**21 + 2
    assert (view == 3).all()
