"""Reorder, which has one pass, against float64.

Conversions between types are in tests/core/test_memory.py.
"""

import numpy as np
import pytest

import pdlib
from tests.kinds import cases, harness
from tests.kinds.harness import every_format


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.reorder(rng), layout, data_type, only="forward_inference")


@pytest.mark.parametrize("source", ["bf16", "f16", "s32", "u8"])
@pytest.mark.parametrize("target", ["bf16", "f16", "s32", "u8"])
@pytest.mark.parametrize("has_sum", [False, True])
def test_every_pair_of_types_takes_scales_and_zero_points(rng, source, target, has_sum):
    src, dst = pdlib.MemoryDesc((4, 6), source, "ab"), pdlib.MemoryDesc((4, 6), target, "ba")
    shifted = [name for name, md in (("src", src), ("dst", dst)) if md.dtype.kind in "iu" and not has_sum]
    chain = [pdlib.post_ops.Sum()] * has_sum
    attr = pdlib.Attr(scales={"src": 2}, zero_points=dict.fromkeys(shifted, 0), post_ops=chain)
    values, previous = rng.integers(3, 30, (2, 4, 6))
    scale = np.arange(1, 7, dtype=np.float32)
    arguments = {"src": values.astype(src.dtype), "src_scale": scale} | {f"{name}_zero_point": 3 for name in shifted}
    expected = (values - 3 * ("src" in shifted)) * scale + 3 * ("dst" in shifted) + has_sum * previous
    pd = pdlib.ReorderPD(src, dst, attr=attr)
    for kernel in (pd, *pd.alternatives()):
        result = kernel.create_primitive().execute(**arguments, dst=previous.astype(dst.dtype))["dst"]
        assert np.array_equal(np.asarray(result).astype(float), expected), kernel.impl
