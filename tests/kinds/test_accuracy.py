"""Relative errors in the tails of functions, and long sums, through every kernel that a descriptor offers."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, post_ops
from pdlib.desc.post_ops import ELTWISE_DEFAULTS
from tests.kinds import long_sums, reference
from tests.kinds.long_sums import expect, results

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


@pytest.mark.parametrize("checker", long_sums.CHECKS, ids=lambda checker: checker.__name__)
@pytest.mark.parametrize("style", long_sums.STYLES)
@pytest.mark.parametrize("shape", [(1, 16, 60), (1, 4, 1000), (2, 4, 30_000)], ids=str)
def test_sums_keep_their_digits(rng, checker, style, shape):
    long_sums.check(rng, checker, shape, style, "any")
