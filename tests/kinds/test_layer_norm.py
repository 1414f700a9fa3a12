"""Layer normalization in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from tests.kinds import cases, harness, long_sums
from tests.kinds.harness import every_format


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.layer_norm(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.layer_norm(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.layer_norm(rng), layout, data_type, only="backward")


@pytest.mark.parametrize("length", [7, 768, 1000, 5000])
def test_layer_norm_of_a_constant_row_is_zero(length):
    x = np.float32([3.3, -0.1, 12345.6])[:, None].repeat(length, 1)
    for _, outputs in long_sums.results(pdlib.LayerNormFwdPD(x, epsilon=1e-12), src=x):
        np.testing.assert_allclose(outputs["dst"], 0, atol=1e-4)
