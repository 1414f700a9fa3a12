"""Sum, which has one pass, against float64."""

from tests.kinds import cases, harness
from tests.kinds.harness import every_format


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.weighted_sum(rng), layout, data_type, only="forward_inference")


def test_forward_inference_in_int8(rng):
    harness.check_int8(rng, cases.weighted_sum(rng))
