"""Each layer against its formula: values, gradients, strides, empty batches, NaN and known answers."""

import math

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients
from tests.nn import reference as ref
from tests.support import assert_close, normal, views


def softplus(x):
    return np.logaddexp(x, 0)


ACTIVATIONS = {
    "ReLU()": lambda x: np.maximum(x, 0),
    "ReLU6()": lambda x: x.clip(0, 6),
    "LeakyReLU(0.2)": lambda x: np.where(x > 0, x, 0.2 * x),
    "ELU(0.5)": lambda x: np.where(x > 0, x, 0.5 * np.expm1(x)),
    "GELU()": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "GELU('tanh')": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "SiLU()": lambda x: x * ref.sigmoid(x),
    "Mish()": lambda x: x * np.tanh(softplus(x)),
    "Sigmoid()": ref.sigmoid,
    "Tanh()": lambda x: np.tanh(x),
    "Softplus(2)": lambda x: softplus(2 * x) / 2,
    "Hardtanh(-2, 1)": lambda x: x.clip(-2, 1),
    "Hardsigmoid()": lambda x: (x / 6 + 0.5).clip(0, 1),
    "Hardswish()": lambda x: x * (x / 6 + 0.5).clip(0, 1),
}
LAYERS = {
    "Linear(7, 5)": ((2, 3, 7), lambda x, weight, bias: x @ weight.T + bias),
    "Conv1d(4, 6, 3, 2, 1)": ((2, 4, 9), lambda x, **p: ref.conv(x, **p, stride=2, padding=1)),
    "Conv2d(3, 22, 1, 2)": ((2, 3, 7, 6), lambda x, **p: ref.conv(x, **p, stride=2)),
    "Conv2d(4, 6, 2, 1, 0, 2, 2)": ((2, 4, 6, 5), lambda x, **p: ref.conv(x, **p, dilation=2, groups=2)),
    "Conv2d(2, 3, 3, 1, 1, padding_mode='reflect')": (
        (2, 2, 4, 5),
        lambda x, **p: ref.conv(x, **p, padding=1, mode="reflect"),
    ),
    "Conv3d(2, 3, 2, bias=False)": ((2, 2, 3, 4, 3), ref.conv),
    "ConvTranspose1d(4, 3, 3, 2)": ((2, 4, 5), lambda x, **p: ref.conv_transpose(x, **p, stride=2)),
    "ConvTranspose2d(2, 3, 2)": ((2, 2, 3, 4), ref.conv_transpose),
    "ConvTranspose3d(2, 3, 2)": ((1, 2, 3, 2, 2), ref.conv_transpose),
    "MaxPool1d(2, 1, 0, 2)": ((2, 3, 7), lambda x: ref.max_pool(x, (2,), dilation=2)),
    "MaxPool2d(3, 2, 1)": ((2, 5, 7, 6), lambda x: ref.max_pool(x, (3, 3), stride=2, padding=1)),
    "MaxPool3d(2)": ((2, 3, 4, 4, 4), lambda x: ref.max_pool(x, (2, 2, 2), stride=2)),
    "AvgPool1d(2)": ((2, 3, 8), lambda x: ref.avg_pool(x, (2,), stride=2)),
    "AvgPool2d(3, 2, 1, divisor_override=3)": (
        (2, 3, 7, 6),
        lambda x: 3 * ref.avg_pool(x, (3, 3), stride=2, padding=1),
    ),
    "AvgPool3d(2, 1)": ((2, 3, 3, 3, 3), lambda x: ref.avg_pool(x, (2, 2, 2))),
    "AdaptiveAvgPool1d(4)": ((2, 3, 10), lambda x: ref.adaptive_avg_pool(x, 4)),
    "AdaptiveAvgPool2d(1)": ((2, 3, 5, 4), lambda x: ref.adaptive_avg_pool(x, 1)),
    "AdaptiveAvgPool3d(2)": ((2, 3, 4, 5, 1), lambda x: ref.adaptive_avg_pool(x, 2)),
    "BatchNorm1d(5, track_running_stats=False)": ((6, 5), ref.batch_norm),
    "BatchNorm2d(20, track_running_stats=False)": ((2, 20, 3, 4), ref.batch_norm),
    "BatchNorm3d(3, 1e-5, 0.1, False, False)": ((2, 3, 2, 3, 2), ref.batch_norm),
    "LayerNorm((3, 5))": ((2, 3, 5), lambda x, weight, bias: ref.standardized(x, (1, 2)) * weight + bias),
    "GroupNorm(2, 6)": ((3, 6, 4), lambda x, **p: ref.group_norm(x, 2, **p)),
    "LocalResponseNorm(4, 0.5)": ((2, 7, 3), lambda x: ref.local_response_norm(x, 4, 0.5)),
    "Softmax(1)": ((2, 5, 3), lambda x: ref.softmax(x, 1)),
    "LogSoftmax(-1)": ((4, 5), lambda x: np.log(ref.softmax(x))),
    "PReLU(3)": ((2, 3, 4), lambda x, weight: np.where(x > 0, x, weight[:, None] * x)),
    "Flatten()": ((2, 3, 4), lambda x: x.reshape(-1, 12)),
    "Identity()": ((2, 3), lambda x: x),
    **{source: ((3, 21), formula) for source, formula in ACTIVATIONS.items()},
}
each_layer = pytest.mark.parametrize("source", LAYERS)


