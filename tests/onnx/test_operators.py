"""Operators against known answers, and a sample of ONNX's node tests."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pdlib
from tests.onnx import node_cases
from tests.onnx.support import f32, model_of, normal


def test_a_sample_of_onnxs_node_tests():
    outcomes = {case.name: node_cases.outcome(case) for case in random.Random(0).sample(node_cases.cases(), 60)}
    assert {name: reason for name, (verdict, reason) in outcomes.items() if verdict == "wrong"} == {}
    assert sum(verdict == "refused" for verdict, _ in outcomes.values()) <= 3


@pytest.mark.parametrize(("mode", "wanted"), [("half_pixel", 10), ("pytorch_half_pixel", 3)])
def test_resize_to_one_pixel(mode, wanted):
    node = f'y = Resize<mode="linear", coordinate_transformation_mode="{mode}">(x, , , sizes)'
    model = model_of(f"g (float[1,1,3] x) => (float[1,1,1] y) {{ {node} }}", sizes=[1, 1, 1])
    assert model(f32(3, 10, 40).reshape(1, 1, 3)).item() == wanted


@pytest.mark.parametrize(("mode", "wanted"), [("SAME_UPPER", [1, 10, 102, 20]), ("SAME_LOWER", [10, 102, 20, 200])])
def test_transposed_convolution_with_same_padding(mode, wanted):
    node = f'y = ConvTranspose<auto_pad="{mode}", strides=[2]>(x, w)'
    model = model_of(f"g (float[1,1,2] x) => (float[1,1,4] y) {{ {node} }}", w=f32(1, 10, 100).reshape(1, 1, 3))
    assert model(f32(1, 2).reshape(1, 1, 2)).ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("start", "end", "step", "wanted"),
    [(6, 1, -2, [6, 4, 2]), (-1, -(2**63), -1, [6, 5, 4, 3, 2, 1, 0]), (-99, -99, -1, [0]), (2, 2**63 - 1, 3, [2, 5])],
)
def test_slices(start, end, step, wanted):
    text = "g (int64[n] x) => (int64[m] y) { y = Slice(x, start, end, axes, step) }"
    assert model_of(text, start=[start], end=[end], axes=[0], step=[step])(np.arange(7)).tolist() == wanted


@pytest.mark.parametrize("are_constants", [False, True])
def test_integer_division(are_constants):
    text = "g (int64 a, int64 b) => (int64 q, int64 m, int64 f) { q = Div(a, b) m = Mod(a, b) f = Mod<fmod=1>(a, b) }"
    model = model_of(text, a=-11, b=4)
    assert (model() if are_constants else model(a=-11, b=4)) == (-2, 1, -3)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2, 3)), (13, -1)])
def test_softmax_has_each_opsets_meaning(opset, axes, name, dtype):
    x = normal(2, 3, 2, 2).astype(dtype)
    y = model_of(f"g ({name}[2,3,2,2] x) => ({name}[2,3,2,2] y) {{ y = Softmax(x) }}", opset)(x)
    assert y.dtype == dtype
    assert_allclose(y, np.exp(x) / np.exp(x).sum(axes, keepdims=True), rtol=1e-5)


def test_max_pool_counts_positions_over_the_whole_tensor():
    text = "g (float[2,1,3] x) => (float[2,1,2] y, int64[2,1,2] at) { y, at = MaxPool<kernel_shape=[2]>(x) }"
    y, positions = model_of(text)(f32(1, 5, 5, 9, 2, 3).reshape(2, 1, 3))
    assert (y.ravel().tolist(), positions.ravel().tolist()) == ([5, 5, 9, 3], [1, 1, 3, 5])


@pytest.mark.parametrize(("opset", "wanted"), [(10, 2.0), (16, 1.5)])
def test_roi_align_has_each_opsets_pixel_centres(opset, wanted):
    text = "g (float[1,1,4,4] x) => (float[1,1,1,1] y) { y = RoiAlign(x, box, sample) }"
    model = model_of(text, opset, box=f32(1, 1, 3, 3)[None], sample=[0])
    assert model(np.broadcast_to(f32(0, 1, 2, 3), (1, 1, 4, 4))).item() == pytest.approx(wanted)


@pytest.mark.parametrize(("name", "function"), [("Sinh", np.sinh), ("Cosh", np.cosh)])
def test_hyperbolic_functions_over_their_whole_range(name, function):
    x = f32(-np.inf, -89, -3, 0, 1e-8, 0.1, 89, np.inf)
    assert_allclose(model_of(f"g (float[n] x) => (float[n] y) {{ y = {name}(x) }}")(x), function(x), rtol=1e-5)


def test_declared_types_are_exact():
    text = """g (uint8[n] a, double[n] b, int16[n] c) => (uint8[n] x, double[n] y, int16[n] z, float16[n] h) {
        x = Add(a, a)  y = Add(b, b)  z = Mul(c, c)  h = Cast<to=10>(a) }"""
    a, b, c = np.array([200], np.uint8), np.array([1 + 2**-40]), np.array([300], np.int16)
    for got, wanted in zip(model_of(text)(a, b, c), (a + a, b + b, c * c, a.astype(np.float16)), strict=True):
        assert_array_equal(got, wanted, strict=True)


def test_the_long_tail_shows_as_a_step_and_has_no_gradient():
    model, x = model_of("g (float[n] x) => (float[n] y) { a = Relu(x) b = Atan(a) y = Neg(b) }"), normal(5)
    assert_allclose(model(x), -np.arctan(np.maximum(x, 0)), rtol=1e-6)
    assert "onnx.reference" in model.explain(x)
    with pytest.raises(pdlib.UnimplementedError, match=r"Atan.*no gradients"):
        model.vjp(x)


def test_what_the_reference_would_get_wrong_is_refused():
    text = "g (double[1,2,3] x) => (double[1,2,3] y) { y = ConvTranspose<group=2>(x, w) }"
    with pytest.raises(pdlib.UnimplementedError, match="groups"):
        model_of(text, w=np.ones((2, 1, 1)))(np.ones((1, 2, 3)))


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("source", ["uint8", "int8"])
@pytest.mark.parametrize("weights", ["uint8", "int8"])
def test_integer_products_are_exact_on_int8_kernels(source, weights):
    x, w, x_zero, w_zero = codes(source, 5, 64), codes(weights, 64, 16), codes(source), codes(weights, 16)
    text = f"g ({source}[n,64] x) => (int32[n,16] y) {{ y = MatMulInteger(x, w, x_zero, w_zero) }}"
    model = model_of(text, w=w, x_zero=x_zero, w_zero=w_zero)
    assert_array_equal(model(x), (x.astype(np.int32) - x_zero) @ (w.astype(np.int32) - w_zero), strict=True)
    products = [step.pd for step in pdlib.compile(model, x).steps if step.kind == "inner_product"]
    assert {product.inputs["weights"].data_type for product in products} == {"s8"}
    assert model.state_dict()["w"].itemsize == 1


@pytest.mark.parametrize("w_zero", [0, 3])
def test_a_dequantised_convolution_runs_in_int8(w_zero):
    x, w, scales, bias = normal(2, 8, 6, 5), codes("int8", 4, 8, 3, 3), f32(0.01, 0.02, 0.03, 0.04), normal(4)
    text = """g (float[n,8,h,k] x) => (float[n,4,h,k] y) {
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear<axis=0>(w, scales, zeros)  y = Conv<pads=[1,1,1,1]>(a, b, bias) }"""
    arrays = {"scale": np.float32(0.02), "zero": np.uint8(120), "zeros": np.full(4, w_zero, np.int8)}
    model = model_of(text, w=w, scales=scales, bias=bias, **arrays)
    a = np.pad((np.clip(np.rint(x / np.float32(0.02)) + 120, 0, 255) - 120) * 0.02, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(a, (3, 3), (2, 3))
    wanted = np.einsum("nchwij,ocij,o->nohw", windows, w.astype(float) - w_zero, scales) + bias[:, None, None]
    assert_allclose(model(x), wanted, atol=1e-4)
    products = [step.pd for step in pdlib.compile(model, x).steps if step.kind == "convolution"]
    assert {product.inputs["src"].data_type for product in products} == {"u8"}
