"""Binary, which has one pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.kinds import cases, harness, reference
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import results
from tests.support import assert_close, normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.binary(rng), layout, data_type, only="forward_inference")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.binary(rng), layout)


def test_forward_inference_in_int8(rng):
    harness.check_int8(rng, cases.binary(rng))


@pytest.mark.parametrize("algorithm", reference.BINARY)
def test_every_algorithm(rng, algorithm):
    harness.check(rng, cases.binary(rng, algorithm))


@pytest.mark.parametrize("algorithm", reference.BINARY)
def test_either_source_of_a_binary_broadcasts(algorithm):
    row, table = np.float32([1, 2, 4]), np.float32([[2, 2, 2], [1, 4, 8]])
    for first, second in [(row, table), (table, row), (row, table[:, :1])]:
        result = results(pdlib.BinaryPD, {"src_0": first, "src_1": second}, algorithm=algorithm)["dst"]
        np.testing.assert_array_equal(result, reference.binary(first, second, algorithm))


@pytest.mark.parametrize("shape", [(1, 3), (2, 3)])
def test_scales_of_a_binary(shape):
    first, second = np.full(shape, 8, np.int8), np.full((2, 3), 3, np.uint8)
    pd = pdlib.BinaryPD(first, second, (2, 3), algorithm="sub", attr=Attr(scales={"src_0": 0, "src_1": 0}))
    for kernel in [pd, *pd.alternatives()]:
        result = kernel.create_primitive().execute(src_0=first, src_1=second, src_0_scale=0.5, src_1_scale=2.0)
        assert np.asarray(result["dst"]).tolist() == [[-2] * 3] * 2


@pytest.mark.parametrize(
    ("shape", "tag", "operand"),
    [
        ((3, 16, 3, 7), "bacd", (1, 16, 1, 1)),
        ((2, 3, 8, 13), "aBcd8b", (1, 1, 1, 13)),
        ((3, 17, 1), "abc", (1, 17, 1)),
        ((1, 2, 37), "acb", (1, 1, 37)),
    ],
)
def test_broadcast_post_ops_on_a_binary(rng, shape, tag, operand):
    values, md = {"src_0": normal(rng, *shape), "src_1": normal(rng, *shape)}, MemoryDesc(shape, "f32", tag)
    values["operand"] = normal(rng, *operand)
    with harness.slow_kernels_allowed():
        pd = pdlib.BinaryPD(md, md, algorithm="add", attr=Attr(post_ops=[post_ops.Binary("mul", operand)]))
    for kernel in [pd, *pd.alternatives()]:
        for outputs in harness.run(kernel, values):
            assert_close(outputs["dst"], (values["src_0"] + values["src_1"]) * values["operand"])
