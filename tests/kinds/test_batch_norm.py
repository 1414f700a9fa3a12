"""Batch normalization in each pass, against float64."""

import numpy as np

import pdlib
from tests.kinds import cases, harness, long_sums
from tests.kinds.harness import every_format
from tests.kinds.support import results
from tests.support import normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.batch_norm(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.batch_norm(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.batch_norm(rng), layout, data_type, only="backward")


def test_batch_variance_is_biased():
    outputs = results(pdlib.BatchNormFwdPD, {"src": np.arange(1, 5, dtype=np.float32).reshape(4, 1)})
    assert (outputs["mean"].item(), outputs["variance"].item()) == (2.5, 1.25)


def test_batch_norm_of_many_values_far_from_zero(rng):
    x = normal(rng, 32, 3, 224, 224) + np.float32(300)
    for _, outputs in long_sums.results(pdlib.BatchNormFwdPD(x), src=x):
        np.testing.assert_allclose(outputs["dst"].mean((0, 2, 3), float), 0, atol=1e-3)
        np.testing.assert_allclose(outputs["dst"].std((0, 2, 3), float), 1, atol=1e-3)


def test_a_fused_relu_keeps_both_passes_together_where_only_the_gradients_are_long_sums(rng):
    x, ones = normal(rng, 1, 2, 50_000), np.ones(2, np.float32)
    forward = pdlib.BatchNormFwdPD(x, shift=True, use_global_stats=True, fuse_relu=True)
    values = {"src": x, "mean": 0 * ones, "variance": ones}
    workspace = forward.create_primitive().execute(**values, shift=0 * ones)["workspace"]
    diff_dst = np.full_like(x, 0.7)
    for pd, outputs in long_sums.results(
        pdlib.BatchNormBwdPD(forward), **values, diff_dst=diff_dst, workspace=workspace
    ):
        long_sums.expect_sum(pd, "diff_shift", outputs["diff_shift"], diff_dst * (x > 0), (0, 2))
