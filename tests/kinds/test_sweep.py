"""A quick part of the sweeps, and proof that they reach each of pdlib's own kernels in each of its passes."""

import importlib
import sys

import pytest

from pdlib.cpu.codegen.target import target
from pdlib.desc.op import FORWARD
from tests.core.isolation import THREAD_SETTINGS, supervise
from tests.kinds import cases, planned

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time need Linux")

ONE_PASS, BOTH_WAYS = ("forward_inference",), (*FORWARD, "backward")
OF_A_PRODUCT = (*FORWARD, "backward_data", "backward_weights")
MET_BY_ANY_REQUESTS = {
    **dict.fromkeys(("batch_normalization", "group_normalization", "layer_normalization"), BOTH_WAYS),
    **dict.fromkeys(("eltwise", "lrn", "prelu", "shuffle", "softmax"), BOTH_WAYS),
    **dict.fromkeys(("binary", "concat", "reduction", "sum"), ONE_PASS),
}
MET_BY_AIMED_REQUESTS = {
    **{f"winograd_{tile}x{tile}": OF_A_PRODUCT for tile in (2, 3, 4)},
    **dict.fromkeys(("product_dots", "product_in_place", "product_transposed"), ONE_PASS),
    **dict.fromkeys(("product_packed", "depthwise"), FORWARD),
    **dict.fromkeys(("pooling", "image_average"), BOTH_WAYS),
    "product_copied": (*ONE_PASS, "backward_data", "backward_weights"),
    "product_packed_u8_words": ONE_PASS * target().has_vnni,
    "product_packed_bf16_words": ONE_PASS * target().has_bf16,
}


@needs_linux
@pytest.mark.parametrize(
    ("module", "count", "words", "kernels"),
    [
        ("tests.kinds.sweep", 5 * len(cases.KINDS), (), MET_BY_ANY_REQUESTS),
        ("tests.kinds.sweep", 2 * len(THREAD_SETTINGS) * len(cases.AIMED), ("small", "aimed"), MET_BY_AIMED_REQUESTS),
        ("tests.kinds.sweep", 3 * len(cases.KINDS), ("thin",), {}),
        ("tests.rnn.sweep", 21, ("small", "aimed"), {"rnn": BOTH_WAYS}),
    ],
    ids=["any", "aimed", "thin", "rnn"],
)
def test_random_shapes_layouts_and_threads(module, count, words, kernels):
    outcome = supervise(module, 0, count, *words)
    assert not outcome.failures, "\n".join(outcome.failures)
    assert outcome.completed == count
    wanted = {f"pdlib:{name} {prop_kind}" for name, prop_kinds in kernels.items() for prop_kind in prop_kinds}
    assert sorted(wanted - outcome.kernels.keys()) == []


@needs_linux
def test_dilated_and_overlapping_convolutions_in_plans():
    outcome = supervise("tests.kinds.sweep", 0, 32, "planned")
    assert not outcome.failures, "\n".join(outcome.failures)
    wanted = {f"{adapter} before {ending}" for adapter in planned.ADAPTERS for ending in planned.ENDINGS}
    assert wanted - outcome.kernels.keys() == {"phases before residual"}  # it takes no operands


@pytest.mark.parametrize("draw", [*cases.KINDS, cases.reorder], ids=lambda draw: draw.__name__)
def test_each_kind_has_a_file_with_a_test_named_after_each_pass(rng, draw):
    module = importlib.import_module(f"tests.kinds.test_{draw.__name__.removeprefix('weighted_')}")
    assert not [prop_kind for prop_kind in draw(rng).prop_kinds if not hasattr(module, f"test_{prop_kind}")]
