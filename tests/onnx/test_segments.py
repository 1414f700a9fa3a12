"""A model that runs as several plans: gradients, profiles, int8, and what is left to Python."""

import pickle
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pdlib
from pdlib import nn
from pdlib.onnx import reference
from tests.onnx.support import assert_gradients, f32, model_of, normal

BRANCHES = """g (float[n,32] x, bool flag) => (float[n,32] y) {
    p = MatMul(x, first)  h = Tanh(p)
    r = If(flag) <then_branch = a () => (float[n,32] r) { r = MatMul(h, left) },
                  else_branch = b () => (float[n,32] r) { r = MatMul(h, right) }>
    y = Add(r, x) }"""
LOOP = """g (float[3] x, int64 turns) => (float[3] last, float[m,3] all) {
    last, all = Loop(turns, yes, start) <body = b (int64 i, bool c, float[3] s) => (bool c, float[3] t, float[3] u) {
        p = Mul(s, w)  q = Add(p, x)  t = Tanh(q)  u = Mul(t, s) }> }"""
SCAN = """g (float[2,t] x) => (float[2] last, float[2,t] all) {
    last, all = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
        body = b (float[2] s, float[2] item) => (float[2] t, float[2] u) {
            p = Mul(s, w)  q = Add(p, item)  t = Tanh(q)  u = Identity(t) }>(start, x) }"""
# x[mask] = x[mask] ** 2, as PyTorch exports it.
MASKED = """g (float[n] x) => (float[n] y) {
    h = Mul(x, w)  mask = Greater(h, zero)  found = NonZero(mask)  at = Transpose(found)
    picked = GatherND(h, at)  squares = Mul(picked, picked)  y = ScatterND(h, at, squares) }"""


@pytest.fixture
def branches():
    names = ("first", "left", "right")
    return model_of(BRANCHES, **{name: normal(32, 32, seed=seed) / 6 for seed, name in enumerate(names)})


@pytest.fixture
def loop():
    return model_of(LOOP, yes=True, start=normal(3, seed=4), w=f32(0.5, -0.7, 0.9))


@pytest.fixture
def masked():
    return model_of(MASKED, w=f32(1, 2, 3, 4), zero=np.float32(0))


@pytest.mark.parametrize(("flag", "unused"), [(True, "right"), (False, "left")])
def test_gradients_follow_the_branch_that_ran(branches, flag, unused):
    assert_gradients(branches, x := normal(2, 32), flag)
    assert not branches.vjp(x, flag)[1](x)[1][unused].any()


@pytest.mark.parametrize("turns", [0, 5, 40])
def test_gradients_through_a_loop(loop, turns):
    assert_gradients(loop, normal(3), turns)


def test_gradients_through_a_long_scan():
    assert_gradients(model_of(SCAN, start=normal(2, seed=4), w=f32(0.5, -0.7)), normal(2, 40))


@pytest.mark.parametrize("x", [f32(1, -2, 3, -4), f32(-1, -2, -3, -4)])
def test_gradients_through_a_mask(masked, x):
    assert_gradients(masked, x)


def test_floats_that_decide_a_size_keep_their_gradients():
    text = "g (float a, float b, float c) => (float[m] y) { r = Range(a, b, c)  y = Mul(r, b) }"
    assert_gradients(model_of(text), *f32(0.5, 3.2, 0.8))


def test_a_backward_pass_is_called_like_any_other(branches):
    x, seen = normal(2, 32), {}
    _, backward = branches.vjp(x, flag=True)
    dx, gradients = backward(x)
    nn.optim.SGD(branches, lr=1).step(gradients)
    none, again = backward(x, on_grad=seen.__setitem__, input_gradients=False)
    assert (dx.shape, none, seen.keys()) == (x.shape, None, gradients.keys())
    assert_array_equal(again["first"], gradients["first"])
    branches.first.requires_grad = False
    assert list(branches.vjp(x, True)[1](None)[1]) == ["left", "right"]
    with pytest.raises(pdlib.ShapeError, match=r"dy: expected shape \(2, 32\)"):
        backward(x[0])


