"""One trace serves every size, and what plans hold stays bounded."""

import functools
import gc
import math
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from pdlib.plan import cache
from tests.graph.support import Function, calls_in
from tests.support import assert_close, normal

TRACE, PACK, COMPILE = "record_for_every_size", "Packed._pack", "module_text"


class Encoder(nn.Module):
    def __init__(self):
        self.words, self.mix, self.norm = nn.Embedding(50, 32), nn.Linear(32, 96), nn.LayerNorm(32)
        self.positions = np.sin(np.arange(64 * 32)).reshape(64, 32)

    def forward(self, ids, mask):
        batch, length = ids.shape
        x = self.words(ids) + self.positions[:length] + np.arange(length)[:, None] / length
        query, key, value = self.mix(x).reshape(batch, length, 3, 4, -1).transpose(2, 0, 3, 1, 4)
        is_open = mask[:, None, None, :] & np.tri(length, dtype=bool)
        attended = F.scaled_dot_product_attention(query, key, value, is_open)
        return self.norm(x + attended.swapaxes(1, 2).reshape(x.shape)).sum(1) / mask.shape[1]


def sentences(rng, *shape):
    return rng.integers(0, 50, shape), rng.random(shape) < 0.8


def cnn():
    stem = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(
        *stem, nn.Conv2d(8, 8, 3, padding="same"), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    )


MODELS = {
    "encoder": (Encoder, sentences, [(2, 9), (1, 1), (5, 30), (3, 64)]),
    "cnn": (cnn, lambda rng, *shape: (normal(rng, *shape),), [(2, 3, 9, 12), (1, 3, 30, 7), (5, 3, 4, 4)]),
    "lstm": (
        lambda: nn.LSTM(4, 8, 2, bidirectional=True),
        lambda rng, *shape: (normal(rng, *shape),),
        [(5, 2, 4), (1, 1, 4), (9, 7, 4)],
    ),
}


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", MODELS)
def test_a_module_is_traced_once(rng, name):
    make, draw, shapes = MODELS[name]
    model, inputs, results = make(), [draw(rng, *shape) for shape in shapes], []
    assert calls_in(lambda: results.extend(model(*given) for given in inputs))[TRACE] == 1
    for given, result in zip(inputs, results, strict=True):
        assert_close(first(result), first(pdlib.compile(model, *given, fuse=False)(*given)), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_training_is_traced_once(rng, name):
    def gradients(model, given):
        y, backward = model.vjp(*given)
        return backward((y[0], None) if isinstance(y, tuple) else np.sin(y))[1]

    make, draw, shapes = MODELS[name]
    model, inputs, results = make(), [draw(rng, *shape) for shape in shapes], []
    assert calls_in(lambda: results.extend(gradients(model, given) for given in inputs))[TRACE] == 1
    pdlib.clear_caches()
    for key, expected in gradients(model, inputs[-1]).items():
        np.testing.assert_allclose(results[-1][key], expected, atol=1e-4)


def test_a_new_size_packs_and_compiles_nothing(rng):
    model = Encoder()
    for shape in [(2, 9), (1, 20), (5, 30)]:
        model(*sentences(rng, *shape))
    counts = calls_in(lambda: model(*sentences(rng, 4, 25)))
    assert counts["Template.instance"] == 1 and counts[PACK] == counts[COMPILE] == counts["Handle.create"] == 0


@functools.cache
def cached_mask(length):
    return np.tri(length)


def written_by_rows(x):
    table = np.zeros((x.shape[0], 2))
    table[::2] = 1
    return x * table


ON_SIZES = [
    lambda x: x * 2 if x.shape[0] > 3 else -x,
    lambda x: x if len(x) % 2 else x[::2],
    lambda x: sum(row * (index + 1) for index, row in enumerate(x)),
    lambda x: x * {2: 5.0, 4: 7.0}.get(x.shape[0], 1.0),
    lambda x: x * (x.shape[0] in (1, 4)),
    lambda x: x / math.sqrt(x.shape[0]) + x.shape[0] ** 2,
    lambda x: x * len(f"{x.shape[0] * 3}"),
    lambda x: x + isinstance(x.shape[0], int),
    lambda x: np.squeeze(x),
    lambda x: x[: min(x.shape[0], 3)] + x[-1:],
    lambda x: x[2:5],
    lambda x: x * np.linspace(0, 1, x.shape[0])[:, None],
    lambda x: cached_mask(x.shape[0]) @ x,
    lambda x: np.eye(x.shape[0], k=1) @ x + np.full((x.shape[0], 1), 3) + np.arange(x.shape[0], 0, -1)[:, None],
    lambda x: np.array([x.shape[0], np.prod(x.shape)]) + x,
    lambda x: x * (x.shape[0] << 1) + divmod(x.shape[0], 3)[1],
    written_by_rows,
]


@pytest.mark.parametrize("function", ON_SIZES)
def test_code_that_depends_on_a_size_stays_right(rng, function):
    model = Function(function)
    for rows in (4, 2, 1, 7, 4, 3):
        assert_close(model(x := normal(rng, rows, 2)), function(x))


def test_a_branch_is_traced_once_for_each_way_it_goes():
    model = Function(lambda x: x * 2 if x.shape[0] > 3 else -x)
    assert calls_in(lambda: [model(np.ones(size)) for size in range(1, 9)])[TRACE] == 2


def test_a_size_that_does_not_fit_is_an_error_at_every_call():
    layer = nn.Linear(3, 2)
    layer(np.ones((2, 3)))
    with pytest.raises(pdlib.ShapeError, match=r"got shape \(2, 4\)"):
        layer(np.ones((2, 4)))
    assert layer(np.ones((0, 3))).shape == (0, 2)


def test_numpy_is_as_it_was_after_a_trace():
    makers = np.arange, np.zeros
    Function(lambda x: x + np.arange(x.shape[0]))(np.ones(3))
    assert (np.arange, np.zeros) == makers


def test_threads_that_meet_one_cold_shape_build_one_plan():
    model, start, built = cnn(), threading.Barrier(6), pdlib.plan_cache_info().built
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: (start.wait(), model(np.ones((2, 3, 8, 8))))[1], range(6)))
    assert pdlib.plan_cache_info().built == built + 1
    assert_close(results, [results[0]] * 6)


