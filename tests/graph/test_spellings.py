"""Spelled-out activations, rotary embeddings and attention become their ops, and give what NumPy gives."""

import math

import numpy as np
import pytest

import pdlib
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients, kinds

LOWEST = float(np.finfo(np.float32).min)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def checked(function, *arrays):
    """The plan of `function`, once it has given NumPy's results."""
    plan = pdlib.compile(function, *arrays)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(plan(*arrays), function(*arrays), rtol=1e-4, atol=1e-5)
    return plan


ROOT = math.sqrt(2 / math.pi)
ACTIVATIONS = [
    ("gelu_tanh", lambda x: 0.5 * x * (1 + np.tanh(ROOT * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda x: x * (1 + np.tanh((x + x * x * x * 0.044715) * ROOT)) * np.full(1, 0.5, np.float32)),
    ("silu", lambda x: x / (1 + np.exp(-x))),
    ("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ("hardswish", lambda x: np.clip(x * (1 / 6) + 0.5, 0, 1) * x),
]


@pytest.mark.parametrize(("name", "function"), ACTIVATIONS)
def test_an_activation_gets_its_name(name, function):
    x = np.array([*np.linspace(-9, 9, 50), np.nan, np.inf, -np.inf], np.float32)
    assert f"= {name}(x0)" in checked(function, x).graph


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x / (1 + np.exp(-y)),
        lambda x, y: 0.5 * x * (1 + np.tanh(0.8 * (x + 0.044715 * x**3))),
        lambda x, y: x * np.clip(x + 3, 0, 5) / 6,
    ],
)
def test_a_near_miss_keeps_its_formula(rng, function):
    graph = checked(function, normal(rng, 40) * 3, normal(rng, 40)).graph
    assert not any(name in graph for name in ("gelu", "silu", "hardswish"))


def test_an_array_of_one_element_becomes_a_number(rng):
    plan = checked(lambda x: x * np.sqrt(np.full((1, 1), 6.25, np.float32)), normal(rng, 5))
    assert "2.5" in plan.graph
    assert "constant" not in plan.graph


def test_a_parameter_of_one_element_is_still_followed(rng):
    model, x = Function(lambda x, gain: x * gain, gain=np.full(1, 2, np.float32)), normal(rng, 5)
    np.testing.assert_array_equal(model(x), 2 * x)
    model.load_state_dict({"gain": np.full(1, 4, np.float32)})
    np.testing.assert_array_equal(model(x), 4 * x)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * np.arange(24, dtype=np.float32) + 1


@pytest.mark.parametrize(
    "function", [softmax, layer_norm, lambda x: x * (1 / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6))]
)
def test_a_spelled_norm_is_one_step(rng, function):
    assert len(checked(function, normal(rng, 2, 5, 24)).steps) == 1


def rotate_rows(x, cos, sin):
    return x * cos + np.concatenate([-x[..., 8:], x[..., :8]], -1) * sin


def rotate_halves(x, cos, sin):
    first, second, cos, sin = x[..., :8], x[..., 8:], cos[:, :8], sin[:, :8]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


@pytest.mark.parametrize("rotate", [rotate_rows, rotate_halves])
def test_a_rotary_embedding_is_one_step(rng, rotate):
    x, cos, sin = normal(rng, 2, 5, 3, 16), normal(rng, 5, 16), normal(rng, 5, 16)
    x[0, 0, 0, 0] = np.nan
    plan = checked(lambda x, cos, sin: rotate(x.transpose(0, 2, 1, 3), cos, sin), x, cos, sin)
    assert [step.kind for step in plan.steps] == ["expression"]


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / 4


def guarded(weights):
    return np.where(np.isnan(weights), 0, weights)


def bias(mask, closed=-np.inf):
    return np.where(mask, np.float32(0), np.float32(closed))


def merged(x):
    return x.reshape(-1, *x.shape[2:])


def with_merged_heads(q, k, v, mask):
    apart = scores(merged(q), merged(k)).reshape(*q.shape[:3], -1) + bias(mask)
    return (softmax(merged(apart)) @ merged(v)).reshape(q.shape)


def with_grouped_heads(q, k, v, mask):
    k, v = (np.repeat(x[:, :2], 2, axis=1) for x in (k, v))
    return guarded(softmax(scores(q, k) + bias(mask))) @ v


ATTENTIONS = {
    "plain": lambda q, k, v, mask: softmax(scores(q, k)) @ v,
    "scaled operands": lambda q, k, v, mask: softmax((q * 0.5) @ (0.5 * k.swapaxes(2, 3))) @ v,
    "added": lambda q, k, v, mask: softmax(bias(mask) + scores(q, k)) @ v,
    "added lowest": lambda q, k, v, mask: softmax(scores(q, k) + bias(mask, LOWEST)) @ v,
    "added twice": lambda q, k, v, mask: softmax(scores(q, k) + bias(mask, LOWEST) + bias(np.tri(6, dtype=bool))) @ v,
    "kept": lambda q, k, v, mask: softmax(np.where(mask, scores(q, k), -np.inf)) @ v,
    "closed": lambda q, k, v, mask: softmax(np.where(~mask, -np.inf, scores(q, k) + v[:, :, :1, :6])) @ v,
    "filled": lambda q, k, v, mask: softmax(np.where(mask, scores(q, k), -1e9)) @ v,
    "guarded": lambda q, k, v, mask: guarded(softmax(scores(q, k) + bias(mask))) @ v,
    "merged heads": with_merged_heads,
    "grouped heads": with_grouped_heads,
}