def test_an_operator_without_a_gradient_matters_only_on_the_gradients_way():
    text = """g (float[4] x) => (float[m,1] y, float[4] angles) {
        a = Atan(x)  mask = Greater(a, zero)  found = NonZero(mask)  at = Transpose(found)
        scaled = Mul(x, w)  y = Gather(scaled, at)  angles = Mul(a, w) }"""
    x, ones = f32(1, -2, 3, -4), np.ones(4, np.float32)
    (y, _), backward = model_of(text, w=f32(1, 2, 3, 4), zero=np.float32(0)).vjp(x)
    assert backward((np.ones_like(y), None))[0].tolist() == [1, 0, 3, 0]
    assert_allclose(backward((None, ones), input_gradients=False)[1]["w"], np.arctan(x), rtol=1e-6)
    with pytest.raises(pdlib.UnimplementedError, match=r"Atan.*no gradients"):
        backward((None, ones))


def test_a_parameter_behind_an_operator_without_a_gradient():
    text = """g (float[2] x) => (float[2] y, int64[1,m] at) {
        at = NonZero(x)  h = Mul(x, w)  a = Atan(h)  y = Neg(a) }"""
    _, backward = model_of(text, w=f32(1, 2)).vjp(f32(1, 2))
    with pytest.raises(pdlib.UnimplementedError, match=r"Atan.*no gradients"):
        backward((f32(1, 1), None), input_gradients=False)


def test_a_profile_has_the_steps_that_ran(branches, masked, loop):
    profile = branches.profile(normal(2, 32), True, repeat=1)
    assert sum(step.kind in ("inner_product", "matmul") for step in profile.steps) == 2
    assert len(profile.seconds) == len(profile.steps)
    assert list(masked.profile(f32(1, 2, 3, 4), repeat=1).between) == ["NonZero"]
    assert len(loop.profile(normal(3), 40, repeat=1).steps) == len(loop.profile(normal(3), 50, repeat=1).steps)
    assert "between them" in repr(profile)


def test_a_profile_of_one_plan():
    model = model_of("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    assert [step.name for step in model.profile(x=normal(3), repeat=1).steps] == ["Relu"]


def test_quantize_reaches_the_layers_of_every_branch_that_the_samples_take(branches):
    x = normal(64, 32)
    assert list(pdlib.quantize(branches, [(x, True)]).quantization.layers) == ["first", "left"]
    small = pickle.loads(pickle.dumps(pdlib.quantize(branches, [(x, True), {"x": x, "flag": False}])))
    assert {name: row[0] for name, row in small.quantization.layers.items()} == dict.fromkeys(
        ["first", "left", "right"], "int8"
    )
    for flag in (True, False):
        wanted = branches(x, flag)
        assert 1e-4 < np.linalg.norm(small(x, flag) - wanted) / np.linalg.norm(wanted) < 0.05
    assert pdlib.quantize(branches, [(x, True)], tolerance=1e-5).quantization.error <= 1e-5


@pytest.mark.parametrize("x", [f32(1, -2, 3, -4), f32(-1, -2, -3, -4)])
def test_writing_through_a_mask_takes_no_numpy_step(masked, x):
    h = x * f32(1, 2, 3, 4)
    assert_array_equal(masked(x), np.where(h > 0, h * h, h))
    assert "numpy:" not in masked.explain(x)
    assert "onnx.reference" not in masked.explain(x)


def test_one_evaluator_serves_every_call_and_size():
    model = model_of("g (double[n] x) => (double[n] y) { y = Atan(x) }")
    model(np.ones(1))
    with mock.patch.object(reference.helper, "make_node", side_effect=AssertionError):
        assert_allclose(model(np.ones(5)), np.full(5, np.pi / 4))
