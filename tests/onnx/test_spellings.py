"""What only files spell: erf, scales that are initializers, quantised products, and the operators for transformers."""

import math

import numpy as np
import pytest

import pdlib
from tests.graph.support import kinds

onnx = pytest.importorskip("onnx")
load = pytest.importorskip("pdlib.onnx").load
ReferenceEvaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator


def checked(text, *arrays):
    """The plan of a graph in ONNX's text form, once it has given the reference's result."""
    file = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}')
    (expected,) = ReferenceEvaluator(file).run(
        None, {info.name: array for info, array in zip(file.graph.input, arrays, strict=True)}
    )
    plan = pdlib.compile(load(file), *arrays)
    np.testing.assert_allclose(plan(*arrays), expected, rtol=1e-4, atol=1e-5)
    assert not [step for step in plan.steps if step.impl.startswith("numpy")]
    return plan


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("ending", ["p = Mul(x, gate) y = Mul(p, half)", "p = Mul(half, gate) y = Mul(x, p)"])
def test_gelu_from_erf(rng, ending):
    text = f"""g (float[N] x) => (float[N] y) <float root = {{{math.sqrt(2)}}}, float one = {{1}}, float half = {{0.5}}>
        {{ scaled = Div(x, root) erf = Erf(scaled) gate = Add(erf, one) {ending} }}"""
    assert "= gelu(x0)" in checked(text, normal(rng, 50) * 3).graph


def test_a_stored_scale_does_not_copy_the_keys(rng):
    text = """g (float[2,3,1,8] q, float[2,3,9,8] k, float[2,3,9,8] v) => (float[2,3,1,8] y) <float[1] c = {0.6}> {
        t = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, c) b = Mul(t, c) s = MatMul(a, b) w = Softmax(s) y = MatMul(w, v)
    }"""
    plan = checked(text, normal(rng, 2, 3, 1, 8), normal(rng, 2, 3, 9, 8), normal(rng, 2, 3, 9, 8))
    assert kinds(plan)[-1] == "attention"
    assert {md.shape for step in plan.steps for md in step.pd.outputs.values()} == {(2, 3, 1, 8)}


def test_a_quantised_input_is_not_stored_as_wide_integers(rng):
    weights = ",".join(map(str, rng.integers(-60, 60, 8 * 4)))
    text = f"""g (float[2,5,8] x) => (float[2,5,4] y) <int8[8,4] w = {{{weights}}}> {{
        codes, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(codes, w, zero)
        reals = Cast<to=1>(sums) y = Mul(reals, scale)
    }}"""
    outputs = [md for step in checked(text, normal(rng, 2, 5, 8)).steps for md in step.pd.outputs.values()]
    assert [md.data_type for md in outputs if md.size == 2 * 5 * 8] == ["u8"]


def test_attention_with_a_past_and_grouped_heads(rng):
    text = """g (float[2,3,32] q, float[2,3,16] k, float[2,2,5,8] past, float[3,8] mask) => (float[2,3,32] y) {
        y, keys, values = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, k, mask, past, past)
    }"""
    arrays = normal(rng, 2, 3, 32), normal(rng, 2, 3, 16), normal(rng, 2, 2, 5, 8), normal(rng, 3, 8)
    assert kinds(checked(text, *arrays)).count("attention") == 1


@pytest.mark.parametrize("interleaved", [0, 1])
def test_a_rotary_embedding_is_one_step(rng, interleaved):
    text = f"""g (float[2,3,5,8] x, float[2,5,4] cos, float[2,5,4] sin) => (float[2,3,5,8] y)
        {{ y = RotaryEmbedding<interleaved={interleaved}>(x, cos, sin) }}"""
    assert len(checked(text, normal(rng, 2, 3, 5, 8), normal(rng, 2, 5, 4), normal(rng, 2, 5, 4)).steps) == 1
