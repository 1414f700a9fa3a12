"""Group normalization in each pass, against float64."""

import pytest

import pdlib
from pdlib import MemoryDesc
from tests.kinds import cases, harness, reference
from tests.kinds.harness import every_format
from tests.support import assert_close, normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.group_norm(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.group_norm(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.group_norm(rng), layout, data_type, only="backward")


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_group_norm_far_from_zero(rng, layout):
    src = normal(rng, 2, 32, 8, 8) + 100
    with harness.slow_kernels_allowed():
        pd = pdlib.GroupNormFwdPD(MemoryDesc(src.shape, "f32", layout), groups=2)
    expected = reference.group_norm(src.astype(float), epsilon=1e-5, use_global_stats=False, groups=2)
    assert_close(pd.create_primitive().execute(src=src)["dst"], expected["dst"], 1e-4)
