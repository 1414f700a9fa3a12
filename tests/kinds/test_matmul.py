"""Matmul, which has one pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.kinds import cases, harness
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import zeros
from tests.support import assert_close, normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.matmul(rng), layout, data_type, only="forward_inference")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.matmul(rng), layout)


@pytest.mark.parametrize("repeat", range(6))
def test_forward_inference_quantised(rng, repeat):
    harness.check_quantised(rng, cases.matmul(rng))


def test_transposed_matmul_operands_are_bound_as_they_are(rng):
    src, weights, result = normal(rng, 7, 5).T, normal(rng, 9, 7).T, np.empty((5, 9), np.float32)
    pd = pdlib.MatmulPD(*map(MemoryDesc.from_array, (src, weights)), dst=MemoryDesc.from_array(result))
    pd.create_primitive().bind(src=src, weights=weights, dst=result)()
    assert_close(result, src @ weights)


def test_an_operand_of_lower_rank_lines_up_with_the_last_axes(rng):
    tensors = {"src": normal(rng, 3, 3, 3), "weights": normal(rng, 3, 3)}
    operand = normal(rng, 3)
    pd = pdlib.MatmulPD(**tensors, attr=Attr(post_ops=[post_ops.Binary("add", operand)]))
    result = pd.create_primitive().execute(**tensors, operand=operand)["dst"]
    assert_close(result, tensors["src"] @ tensors["weights"] + operand)


def test_a_product_of_nothing_ignores_zero_points():
    attr = Attr(zero_points={"src": 0, "weights": 0})
    pd = pdlib.MatmulPD(MemoryDesc((2, 0), "u8"), MemoryDesc((0, 2), "s8"), attr=attr)
    result = pd.create_primitive().execute(**zeros(pd.inputs) | {"src_zero_point": 3, "weights_zero_point": 2})
    assert np.asarray(result["dst"]).tolist() == [[0, 0], [0, 0]]