def build(source):
    return eval(source, vars(nn).copy())


def drawn(rng, source):
    """The layer with random weights, an input, and the formula as a function of both by name."""
    layer, (shape, formula) = build(source), LAYERS[source]
    weights = {name: normal(rng, *value.shape) for name, value in layer.state_dict().items()}
    layer.load_state_dict(weights)
    arrays = {"x": 3 * normal(rng, *shape), **weights}
    return layer, arrays, lambda arrays: formula(**{name: value.astype(float) for name, value in arrays.items()})


def array(values, *shape):
    return np.array(values, np.float32).reshape(shape)


@each_layer
def test_values_and_gradients(rng, source):
    layer, arrays, formula = drawn(rng, source)
    y, backward = layer.vjp(arrays["x"])
    assert_close([layer(arrays["x"]), y], [formula(arrays)] * 2)
    dx, grads = backward(dy := normal(rng, *y.shape))
    assert_gradients(rng, formula, arrays, dy, {"x": dx, **grads})
    for x_view, dy_view in zip(views(arrays["x"]).values(), views(dy).values(), strict=True):
        np.testing.assert_array_equal(layer(x_view), layer(arrays["x"]))
        np.testing.assert_array_equal(layer.vjp(x_view)[1](dy_view)[0], dx)
        assert (x_view == arrays["x"]).all() and (dy_view == dy).all()


@each_layer
def test_an_empty_batch(rng, source):
    layer, arrays, formula = drawn(rng, source)
    x = arrays["x"][:0]
    y, backward = layer.vjp(x)
    dx, grads = backward(y)
    assert layer(x).shape == y.shape == (0, *formula(arrays).shape[1:]) and dx.shape == x.shape
    assert not any(gradient.any() for gradient in grads.values())


@pytest.mark.parametrize("source", [source for source in LAYERS if "Response" not in source])
def test_nan_is_not_hidden(rng, source):
    layer, arrays, formula = drawn(rng, source)
    arrays["x"].flat[arrays["x"].size // 3] = np.nan
    with np.errstate(invalid="ignore"):
        assert_close([layer(arrays["x"]), layer.vjp(arrays["x"])[0]], [formula(arrays)] * 2)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("source", ACTIVATIONS)
def test_activations_at_the_extremes(source, fuse):
    layer, formula, x = build(source), ACTIVATIONS[source], array([np.nan, np.inf, -np.inf, 1e4, -1e4, 0], 6, 1)
    y = pdlib.compile(lambda x: layer(x @ np.ones((1, 1))), x, fuse=fuse)(x)
    with np.errstate(all="ignore"):
        expected = formula(x.astype(float))
    is_defined = np.isnan(x) | ~np.isnan(expected)  # PyTorch's own kernels disagree about -inf * 0
    is_defined[1] = source != "GELU()"  # and about this one
    assert_close(y[is_defined], expected[is_defined], 1e-7)


def test_softmax_and_max_pooling_of_infinities():
    x = array([[0, -np.inf], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]], 4, 2)
    assert_close(F.softmax(x), [[1, 0], *[[np.nan] * 2] * 3])
    assert_close(F.log_softmax(x)[[0, 1, 3]], [[0, -np.inf], *[[np.nan] * 2] * 2])
    assert_close(nn.MaxPool2d((1, 2))(x[None]).ravel(), [0, -np.inf, np.inf, np.nan])


def test_known_answers(rng):
    ones, ramp = np.ones((1, 1, 8, 8)), array(range(1, 6), 1, 1, 5)
    assert_close(F.conv2d(ones[..., :1, :1], np.broadcast_to(np.float32(1), (2, 1, 1, 1))).ravel(), [1, 1])
    assert_close(F.conv2d(ones, array(range(22), 22, 1, 1, 1) * np.ones((3, 3)))[0, :, 2, 3], 9 * np.arange(22))
    counted = array(range(12), 1, 2, 2, 3)
    for x in (counted, views(counted)["transposed"]):
        assert F.linear(F.flatten(x, 1), counted.reshape(1, 12)) == 506
    assert_close(nn.AvgPool1d(2, 2, ceil_mode=True)(ramp).ravel(), [1.5, 3.5, 5])
    assert_close(F.conv1d(ramp, np.ones((1, 1, 3)), padding="same", dilation=2).ravel(), [4, 6, 9, 6, 8])
    assert_close(F.conv1d(ramp, np.ones((1, 1, 2)), padding="causal", dilation=2).ravel(), [1, 2, 4, 6, 8])
    assert_close(F.conv1d(ramp, np.ones((1, 1, 2)), padding=[[1, 0]]).ravel(), [1, 3, 5, 7, 9])
    assert_close(nn.LocalResponseNorm(3, 1, 1, 1)(array([1, 2, 3], 1, 3, 1)).ravel(), [0.375, 0.352941, 0.5625])
    conv, x = nn.Conv2d(16, 2, 1), normal(rng, 1, 16, 1, 1)
    np.testing.assert_array_equal(conv(np.lib.stride_tricks.as_strided(x, strides=(64, 4, 64, 64))), conv(x))


