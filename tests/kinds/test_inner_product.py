"""Inner product in each pass, against float64.

tests/core/test_inner_product.py goes through the rest of its descriptors.
"""

import pytest

import pdlib
from pdlib import MemoryDesc
from tests.kinds import cases, harness
from tests.kinds.harness import every_format, usual_layouts


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.inner_product(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.inner_product(rng), layout, data_type, only="forward_training")


@every_format
def test_backward_data(rng, layout, data_type):
    harness.check(rng, cases.inner_product(rng), layout, data_type, only="backward_data")


@every_format
def test_backward_weights(rng, layout, data_type):
    harness.check(rng, cases.inner_product(rng), layout, data_type, only="backward_weights")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.inner_product(rng), layout)


@pytest.mark.parametrize("repeat", range(6))
def test_forward_inference_quantised(rng, repeat):
    harness.check_quantised(rng, cases.inner_product(rng))


@pytest.mark.parametrize("tag", ["aBcd8b", "aBcd16b"])
def test_a_blocked_source_keeps_a_fast_inner_product(tag):
    assert not pdlib.InnerProductFwdPD(MemoryDesc((8, 64, 7, 7), "f32", tag), (100, 64, 7, 7)).choice.is_slow