def operands(rng):
    mask = rng.random((2, 1, 6, 6)) < 0.7
    mask[..., 0] = True
    return [*(normal(rng, 2, 4, 6, 8) for _ in range(3)), mask]


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_found_and_keeps_its_nan_rows(rng, name):
    q, k, v, mask = operands(rng)
    mask[0, 0, 2], mask[1, 0, :3, 5] = False, False
    q[0, 0, 1, 0] = k[1, 1, 5, 0] = v[1, 0, 0, 3] = np.nan
    found = kinds(checked(ATTENTIONS[name], q, k, v, mask))
    assert found.count("attention") == 1
    assert set(found) <= {"attention", "expression"}


@pytest.mark.parametrize("name", ["plain", "added", "kept", "guarded"])
@pytest.mark.parametrize("queries", [1, 6])
def test_a_row_whose_open_scores_are_all_minus_infinity_is_as_in_numpy(rng, name, queries):
    q, k, v, mask = operands(rng)
    mask[0, 0, 0], k[0, :, 3:, 0], k[1, ..., 0] = np.arange(6) >= 3, -np.inf, -np.inf
    assert "attention" in kinds(checked(ATTENTIONS[name], np.abs(q[:, :, :queries]), k, v, mask[:, :, :queries]))


def test_attention_over_no_keys_gives_zeros(rng):
    model = Function(lambda q, k: F.softmax(scores(q, k), -1) @ k)
    np.testing.assert_array_equal(model(normal(rng, 2, 3, 8), normal(rng, 2, 0, 8)), np.zeros((2, 3, 8)))


@pytest.mark.parametrize("shape", [(2, 4, 1, 6), (2, 4, 8, 1)])
def test_a_scaled_key_keeps_its_broadcast(rng, shape):
    q, _, v, _ = operands(rng)

    def attend(q, k, v, scale):
        return softmax(q @ np.broadcast_to(k * scale, (2, 4, 8, 6))) @ v

    checked(attend, q, normal(rng, *shape), v, normal(rng, 1))


@pytest.mark.parametrize(
    "masked", [lambda s, mask, b: np.where(mask, s + b, -np.inf), lambda s, mask, b: np.where(mask, s, -np.inf) + b]
)
def test_a_mask_hides_only_the_biases_before_it(rng, masked):
    q, k, v, mask = operands(rng)
    mask[..., 2, 3], b = False, normal(rng, 6, 6)
    b[2, 3] = np.nan
    plan = checked(lambda q, k, v, mask, b: softmax(masked(scores(q, k), mask, b)) @ v, q, k, v, mask, b)
    assert "attention" in kinds(plan)


def test_grouped_heads_are_not_copied(rng):
    steps = pdlib.compile(with_grouped_heads, *operands(rng)).steps
    assert [step.pd.inputs["key"].shape[1] for step in steps if step.kind == "attention"] == [2]


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_keeps_its_gradients(rng, name):
    *arrays, mask = operands(rng)
    arrays, dy = dict(zip("qkv", arrays, strict=True)), normal(rng, 2, 4, 6, 8)
    _, backward = Function(lambda mask, q, k, v: ATTENTIONS[name](q, k, v, mask), **arrays).vjp(mask)
    gradients = backward(dy)[1]
    assert_gradients(rng, lambda given: ATTENTIONS[name](**given, mask=mask), arrays, dy, gradients)


@pytest.mark.parametrize(
    ("is_causal", "mask_of"),
    [
        (True, lambda n: np.tri(n, dtype=bool)),
        (True, lambda n: np.tril(np.ones((n, n), bool))),
        (True, lambda n: np.arange(n)[:, None] >= np.arange(n)),
        (True, lambda n: ~(np.arange(n) > np.arange(n)[:, None])),
        (False, lambda n: np.arange(n)[:, None] <= np.arange(n)),
        (False, lambda n: np.tri(n, k=1, dtype=bool)),
        (False, lambda n: np.arange(n)[:, None] > np.arange(n)),
    ],
)
def test_a_causal_mask_needs_no_tensor(rng, is_causal, mask_of):
    def attend(x):
        return softmax(np.where(mask_of(x.shape[1]), scores(x, x), -np.inf)) @ x

    model = Function(attend)
    for length in (5, 9):
        x = normal(rng, 2, length, 8)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(model(x), attend(x), rtol=1e-4, atol=1e-5)
    assert ("is_causal=True" in checked(attend, x).graph) == is_causal


def test_weights_that_are_returned_stay(rng):
    def attend(x):
        weights = F.softmax(scores(x, x), -1)
        return weights @ x, weights

    assert "attention" not in kinds(pdlib.compile(attend, normal(rng, 2, 5, 8)))


def test_integers_are_not_stored_for_a_reshape(rng):
    x, offsets = rng.integers(-9, 9, (2, 3, 4)), rng.integers(-9, 9, 4)
    assert len(checked(lambda x, offsets: (x * 3 + offsets).reshape(6, 4) / 2, x, offsets).steps) == 1
    checked(lambda x, offsets: (x * 3 + offsets).reshape(4, 6) / 2, x, offsets)
