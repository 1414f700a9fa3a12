import ml_dtypes
import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.cpu.codegen.target import target
from pdlib.nn import functional as F
from tests.support import assert_close, normal, run_python

needs_bf16 = pytest.mark.skipif(not target().has_bf16, reason="this CPU has no bf16 arithmetic")


def rounded(values):
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)


def mlp():
    return nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 33))


@needs_bf16
def test_dense_layers_round_their_factors_and_nothing_else(rng):
    model, x = mlp().configure(precision="bf16"), normal(rng, 3, 5, 40)
    first, first_bias, second, second_bias = model.state_dict().values()
    hidden = np.maximum(rounded(x) @ rounded(first).T + first_bias, 0)
    result = model(x)
    assert result.dtype == np.float32
    assert_close(result, rounded(hidden) @ rounded(second).T + second_bias, 1e-4)
    assert [step.pd.md("dst").data_type for step in pdlib.compile(model, x).steps] == ["bf16", "f32"]


@needs_bf16
def test_training_rounds_all_three_products(rng):
    layer, x, dy = nn.Linear(40, 70).configure(precision="bf16"), normal(rng, 45, 40), normal(rng, 45, 70)
    y, backward = layer.vjp(x)
    dx, gradients = backward(dy)
    assert_close(y, rounded(x) @ rounded(layer.weight).T + layer.bias, 1e-5)
    assert_close(dx, rounded(dy) @ rounded(layer.weight), 1e-5)
    assert_close(gradients["weight"], rounded(dy).T @ rounded(x), 1e-5)
    assert_close(gradients["bias"], dy.sum(0), 1e-5)


def test_gradients_pass_through_frozen_layers(rng):
    model, x, dy = mlp(), normal(rng, 45, 40), normal(rng, 45, 33)
    model[1], model[2].weight.requires_grad = nn.Tanh(), False
    exact = model.vjp(x)[1](dy)
    dx, gradients = model.configure(precision="bf16").vjp(x)[1](dy)
    assert_close(dx, exact[0], 0.02)
    assert_close(gradients["0.weight"], exact[1]["0.weight"], 0.02)


@needs_bf16
def test_convolutions(rng):
    layers = nn.Conv2d(16, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.GELU(), nn.Conv2d(32, 8, 1)
    model, x = nn.Sequential(*layers), normal(rng, 2, 16, 9, 8)
    plan = pdlib.compile(model, x, precision="bf16")
    assert [step.pd.md("weights").data_type for step in plan.steps if step.kind != "reorder"] == ["bf16"] * 3
    assert_close(plan(x), model(x), 0.02)
    assert_close(model.configure(precision="bf16")(x[:1, :, 2:]), model.configure(precision="f32")(x[:1, :, 2:]), 0.02)


@needs_bf16
def test_a_residual_image_is_held_in_bf16(rng):
    x, weights = normal(rng, 2, 32, 5, 5), normal(rng, 3, 32, 32)

    def block(x, product, held):
        first = held(product(x, weights[0]))
        return product(product(first, weights[1]) + first, weights[2])

    plan = pdlib.compile(lambda x: block(x, lambda x, w: F.conv2d(x, w[..., None, None]), abs), x, precision="bf16")
    expected = block(x, lambda x, w: np.einsum("nchw,oc->nohw", rounded(x), rounded(w)), lambda y: rounded(abs(y)))
    assert [step.pd.md("dst").data_type for step in plan.steps if "product" in step.kind] == ["bf16", "bf16", "f32"]
    assert_close(plan(x), expected, 1e-3)


@needs_bf16
def test_transposed_convolutions(rng):
    layer, x = nn.ConvTranspose2d(32, 20, 3, 2, 1, output_padding=1), normal(rng, 2, 32, 5, 7)
    exact = F.conv_transpose2d(rounded(x), rounded(layer.weight), layer.bias, 2, 1, 1)
    assert_close(layer.configure(precision="bf16")(x), exact, 1e-5)


def test_the_lowest_float_still_masks(rng):
    def attend(query, key, keep):
        return F.softmax(query @ key.T + (1 - keep) * np.finfo(np.float32).min, -1) @ key

    keep = (rng.random((40, 40)) < 0.5).astype(np.float32)
    keep[3] = 0
    arguments = normal(rng, 40, 32) / 6, normal(rng, 40, 32), keep
    result = pdlib.compile(attend, *arguments, precision="bf16")(*arguments)
    assert np.isfinite(result).all()
    assert_close(result, pdlib.compile(attend, *arguments)(*arguments), 0.02)


@pytest.mark.parametrize("depth", [1, 32])
def test_angles_keep_their_digits(depth):
    positions, rates = np.zeros((4, depth), np.float32), np.ones((depth, 32), np.float32)
    positions[:, 0] = np.arange(1000, 1004)
    plan = pdlib.compile(lambda x: np.cos((x @ rates).T), positions, precision="bf16")
    assert_close(plan(positions)[0], np.cos(np.arange(1000, 1004)), 1e-4)


def test_a_cpu_without_bf16_stays_f32_and_says_so():
    code = """
        import numpy as np, pdlib
        layer, x = pdlib.nn.Linear(64, 64), np.random.default_rng(0).random((40, 64), np.float32)
        plan = pdlib.compile(layer, x, precision="bf16")
        print(np.array_equal(plan(x), layer(x)), plan.explain())
    """
    output = run_python(code, ONEDNN_MAX_CPU_ISA="AVX2")
    assert output.startswith("True") and "stays f32: this CPU has no bf16 arithmetic" in output


@needs_bf16
def test_attention_is_rounded(rng):
    class Attend(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x, x)

    model, x = Attend(), normal(rng, 2, 3, 40, 32) / 2
    exact = model(x)
    model.configure(precision="bf16")
    assert "pdlib:attention_bf16" in str(pdlib.compile(model, x).explain())
    assert 1e-4 < np.abs(model(x) - exact).max() < 0.01
