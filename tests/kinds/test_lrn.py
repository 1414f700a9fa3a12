"""Local response normalization in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from tests.kinds import cases, harness
from tests.kinds.harness import every_format
from tests.kinds.support import dst
from tests.support import assert_close


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.lrn(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.lrn(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.lrn(rng), layout, data_type, only="backward")


@pytest.mark.parametrize(("size", "expected"), [(3, [0.375, 0.352941, 0.5625]), (2, [1 / 1.5, 2 / 3.5, 3 / 7.5])])
def test_known_answers(size, expected):
    src = np.reshape([1, 2, 3], (1, 3, 1, 1))
    assert_close(dst(pdlib.LrnFwdPD, src, local_size=size, alpha=1, beta=1, k=1).ravel(), expected)
