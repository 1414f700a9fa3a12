"""Matmul and inner product on quantised operands, and who gets to see such requests."""

import re

import ml_dtypes
import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc
from pdlib.cpu.entry import Implementation
from pdlib.cpu.implementations import IMPLEMENTATIONS
from pdlib.cpu.runtime.state import runtime
from tests.attributes.products import random_case, values, wrong_kernels
from tests.attributes.support import needs
from tests.support import ROOT, assert_close, normal, run_python

GROUPED = Attr(scales={"weights": 3}, groups={"weights_scale": (32, 1)})


def grouped_problem():
    rng = np.random.default_rng(0)
    src, weights, scale = normal(rng, 5, 64), values(rng, (64, 48), "s4"), normal(rng, 2, 48)
    return {"src": src, "weights": weights, "weights_scale": scale}, src @ (weights.astype(float) * scale.repeat(32, 0))


def test_every_kernel_agrees_with_float64():
    answers = {seed: wrong_kernels(random_case(seed)) for seed in range(300)}
    assert {seed: wrong for seed, wrong in answers.items() if wrong} == {}
    assert sum(wrong is not None for wrong in answers.values()) >= (300 if runtime().version >= (3, 6) else 8)


@needs(3, 6)
def test_u8_times_s4_is_exact():
    rng = np.random.default_rng(0)
    src, weights = values(rng, (3, 5, 96), "u8"), values(rng, (3, 96, 32), "s4")
    dst = pdlib.MatmulPD(src, weights).create_primitive().execute(src=src, weights=weights)["dst"]
    assert np.array_equal(dst, src.astype(int) @ weights.astype(int))


@needs(3, 5)
def test_packed_weights_take_half_a_byte_each_and_bind():
    arguments, expected = grouped_problem()
    pd = pdlib.MatmulPD(arguments["src"], arguments["weights"], attr=GROUPED)
    packed, dst = pd.pack("weights", arguments["weights"]), pdlib.Memory(pd.md("dst"))
    assert packed.nbytes == np.prod(packed.md.padded_shape) // 2
    assert np.array_equal(np.asarray(packed).astype(int), arguments["weights"].astype(int))
    with pytest.raises(pdlib.LayoutError, match=r"whole byte.*pd\.pack"):
        pd.create_primitive().bind(**arguments, dst=dst)
    pd.create_primitive().bind(**arguments | {"weights": packed}, dst=dst)()
    assert_close(dst, expected)


@pytest.mark.skipif(runtime().version >= (3, 5), reason="needs an old oneDNN")
def test_an_old_library_names_the_version():
    arguments, _ = grouped_problem()
    with pytest.raises(pdlib.UnimplementedError, match=r"needs oneDNN 3\.5 or later: 3\.\d does not take s4 and u4"):
        pdlib.MatmulPD(arguments["src"], arguments["weights"], attr=GROUPED)


def test_a_registered_implementation_serves_what_it_names():
    def multiply(src, weights, weights_scale, dst):
        dst[...] = src @ (weights.astype(np.float32) * weights_scale.repeat(32, 0))

    def offer(request):
        return pdlib.numpy_kernel("mine", request, multiply)

    arguments, expected = grouped_problem()
    features = ["int4", "weight_only", "weight_groups"]
    with pdlib.register_implementation("mine", offer, kind="matmul", features=features):
        pd = pdlib.MatmulPD(arguments["src"], arguments["weights"], attr=GROUPED)
    assert (pd.impl, pd.request.features) == ("mine", set(features))
    assert_close(pd.create_primitive().execute(**arguments)["dst"], expected)


def test_an_entry_never_sees_a_feature_that_it_does_not_name():
    seen = []

    def offer(request):
        seen.append(request.features)
        raise pdlib.UnimplementedError("it only looks")

    IMPLEMENTATIONS.insert(0, Implementation("spy", offer, ["matmul"]))
    try:
        for seed in range(40):
            wrong_kernels(random_case(seed))
        pdlib.MatmulPD((2, 2), (2, 2))
    finally:
        del IMPLEMENTATIONS[0]
    assert set(seen) == {frozenset()}


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"scales": {"weights": 3}, "groups": {"weights_scale": (24, 1)}}, pdlib.ShapeError, "expected divisors"),
        ({"scales": {"weights": 2}, "groups": {"weights_scale": (32, 1)}}, pdlib.ArgumentError, "1 along axis 0"),
        ({"groups": {"weights_scale": (32, 1)}}, pdlib.ArgumentError, "that the attributes have"),
        ({"scales": {"weights": 3}, "groups": {"weights_scale": 32}}, pdlib.ArgumentError, "last two axes"),
        ({"scales": {"weights": 2}, "dtypes": {"weights_scale": "s8"}}, pdlib.DTypeError, "f32 or bf16"),
        ({"scales": {"dst": 2}}, pdlib.ArgumentError, "expected a mask"),
        ({"zero_points": {"src": 0}}, pdlib.DTypeError, "for a zero point"),
        ({"rounding_mode": "stochastic"}, pdlib.DTypeError, "for stochastic rounding"),
        ({"accumulation_mode": "fast"}, pdlib.ArgumentError, "accumulation_mode"),
    ],
)
def test_attributes_are_checked(fields, error, message):
    with pytest.raises(error, match=message):
        pdlib.MatmulPD((4, 64), MemoryDesc((64, 8), ml_dtypes.int4), attr=Attr(**fields))


@needs(3, 5)
def test_scales_of_another_shape_are_refused():
    arguments, _ = grouped_problem()
    primitive = pdlib.MatmulPD(arguments["src"], arguments["weights"], attr=GROUPED).create_primitive()
    with pytest.raises(pdlib.ShapeError, match=r"weights_scale: expected shape \(2, 48\), got \(48, 2\)"):
        primitive.execute(**arguments | {"weights_scale": arguments["weights_scale"].T})


def test_the_example():
    output = run_python((ROOT / "examples/11_compressed_weights.py").read_text(encoding="utf-8"))
    if runtime().version < (3, 5):
        assert "needs oneDNN 3.5 or later" in output
    else:
        assert [float(error) < 1e-3 for error in re.findall(r"differ by ([^;]+)", output)] == [True, True]
