"""A loaded file as a module: sizes, branches, segments, gradients, pickles."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pdlib
from pdlib.onnx import load
from tests.onnx.support import f32, model_of, normal, proto
from tests.support import run_python

LINEAR = "g (float[n,32] x) => (float[n,16] y) { p = MatMul(x, w) y = Add(p, b) }"
BRANCHES = """g (float[n] x, bool flag) => (float[n] y) {
    d = Add(x, x)
    y = If(flag) <then_branch = a () => (float[n] r) { r = Mul(d, w) },
                  else_branch = b () => (float[n] r) { r = Sub(d, w) }> }"""
# As in a voice, whose length is the sum of the durations that it predicts.
DURATIONS = """g (float[n] x) => (float[m] y) {
    total = ReduceSum<keepdims=0>(x)  count = Cast<to=7>(total)  steps = Range(zero, count, one)
    f = Cast<to=1>(steps)  y = Mul(f, total) }"""


@pytest.fixture
def linear():
    return model_of(LINEAR, w=normal(32, 16), b=normal(16))


def test_inputs_and_outputs(linear):
    assert linear.inputs == {"x": (np.float32, ("n", 32))}
    assert repr(linear) == "Model(x: float32[n, 32]) -> (y: float32[n, 16])"
    assert_allclose(linear(x=normal(3, 32)), normal(3, 32) @ normal(32, 16) + normal(16), atol=1e-5)


def test_one_trace_serves_every_size():
    text = """g (float[n,t,8] x) => (float[n,2,t,4] y) {
        s = Shape(x)  head = Slice(s, zero, two)  whole = Concat<axis=0>(head, two, free)  r = Reshape(x, whole)
        t = Gather(s, one)  at = Range(origin, t, one)  f = Cast<to=1>(at)  column = Unsqueeze(f, free)
        moved = Transpose<perm=[0,2,1,3]>(r)  y = Add(moved, column) }"""
    model = model_of(text, zero=[0], two=[2], free=[-1], one=1, origin=0)
    for n, t in [(2, 5), (3, 7), (6, 11)]:
        wanted = normal(n, t, 8).reshape(n, t, 2, 4).swapaxes(1, 2) + np.arange(t)[:, None]
        assert_allclose(model(normal(n, t, 8)), wanted, rtol=1e-6)
    assert len({entry.run.__self__.template for entry in model._pdlib_plans.values()}) == 1


def test_an_initializer_that_is_an_input_is_optional():
    model = model_of("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=f32(2, 3))
    assert (list(model.inputs), list(model.optional_inputs)) == (["x"], ["w"])
    assert model(f32(1, 1)).tolist() == [2, 3]
    assert model(f32(1, 1), w=f32(5, 6)).tolist() == [5, 6]


def test_branches_read_the_outer_graph_and_follow_its_weights():
    model = model_of(BRANCHES, w=f32(10))
    assert [model(f32(1, 2), flag).tolist() for flag in (True, False, True)] == [[20, 40], [-8, -6], [20, 40]]
    model.load_state_dict({"w": f32(1)})
    assert model(f32(1, 2), True).tolist() == [2, 4]


@pytest.mark.parametrize("limit", [0, 3, 50])
def test_a_loop_ends_at_its_limit_or_its_condition(limit):
    text = """g (int64 limit, float x) => (float last, float[m] all) {
        last, all = Loop(limit, yes, x) <body = b (int64 i, bool c, float s) => (bool more, float t, float u) {
            t = Add(s, one)  u = Identity(t)  more = Less(t, forty) }> }"""
    last, every = model_of(text, yes=True, one=np.float32(1), forty=np.float32(40))(limit, 0.0)
    assert (last, every.tolist()) == (min(limit, 40), list(range(1, min(limit, 40) + 1)))


def test_a_size_that_depends_on_values_needs_no_new_trace():
    model = model_of(DURATIONS, zero=0, one=1)
    for total in (100, 130, 170):
        assert_array_equal(model(f32(total - 1, 1)), np.arange(total) * total)
    assert len({entry.run.__self__.template for entry in model._pdlib_plans.values()}) == 2
    with pytest.raises(pdlib.TraceError, match="depend on values"):
        pdlib.compile(model, f32(1, 2))


def test_segments_from_many_threads():
    model = model_of("g (float[n] x) => (int64[1,m] y) { r = Relu(x) at = NonZero(r) y = Add(at, at) }")
    with ThreadPoolExecutor(4) as pool:
        for size, y in enumerate(pool.map(model, map(normal, range(1, 13))), 1):
            assert_array_equal(y[0], 2 * np.flatnonzero(normal(size) > 0))
    assert "NonZero runs through NumPy" in model.explain(normal(4))


def test_local_functions_take_attributes_and_defaults():
    text = """g (float[n] x) => (float[n] y) { t = local.Leak<slope=0.5>(x)  y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { t = LeakyRelu<alpha: float = @slope>(a)  b = Identity(t) }"""
    assert model_of(text)(f32(-8, 1)).tolist() == [-1, 1]


def test_side_files_are_found_beside_the_model(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    path, model = tmp_path / "model" / "linear.onnx", proto(LINEAR, w=normal(32, 16), b=normal(16))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert_array_equal(load("model/linear.onnx").state_dict()["w"], normal(32, 16))


def test_gradients(linear):
    _, backward = linear.vjp(x := normal(3, 32))
    dx, gradients = backward(dy := normal(3, 16))
    assert_allclose(dx, dy @ normal(32, 16).T, atol=1e-5)
    assert_allclose(gradients["w"], x.T @ dy, atol=1e-5)


def test_statistics_are_buffers():
    text = "g (float[n,2] x) => (float[n,2] y) { y = BatchNormalization(x, scale, shift, mean, variance) }"
    model = model_of(text, **dict.fromkeys(["scale", "shift", "mean", "variance"], f32(1, 2)))
    assert [name for name, _ in model.named_parameters()] == ["scale", "shift"]
    assert list(model.state_dict()) == ["scale", "shift", "mean", "variance"]


def test_pickles(linear):
    assert_array_equal(pickle.loads(pickle.dumps(linear))(normal(3, 32)), linear(normal(3, 32)))
    (model := model_of(BRANCHES, w=f32(10)))(f32(1), True)
    assert pickle.loads(pickle.dumps(model))(f32(1), False).tolist() == [-8]
    assert b"pdlib.onnx." not in pickle.dumps(model)


def test_quantize(linear):
    wanted, got = linear(x := normal(64, 32)), pdlib.quantize(linear, x)(x)
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_pdlib_alone_does_not_import_onnx():
    code = """import sys, pdlib
print("onnx" in sys.modules)
sys.modules["onnx"] = None
try:
    from pdlib import onnx
except ImportError as error:
    print(error)"""
    assert (
        run_python(code) == "False\npdlib.onnx needs the package onnx, from the extra pdlib[onnx]: pip install onnx\n"
    )