def test_batch_norm_tracks_statistics_under_vjp_only():
    layer, x = nn.BatchNorm1d(1), array([1, 2, 3, 4], 4, 1)
    assert_close(layer(x), x)
    assert_close(layer.vjp(x)[0], (x - 2.5) / 1.25**0.5)
    assert_close([layer.running_mean, layer.running_var], [[0.25], [1.066667]])
    assert_close(layer(x), (x - 0.25) / 1.066667**0.5)
    layer.vjp(x[:0])
    assert layer.num_batches_tracked.array == 1 and np.isfinite(layer.running_var).all()


def test_prelu_at_zero_and_infinity():
    y, backward = nn.PReLU().vjp([0, np.inf, -np.inf])
    assert_close([y, backward(np.ones(3))[0]], [[0, np.inf, -np.inf], [0.25, 1, 0.25]])


def test_embedding(rng):
    layer, indices = nn.Embedding(5, 3, padding_idx=-1), np.array([[0, 4], [2, 0]])
    y, backward = layer.vjp(indices)
    assert_close([y, layer(indices)], [layer.weight[indices]] * 2)
    assert_close(backward(np.ones_like(y))[1]["weight"][:, 0], [2, 0, 1, 0, 0])
    assert not y[0, 1].any() and layer(3).shape == (3,) and layer([]).shape == (0, 3)


@pytest.mark.parametrize("mask", ["none", "causal", "bool", "float", "combined"])
def test_attention(rng, mask):
    arrays = {"query": normal(rng, 2, 3, 4, 5), "key": normal(rng, 2, 3, 6, 5), "value": normal(rng, 2, 1, 6, 7)}
    is_open = np.tri(4, 6, dtype=bool)
    offsets = np.where(is_open, 0, -np.inf)
    options = {
        "none": lambda given: {},
        "causal": lambda given: {"is_causal": True},
        "bool": lambda given: {"attn_mask": given},
        "float": lambda given: {"attn_mask": offsets},
        "combined": lambda given: {"attn_mask": given * ~np.zeros(6, bool)},
    }[mask]
    model = Function(lambda given, **tensors: F.scaled_dot_product_attention(**tensors, **options(given)), **arrays)

    def formula(arrays):
        return ref.attention(**arrays, offsets=0 if mask == "none" else offsets)

    y, backward = model.vjp(is_open)
    assert_close([y, model(is_open)], [formula(arrays)] * 2)
    of_mask, grads = backward(dy := normal(rng, *y.shape))
    assert_gradients(rng, formula, arrays, dy, grads)
    assert not of_mask.any()


def test_a_query_that_may_attend_nowhere_gives_zeros(rng):
    x = normal(rng, 3, 4)
    y = F.scaled_dot_product_attention(x, x, x, np.array([[True], [False], [True]]))
    assert_close(y, ref.attention(x, x, x) * [[1], [0], [1]])


def test_initial_weights():
    nn.manual_seed(1)
    weight = nn.Conv2d(50, 40, 2, groups=2).weight.array
    nn.manual_seed(1)
    np.testing.assert_array_equal(nn.Conv2d(50, 40, 2, groups=2).weight, weight)
    assert 0.099 < np.abs(weight).max() <= 0.1 + 1e-7 and weight.std() == pytest.approx(0.1 / 3**0.5, rel=0.05)
    assert nn.Embedding(100, 40).weight.std() == pytest.approx(1, rel=0.05)


def test_appending_to_a_slice_replaces_nothing():
    layers = [nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.SiLU()]
    for container in (nn.Sequential(*layers[:3]), nn.ModuleList(layers[:3])):
        tail = container[1:].append(layers[3])
        assert type(tail) is type(container) and list(tail) == layers[1:]


def test_functions_accept_inplace_and_leave_the_input_alone():
    x = np.array([-1, 2], np.float32)
    assert nn.functional.relu(x, inplace=True).tolist() == [0, 2] and x.tolist() == [-1, 2]


def test_lstm_takes_proj_size_by_position():
    assert nn.LSTM(3, 4, 1, True, False, 0.0, False, 2).state_dict()["weight_hr_l0"].shape == (2, 4)
