"""Relative errors in the tails of functions, and long sums, through every kernel that a descriptor offers."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from pdlib.desc.post_ops import ELTWISE_DEFAULTS
from tests.kinds import harness, long_sums, reference
from tests.kinds.long_sums import expect, results
from tests.support import normal

MAGNITUDES = np.concatenate(
    [np.geomspace(1e-30, 1e-3, 50), np.geomspace(1e-3, 80, 400), 1 + np.linspace(-0.1, 0.1, 50)]
)


def arguments_of(algorithm):
    return np.float32(MAGNITUDES if algorithm in ("log", "sqrt") else [*-MAGNITUDES, *MAGNITUDES])


@np.errstate(over="ignore")
def expect_function(pd, actual, function, x):
    """Right to 1e-5 of itself, beyond what moving `x` by a few of its last bits would change."""
    wanted, moved = function(x.astype(float)), function(x.astype(float) * (1 + 5e-7))
    expect(pd, "the result", actual.ravel(), wanted, 1e-5 * np.abs(wanted) + np.abs(moved - wanted) + 1e-35)


def usual(algorithm):
    return lambda x: reference.eltwise(x, algorithm, *ELTWISE_DEFAULTS[algorithm])


@pytest.mark.parametrize("algorithm", reference.SLOPES)
def test_a_function_and_its_gradient_keep_their_relative_error(algorithm):
    x = arguments_of(algorithm)
    forward = pdlib.EltwiseFwdPD(x, algorithm=algorithm)
    for pd, outputs in results(forward, src=x):
        expect_function(pd, outputs["dst"], usual(algorithm), x)
    for pd, outputs in results(pdlib.EltwiseBwdPD(forward), src=x, diff_dst=np.ones_like(x)):
        expect_function(pd, outputs["diff_src"], reference.SLOPES[algorithm], x)


@pytest.mark.parametrize("algorithm", reference.SLOPES)
def test_a_post_op_keeps_its_relative_error(algorithm):
    x, one = arguments_of(algorithm)[:, None], np.ones((1, 1), np.float32)
    pd = pdlib.MatmulPD(x, one, attr=Attr(post_ops=[post_ops.Eltwise(algorithm)]))
    expect_function(
        pd, np.asarray(pd.create_primitive().execute(src=x, weights=one)["dst"]), usual(algorithm), x.ravel()
    )


def test_softplus_of_very_negative_numbers():
    x = np.float32([-15, -20])
    for _, outputs in results(pdlib.EltwiseFwdPD(x, algorithm="soft_relu"), src=x):
        np.testing.assert_allclose(outputs["dst"], [3.059e-7, 2.061e-9], rtol=1e-3)


def test_the_gradient_of_a_power_neither_underflows_nor_overflows():
    x = np.float32([0, 1e-20, 2, 1e20])
    backward = pdlib.EltwiseBwdPD(pdlib.EltwiseFwdPD(x, algorithm="pow", beta=2.5))
    for _, outputs in results(backward, src=x, diff_dst=np.ones_like(x)):
        np.testing.assert_allclose(outputs["diff_src"], 2.5 * x.astype(float) ** 1.5, rtol=1e-5)


def test_relu_gives_a_positive_zero():
    x = np.float32([-3, -1e-30, -0.5])
    for pd, outputs in results(pdlib.EltwiseFwdPD(x, algorithm="relu"), src=x):
        assert not np.signbit(outputs["dst"]).any(), pd


@pytest.mark.parametrize("algorithm", ["max", "min"])
def test_an_extreme_keeps_nan_and_infinity(algorithm):
    x = np.float32([[np.nan, 1, 2], [1, 2, np.nan], [-np.inf] * 3, [np.inf] * 3])
    for _, outputs in results(pdlib.ReductionPD(x, algorithm=algorithm, axis=1), src=x):
        np.testing.assert_array_equal(outputs["dst"].ravel(), [np.nan, np.nan, -np.inf, np.inf])


def test_batch_norm_of_many_values_far_from_zero(rng):
    x = normal(rng, 32, 3, 224, 224) + np.float32(300)
    for _, outputs in results(pdlib.BatchNormFwdPD(x), src=x):
        np.testing.assert_allclose(outputs["dst"].mean((0, 2, 3), float), 0, atol=1e-3)
        np.testing.assert_allclose(outputs["dst"].std((0, 2, 3), float), 1, atol=1e-3)


@pytest.mark.parametrize(("value", "side"), [(0.7, 2048), (1, 4200)])  # a sum of ones stops growing at 4096 ** 2
def test_the_average_of_a_huge_image(value, side):
    x = np.full((1, 1, side, side), value, np.float32)
    for _, outputs in results(pdlib.PoolingFwdPD(x, algorithm="avg_include_padding", kernel=side), src=x):
        assert outputs["dst"].item() == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("length", [7, 768, 1000, 5000])
def test_layer_norm_of_a_constant_row_is_zero(length):
    x = np.float32([3.3, -0.1, 12345.6])[:, None].repeat(length, 1)
    for _, outputs in results(pdlib.LayerNormFwdPD(x, epsilon=1e-12), src=x):
        np.testing.assert_allclose(outputs["dst"], 0, atol=1e-4)


def test_a_fused_relu_keeps_both_passes_together_where_only_the_gradients_are_long_sums(rng):
    x, ones = normal(rng, 1, 2, 50_000), np.ones(2, np.float32)
    forward = pdlib.BatchNormFwdPD(x, shift=True, use_global_stats=True, fuse_relu=True)
    values = {"src": x, "mean": 0 * ones, "variance": ones}
    workspace = forward.create_primitive().execute(**values, shift=0 * ones)["workspace"]
    diff_dst = np.full_like(x, 0.7)
    for pd, outputs in results(pdlib.BatchNormBwdPD(forward), **values, diff_dst=diff_dst, workspace=workspace):
        long_sums.expect_sum(pd, "diff_shift", outputs["diff_shift"], diff_dst * (x > 0), (0, 2))


@pytest.mark.parametrize("layout", ["ncw", "nwc", "nCw8c"])
def test_a_long_bias_gradient_in_any_layout(rng, layout):
    dy = long_sums.draw_values(rng, (2, 11, 20_000), "offset")
    with harness.slow_kernels_allowed():
        long_sums.convolution(dy, MemoryDesc(dy.shape, "f32", layout), dy)


@pytest.mark.parametrize("checker", long_sums.CHECKS, ids=lambda checker: checker.__name__)
@pytest.mark.parametrize("style", long_sums.STYLES)
@pytest.mark.parametrize("shape", [(1, 16, 60), (1, 4, 1000), (2, 4, 30_000)], ids=str)
def test_sums_keep_their_digits(rng, checker, style, shape):
    long_sums.check(rng, checker, shape, style, "any")
