"""Functions against float64 formulas, with their gradients, at several sizes from one trace."""

import tracemalloc

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.cpu.runtime.program import release_scratch
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients, calls_in
from tests.nn import reference
from tests.support import assert_close, normal


def traces_in(action):
    return calls_in(action)["record"]


def resized(x, counts, kernel, step=None):
    """The last two axes, each through a matrix made from `kernel` of the distance. Edges repeat."""
    for count in counts:
        size, taps = x.shape[2], np.arange(-3, x.shape[2] + 3)
        centres = (np.arange(count) + 0.5) * (step or size / count) - 0.5
        matrix = kernel(abs(centres[:, None] - taps)) @ np.eye(size)[taps.clip(0, size - 1)]
        x = np.einsum("ncij,oi->ncjo", x, matrix)
    return x


def tent(distance):
    return np.maximum(1 - distance, 0)


def cubic(d):
    return np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2))


def labels_of(x):
    return np.argmax(x[:, ::-1], 1)


def surprise(x):
    return -np.take_along_axis(np.log(reference.softmax(x, 1)), labels_of(x)[:, None], 1).mean()


CASES = {
    "nearest": (lambda x: F.interpolate(x, scale_factor=2), lambda x: x.repeat(2, 2).repeat(2, 3)),
    "nearest to a size": (
        lambda x: F.interpolate(x, (x.shape[3], 3)),
        lambda x: x[:, :, np.arange(x.shape[3]) * x.shape[2] // x.shape[3]][..., np.arange(3) * x.shape[3] // 3],
    ),
    "bilinear": (
        lambda x: F.interpolate(x, (2 * x.shape[2], 3 * x.shape[3]), mode="bilinear"),
        lambda x: resized(x, np.multiply(x.shape[2:], (2, 3)), tent),
    ),
    "bilinear by 1.5": (
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: resized(x, [size * 3 // 2 for size in x.shape[2:]], tent, 2 / 3),
    ),
    "bicubic": (lambda x: F.interpolate(x, 8, mode="bicubic"), lambda x: resized(x, (8, 8), cubic)),
    "pad to a multiple": (
        lambda x: F.pad(x, (-1, -x.shape[3] % 4), value=2),
        lambda x: np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, -x.shape[3] % 4)], constant_values=2),
    ),
    "reflect": (lambda x: F.pad(x, (1, 2), "reflect"), lambda x: np.pad(x, [(0, 0)] * 3 + [(1, 2)], "reflect")),
    "normalize": (F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
    "rms_norm": (lambda x: F.rms_norm(x, x.shape[-1:]), lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True))),
    "instance_norm": (F.instance_norm, lambda x: reference.standardized(x, (2, 3))),
    "cross_entropy": (lambda x: F.cross_entropy(x, labels_of(x)), surprise),
    "l1_loss": (lambda x: F.l1_loss(x, x * x), lambda x: abs(x - x * x).mean()),
    "binary_cross_entropy": (
        lambda x: F.binary_cross_entropy(F.sigmoid(x), x > 1) + F.binary_cross_entropy_with_logits(x, x > 1),
        lambda x: 2 * (np.logaddexp(0, x) - x * (x > 1)).mean(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_function(rng, name):
    model, formula = Function(CASES[name][0]), CASES[name][1]

    def check(*shape):
        y, backward = model.vjp(x := normal(rng, *shape))
        assert_close([y, model(x)], [formula(x.astype(float))] * 2)
        dy = normal(rng, *y.shape)
        assert_gradients(rng, lambda arrays: formula(arrays["x"]), {"x": x}, dy, {"x": backward(dy)[0]})

    check(2, 3, 5, 7)
    assert traces_in(lambda: check(4, 3, 9, 6)) == 0


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(rng, need_weights):
    layer = nn.MultiheadAttention(8, 2, batch_first=True)
    nn.init.normal_(layer.in_proj_bias)
    model, w = Function(lambda x, padding: layer(x, x, x, padding, need_weights, is_causal=True)[0]), layer.state_dict()

    def check(batch, length):
        x, padding = normal(rng, batch, length, 8), np.arange(length) >= rng.integers(1, length, (batch, 1))
        heads = (x.astype(float) @ w["in_proj_weight"].T + w["in_proj_bias"]).reshape(batch, length, 3, 2, 4)
        offsets = np.where(np.tri(length, dtype=bool) & ~padding[:, None, None], 0, -np.inf)
        mixed = reference.attention(*heads.transpose(2, 0, 3, 1, 4), offsets)
        assert_close(model(x, padding), mixed.swapaxes(1, 2).reshape(x.shape) @ w["out_proj.weight"].T)
        return x, padding

    assert need_weights or "attention" in [step.kind for step in pdlib.compile(model, *check(2, 5)).steps]
    check(2, 5)
    assert traces_in(lambda: check(3, 7)) == 0


@pytest.mark.parametrize("options", [{"scale_factor": 2}, {"size": 23}])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_a_nan_stays_local_in_resizing(mode, options):
    x = np.ones((1, 1, 12, 12))
    x[0, 0, 1, 1] = np.nan
    is_nan = np.isnan(F.interpolate(x, mode=mode, **options)[0, 0])
    assert is_nan[2, 2] and not is_nan[8:].any() and not is_nan[:, 8:].any()


def test_nearest_positions_are_exact():
    size, count = 40_001, 30_011
    assert (F.interpolate(np.arange(size)[None, None], count)[0, 0] == np.arange(count) * size // count).all()


def test_cross_entropy_over_many_classes_builds_no_one_hot_array(rng):
    logits, labels = normal(rng, 16, 50_000), rng.integers(0, 50_000, 16)
    expected = -np.log(reference.softmax(logits.astype(float))[range(16), labels]).mean()
    F.cross_entropy(logits, labels)
    release_scratch()  # so that it is made again, at the size that this call needs
    tracemalloc.start()
    try:
        (loss, gradient), peak = F.cross_entropy(logits, labels), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loss == pytest.approx(expected, 1e-6) and (gradient.argmin(1) == labels).all()
    assert peak < 2.2 * logits.nbytes  # the gradient and the exponentials


def test_cross_entropy_of_nothing_is_nan_with_no_gradient():
    for logits, labels in [(np.ones((2, 3)), [-100, -100]), (np.ones((0, 3)), [])]:
        loss, gradient = F.cross_entropy(logits, labels)
        assert np.isnan(loss) and gradient.shape == logits.shape and not gradient.any()


def test_random_values_are_fresh_and_detach_stops_gradients():
    model, x = Function(lambda x: (x * F.detach(x) + F.randn_like(x), F.rand_like(x))), np.full(20_000, 2.0)
    nn.manual_seed(0)
    (noisy, uniform), backward = model.vjp(x)
    assert [noisy.mean(), noisy.std(), uniform.mean(), uniform.var()] == pytest.approx([4, 1, 0.5, 1 / 12], 0.03)
    assert (backward((x, x))[0] == 4).all() and (model(x)[0] != model(x)[0]).mean() > 0.99


def test_masks_of_attention(rng):
    q, mask = normal(rng, 4, 3), np.tri(4, dtype=bool)
    expected, held = reference.attention(q, q, q, np.where(mask, 0, -np.inf)), nn.Parameter(mask)
    assert_close(Function(lambda x: F.scaled_dot_product_attention(x, x, x, held))(q), expected)
    with pytest.raises(pdlib.DTypeError, match="attn_mask"):
        F.scaled_dot_product_attention(q, q, q, mask.astype(int))
    key = q.copy()
    key[-1, 0] = expected[-1] = np.nan
    assert_close(F.scaled_dot_product_attention(q, key, q, is_causal=True), expected)


def test_grouped_query_attention(rng):
    q, k, v = (normal(rng, 2, heads, 5, 4) for heads in (6, 2, 2))
    expected = reference.attention(q, k.repeat(3, 1), v.repeat(3, 1))
    assert_close(F.scaled_dot_product_attention(q, k, v, enable_gqa=True), expected)


def test_adaptive_pooling_to_a_huge_size():
    x = np.arange(16.0).reshape(1, 1, 4, 4)
    assert_close(F.adaptive_avg_pool2d(x, (100_000, 4)), x.repeat(25_000, 2))
    with pytest.raises(pdlib.ShapeError):
        F.adaptive_avg_pool2d(x, 10**6)


def test_integer_arithmetic_on_sizes_is_traced_once():
    def numbers(n):
        return [n**0, n**2, +n, abs(2 - n), *divmod(n, 3), *divmod(20, n)]

    model = Function(lambda x: [x.sum() + number for number in numbers(x.shape[0])])
    model(np.zeros(5))
    assert traces_in(lambda: model(np.zeros(7))) == 0
    assert model(np.zeros(7)) == numbers(7)
