"""Integers are exact, masks are bool, and small values keep their digits."""

import collections
import pickle

import ml_dtypes
import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function
from tests.support import assert_close, normal


def test_integers_are_compared_and_stored_exactly():
    is_same = Function(lambda ids: ids == 123456789)([123456789, 123456790])
    assert is_same.dtype == bool and is_same.tolist() == [True, False]
    model = Function(lambda x, count: x + count)
    model.count = nn.Parameter(np.array(0), requires_grad=False)
    model.load_state_dict({"count": np.array(2**24 + 1)})
    assert pickle.loads(pickle.dumps(model.count)).array == model.state_dict()["count"] == 2**24 + 1


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_narrow_integers_do_not_wrap(dtype):
    shifted, halved = Function(lambda image: (image - 128, image / 2))(np.array([1, 127], dtype))
    assert (shifted.dtype, shifted.tolist(), halved.dtype, halved.tolist()) == (
        np.int64,
        [-127, -1],
        np.float32,
        [0.5, 63.5],
    )


def test_astype_rounds_and_wraps_as_numpy_does():
    x = np.array([300.7, -1.9, 1.00390625, 0], np.float32)
    for dtype in (np.int64, np.int8, bool, np.float16, ml_dtypes.bfloat16):
        expected = x.astype(np.int64).astype(dtype) if dtype is np.int8 else x.astype(dtype)
        np.testing.assert_array_equal(pdlib.compile(lambda x, dtype=dtype: x.astype(dtype), x)(x), expected)


@pytest.mark.parametrize("decimals", [1, -1, -2, -9])
def test_integers_are_rounded_exactly(decimals):
    numbers = [*range(-260, 260, 5), 14, 16, -14, -16, 123456789, 2**60 + 55]
    assert Function(lambda x: np.round(x, decimals))(numbers).tolist() == [round(at, decimals) for at in numbers]


@pytest.mark.parametrize(("log", "base", "exponents"), [(np.log2, 2, range(-126, 128)), (np.log10, 10, range(11))])
def test_the_logarithm_of_a_power_is_whole_and_keeps_its_slope(log, base, exponents):
    x = float(base) ** np.array(exponents)
    assert Function(log)(x).tolist() == list(exponents)
    x = float(base) ** np.arange(4)
    assert_close(Function(log).vjp(x)[1](np.ones(4))[0], 1 / (x * np.log(base)))


def test_named_tuples_keep_their_names_and_any_mapping_is_a_dict():
    State = collections.namedtuple("State", "h c")
    model = Function(lambda state, more: State(state.h * more["scale"], state.c + 1))
    state, more = State(np.ones(2), np.zeros(2)), collections.UserDict(scale=np.full(2, 3))
    y, backward = model.vjp(model(state, more), more)
    assert (y.h.tolist(), y.c.tolist(), backward(state)[0][0].h.tolist()) == ([9, 9], [2, 2], [3, 3])
    plan = pdlib.compile(lambda pair: pair[0] - pair[1], tuple(state))
    assert plan(state).tolist() == [1, 1]


def test_a_plan_takes_other_types_that_hold_the_same_values():
    plan = pdlib.compile(lambda ids: ids * 2, [1, 2])
    assert plan(np.array([3.0, 4.0])).tolist() == [6, 8]
    with pytest.raises(pdlib.DTypeError, match=r"input: expected values that int64 holds exactly, got 0.5"):
        plan([0.5, 1])


def test_integer_inputs_have_the_gradients_of_the_reals():
    dx, _ = Function(lambda x: np.tanh((x * x - 3)[::-1] / 4)).vjp([1, 2])[1](np.ones(2))
    assert_close(dx, np.array([0.5, 1]) / np.cosh([-0.5, 0.25]) ** 2)


def test_tails_keep_their_digits():
    np.testing.assert_allclose(F.softplus([-15, -20]), [3.0590228e-7, 2.0611537e-9], 1e-6)
    for before in (
        lambda x: x,
        lambda x: x @ np.eye(2),
        lambda x: F.conv_transpose1d(x[..., None], np.eye(2)[..., None]),
    ):
        assert not Function(lambda x, before=before: np.exp(-1 / np.maximum(before(x), 0)))([[-1.0, -2.0]]).any()


def test_long_sums_in_layers(rng):
    y = nn.BatchNorm2d(3).vjp(normal(rng, 32, 3, 224, 224) + 300)[0]
    assert abs(y.mean(dtype=float)) < 1e-3 and abs(y.std(dtype=float) - 1) < 1e-3
    assert F.adaptive_avg_pool2d(np.full((1, 1, 2048, 2048), 0.7, np.float32), 1).item() == np.float32(0.7)
    assert F.adaptive_avg_pool2d(np.ones((1, 1, 8192, 8192), np.float32), 1).item() == 1
    assert not nn.LayerNorm(768, eps=1e-12)(np.full((1, 768), 3.3)).any()


def test_an_outlier_moves_only_the_outputs_whose_window_holds_it(rng):
    layer, x = nn.Conv2d(64, 64, 3, padding=1), normal(rng, 2, 64, 56, 56)
    before, x[0, 5, 21, 22] = layer(x), 1e6
    moved = abs(layer(x) - before)
    moved[0, :, 20:23, 21:24] = 0
    assert moved.max() < 1e-3
