"""Softmax in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc
from tests.kinds import cases, harness, reference
from tests.kinds.harness import every_format
from tests.support import normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.softmax(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.softmax(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.softmax(rng), layout, data_type, only="backward")


@pytest.mark.parametrize("data_type", ["s8", "u8"])
@pytest.mark.parametrize(("tag", "axis"), [("aBc16b", 1), ("Abc16a", 0)])
def test_softmax_into_a_padded_block_of_int8(rng, data_type, tag, axis):
    src = 20 * normal(rng, 3, 19, 2)  # far enough apart for a 1 among the zeros
    mds = [MemoryDesc(src.shape, each, tag) for each in ("f32", data_type)]
    with harness.slow_kernels_allowed():
        pd = pdlib.SoftmaxFwdPD(*mds, axis=axis)
    expected = reference.softmax(src.astype(float), axis=axis, algorithm="accurate")
    for kernel in [pd, *pd.alternatives()]:
        dst = kernel.create_primitive().execute(src=src)["dst"]
        np.testing.assert_allclose(np.asarray(dst), expected, atol=0.51)
