"""PReLU in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc
from tests.kinds import cases, harness
from tests.kinds.harness import every_format
from tests.support import normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.prelu(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.prelu(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.prelu(rng), layout, data_type, only="backward")


@pytest.mark.parametrize("tag", ["cadB4b", "aBcd4b"])
def test_prelu_writes_nothing_behind_a_padded_block(rng, tag):
    md = MemoryDesc((2, 3, 1, 5), "u8", tag)
    values = {"src": rng.integers(1, 9, md.shape, np.uint8), "weights": normal(rng, *md.shape)}
    with harness.slow_kernels_allowed():
        pd = pdlib.PreluFwdPD(md, md.shape)
    for kernel in [pd, *pd.alternatives()]:
        block = np.full(md.nbytes + 64, 171, np.uint8)
        dst = pdlib.Memory._wrap(kernel.md("dst"), block[: md.nbytes])
        kernel.create_primitive().execute(**values, dst=dst)
        assert np.array_equal(dst, values["src"])
        assert (block[md.nbytes :] == 171).all()
