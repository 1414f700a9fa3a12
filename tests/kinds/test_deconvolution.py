"""Deconvolution in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from tests.kinds import cases, harness
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import dst


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.deconvolution(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.deconvolution(rng), layout, data_type, only="forward_training")


@every_format
def test_backward_data(rng, layout, data_type):
    harness.check(rng, cases.deconvolution(rng), layout, data_type, only="backward_data")


@every_format
def test_backward_weights(rng, layout, data_type):
    harness.check(rng, cases.deconvolution(rng), layout, data_type, only="backward_weights")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.deconvolution(rng), layout)


@pytest.mark.parametrize("repeat", range(6))
def test_forward_inference_quantised(rng, repeat):
    harness.check_quantised(rng, cases.deconvolution(rng))


@pytest.mark.parametrize(
    ("kernel", "padding", "expected"),
    [(1, "same", [1, 0, 2, 0]), (4, "same", [1, 3, 3, 2]), (4, "causal", [1, 1, 3, 3])],
)
def test_named_padding_multiplies_a_deconvolutions_size(kernel, padding, expected):
    weights = np.ones((1, 1, kernel), np.float32)
    assert dst(pdlib.DeconvolutionFwdPD, [[[1, 2]]], weights, strides=2, padding=padding).ravel().tolist() == expected