def held_after(work):
    """The bytes that NumPy and Python still hold of what `work` allocated, and their peak."""
    pdlib.clear_caches()
    tracemalloc.start()
    try:
        kept = work()
        gc.collect()
        return (*tracemalloc.get_traced_memory(), kept)[:2]
    finally:
        tracemalloc.stop()


def test_inference_holds_weights_once_and_can_read_them_back(rng):
    weight, layers = normal(rng, 1024, 2048), []
    nn.Linear(2048, 1024)(np.ones((1, 2048)))

    def work():
        layers.append(nn.Linear(2048, 1024))
        layers[0].weight = weight
        for rows in (1, 7, 100):
            layers[0](np.ones((rows, 2048)))

    assert held_after(work)[0] < 1.3 * weight.nbytes
    np.testing.assert_array_equal(layers[0].state_dict()["weight"], weight)
    pdlib.clear_caches()
    np.testing.assert_array_equal(layers[0].weight, weight)


def test_training_on_many_lengths_keeps_no_old_weights(rng):
    def train(lengths):
        model = nn.Sequential(nn.Embedding(4000, 256), nn.Linear(256, 4))
        optimiser = nn.optim.SGD(model, 0.1)
        for length in lengths:
            model(ids := rng.integers(0, 4000, (2, length)))
            y, backward = model.vjp(ids)
            optimiser.step(backward(y)[1])
        return model

    train([3])
    assert held_after(lambda: train(range(1, 31)))[0] < 4 * 4000 * 256 * 4  # the weights, and scratch


def test_the_cache_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(cache, "MAX_NBYTES", 2**20)
    model = Function(lambda x: x + np.linspace(0, 1, x.shape[0]))  # a constant, and so a template, for each size
    assert held_after(lambda: [model(np.ones(size))[0] for size in range(50_000, 50_060)])[0] < 30 * 200_000
    assert pdlib.plan_cache_info().size < 20


def test_attention_needs_memory_linear_in_the_length():
    x = np.ones((1, 1, 4096, 16), np.float32)
    assert held_after(lambda: F.scaled_dot_product_attention(x, x, x, is_causal=True))[1] < 4096**2 / 2


def test_a_result_beyond_the_memory_is_refused_at_once():
    with pytest.raises(pdlib.ShapeError, match="expected"):
        F.adaptive_avg_pool2d(np.ones((1, 64, 4, 4)), 100_000)
    with pytest.raises(pdlib.ShapeError, match="fit this machine's"):
        Function(lambda x: x[:, None] + x)(np.ones(500_000))
