"""Resampling in each pass, against float64."""

from tests.kinds import cases, harness
from tests.kinds.harness import every_format, usual_layouts


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.resampling(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.resampling(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.resampling(rng), layout, data_type, only="backward")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.resampling(rng), layout)


def test_forward_inference_in_int8(rng):
    harness.check_int8(rng, cases.resampling(rng))
