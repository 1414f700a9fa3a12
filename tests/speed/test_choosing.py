import time
from types import SimpleNamespace

import numpy as np

import pdlib
from pdlib import nn, post_ops
from pdlib.cpu.adapters import rewrites
from tests.support import assert_close, normal, run_python

PROGRAM = """
    import hashlib, numpy as np
    from pdlib import nn
    nn.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(96, 96, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(96 * 900, 10))
    print(hashlib.sha256(model(np.random.default_rng(0).random((2, 96, 30, 30)))).hexdigest())
"""


def test_the_same_program_gives_the_same_bits():
    assert run_python(PROGRAM, PYTHONHASHSEED="1") == run_python(PROGRAM, PYTHONHASHSEED="2")


def test_tuning_keeps_results_shows_progress_and_reports(rng, capsys):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 5))
    x = normal(rng, 2, 8, 8, 8)
    plan = pdlib.compile(model, x, tune=True)
    assert_close(plan(x), model(x))
    assert plan.explain().count("tuned: ") == 2
    assert "tuning" in capsys.readouterr().err


def test_tuning_passes_over_a_default_that_loses(rng):
    calls = []

    def sleepy(src, weights, bias, dst):
        calls.append(time.sleep(0.05))
        dst[...] = src @ weights.T + bias

    layer, x = nn.Linear(8, 8), normal(rng, 2, 8)
    with pdlib.register_implementation(
        "sleepy", lambda r: pdlib.numpy_kernel("sleepy", r, sleepy), kind="inner_product"
    ):
        plans = [pdlib.compile(layer, x, tune=tune) for tune in (False, True)]
    calls.clear()
    assert_close(plans[1](x), x @ np.asarray(layer.weight).T + layer.bias)
    assert len(calls) == 0
    plans[0](x)
    assert len(calls) == 1


def test_a_tall_inner_product_with_post_ops(rng, monkeypatch):
    monkeypatch.setattr(rewrites, "runtime", lambda: SimpleNamespace(version=(3, 2, 0), isa="avx512_core"))
    x, w, b, residual = normal(rng, 73, 1030), normal(rng, 70, 1030) / 32, normal(rng, 70), normal(rng, 73, 70)
    attr = pdlib.Attr(post_ops=[post_ops.Binary("add", residual, "residual"), post_ops.Eltwise("relu")])
    pd = pdlib.InnerProductFwdPD(x, w, b, prop_kind="forward_inference", attr=attr)
    assert pd.impl.startswith("matmul:")
    result = pd.create_primitive().execute(src=x, weights=w, bias=b, residual=residual)["dst"]
    assert_close(result, np.maximum(x.astype(float) @ w.T + b + residual, 0))


def test_a_tall_linear_layer_with_a_residual_and_an_activation_is_one_step(rng):
    layer, x, residual = nn.Linear(1030, 70), normal(rng, 73, 1030), normal(rng, 73, 70)
    plan = pdlib.compile(lambda x, residual: np.tanh(layer(x) + residual), x, residual)
    assert len(plan.steps) == 1
    assert_close(plan(x, residual), np.tanh(x.astype(float) @ np.asarray(layer.weight).T + layer.bias + residual))


def test_an_inner_product_can_run_as_a_matmul(rng):
    x, w, b = normal(rng, 5, 70), normal(rng, 130, 70), normal(rng, 130)
    pd = pdlib.InnerProductFwdPD(x, w, b, prop_kind="forward_inference")
    (matmul,) = [other for other in pd.alternatives() if other.impl.startswith("matmul:")]
    result = matmul.create_primitive().execute(src=x, weights=matmul.pack("weights", w), bias=b)["dst"]
    assert_close(result, x.astype(float) @ w.T + b)
