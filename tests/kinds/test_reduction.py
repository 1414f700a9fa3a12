"""Reduction, which has one pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.kinds import cases, harness, long_sums
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import zeros
from tests.support import assert_close


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.reduction(rng), layout, data_type, only="forward_inference")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.reduction(rng), layout)


@pytest.mark.parametrize("algorithm", cases.REDUCTIONS)
def test_every_algorithm(rng, algorithm):
    harness.check(rng, cases.reduction(rng, algorithm))


@pytest.mark.parametrize(("chain", "expected"), [([], 0), ([post_ops.Eltwise("linear", 2, 1)], 1)])
def test_the_sum_of_nothing(chain, expected):
    pd = pdlib.ReductionPD((2, 0), algorithm="sum", axis=1, attr=Attr(post_ops=chain))
    for outputs in harness.run(pd, zeros(pd.inputs)):
        assert np.asarray(outputs["dst"]).tolist() == [[expected]] * 2


@pytest.mark.parametrize(("shape", "axis"), [((2_000_000,), 0), ((1_000_003,), 0), ((500_000, 2), 0)])
def test_long_sums_keep_their_digits(shape, axis):
    src = np.full(shape, 0.1, np.float32)
    pd = pdlib.ReductionPD(MemoryDesc.from_array(src), algorithm="mean", axis=axis)
    assert_close(pd.create_primitive().execute(src=src)["dst"], np.full(pd.md("dst").shape, 0.1))


@pytest.mark.parametrize("algorithm", ["max", "min"])
def test_an_extreme_keeps_nan_and_infinity(algorithm):
    x = np.float32([[np.nan, 1, 2], [1, 2, np.nan], [-np.inf] * 3, [np.inf] * 3])
    for _, outputs in long_sums.results(pdlib.ReductionPD(x, algorithm=algorithm, axis=1), src=x):
        np.testing.assert_array_equal(outputs["dst"].ravel(), [np.nan, np.nan, -np.inf, np.inf])
