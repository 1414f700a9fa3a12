"""Concat, which has one pass, against float64."""

import numpy as np

import pdlib
from tests.kinds import cases, harness
from tests.kinds.harness import every_format


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.concat(rng), layout, data_type, only="forward_inference")


def test_forward_inference_in_int8(rng):
    harness.check_int8(rng, cases.concat(rng))


def test_concat_passes_over_empty_sources():
    srcs = {f"src_{index}": np.full((1, size), index, np.float32) for index, size in enumerate([0, 2, 0, 1])}
    for outputs in harness.run(pdlib.ConcatPD(list(srcs.values()), axis=-1), srcs):
        assert np.asarray(outputs["dst"]).tolist() == [[1, 1, 3]]
