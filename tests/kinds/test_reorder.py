"""Reorder, which has one pass, against float64.

Conversions between types are in tests/core/test_memory.py.
"""

from tests.kinds import cases, harness
from tests.kinds.harness import every_format


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.reorder(rng), layout, data_type, only="forward_inference")
