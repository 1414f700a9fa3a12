"""Element-wise functions in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib.desc.post_ops import ELTWISE_DEFAULTS
from tests.kinds import cases, harness, long_sums
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import dst


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.eltwise(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.eltwise(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.eltwise(rng), layout, data_type, only="backward")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.eltwise(rng), layout)


@pytest.mark.parametrize("algorithm", ELTWISE_DEFAULTS)
def test_every_algorithm_in_every_pass(rng, algorithm):
    harness.check(rng, cases.eltwise(rng, algorithm))


@pytest.mark.parametrize(
    "algorithm", [name for name in ELTWISE_DEFAULTS if name.startswith(harness.KINKED) or "use_dst" in name]
)
def test_backward_in_bf16_beside_kinks_and_from_dst(rng, algorithm):
    case = cases.eltwise(rng, algorithm)
    case.inputs["src"] = (3, 19, 5)
    harness.check(rng, case, data_type="bf16", only="backward")


def test_relu_and_clip_turn_nan_into_zero():
    for algorithm in ("relu", "clip"):
        assert dst(
            pdlib.EltwiseFwdPD, [np.nan, 0.5, -3], algorithm=algorithm, prop_kind="forward_inference"
        ).tolist() == [0, 0.5, 0]


def test_elu_with_alpha_zero_is_a_relu_that_keeps_nan():
    result = dst(pdlib.EltwiseFwdPD, [np.nan, 1.5, -3, np.inf], algorithm="elu", alpha=0)
    np.testing.assert_array_equal(result, [np.nan, 1.5, 0, np.inf])


def test_softplus_of_very_negative_numbers():
    x = np.float32([-15, -20])
    for _, outputs in long_sums.results(pdlib.EltwiseFwdPD(x, algorithm="soft_relu"), src=x):
        np.testing.assert_allclose(outputs["dst"], [3.059e-7, 2.061e-9], rtol=1e-3)


def test_the_gradient_of_a_power_neither_underflows_nor_overflows():
    x = np.float32([0, 1e-20, 2, 1e20])
    backward = pdlib.EltwiseBwdPD(pdlib.EltwiseFwdPD(x, algorithm="pow", beta=2.5))
    for _, outputs in long_sums.results(backward, src=x, diff_dst=np.ones_like(x)):
        np.testing.assert_allclose(outputs["diff_src"], 2.5 * x.astype(float) ** 1.5, rtol=1e-5)


def test_relu_gives_a_positive_zero():
    x = np.float32([-3, -1e-30, -0.5])
    for pd, outputs in long_sums.results(pdlib.EltwiseFwdPD(x, algorithm="relu"), src=x):
        assert not np.signbit(outputs["dst"]).any(), pd
