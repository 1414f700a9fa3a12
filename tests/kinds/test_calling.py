"""Every kind and pass takes its arguments as users hold them: in any strides, in place, and in their own axis order."""

import numpy as np
import pytest

from pdlib import Memory
from tests.kinds import cases, harness
from tests.support import assert_close, views


def each(draws):
    return pytest.mark.parametrize("draw", draws, ids=lambda draw: draw.__name__)


def passes(rng, case):
    """Each pass of `case` as a primitive, with its inputs and its outputs."""
    values = harness.draw_inputs(rng, case)
    forward = case.describe(values)
    values["diff_dst"] = rng.standard_normal(forward.md("dst").shape, np.float32)
    for pd in [forward, *(backward_class(forward) for backward_class in case.backward_classes)]:
        primitive, inputs = pd.create_primitive(), {name: values[name] for name in pd.inputs}
        outputs = primitive.execute(**inputs)
        outputs = {name: memory if name == "workspace" else np.asarray(memory) for name, memory in outputs.items()}
        values |= outputs
        yield primitive, inputs, outputs


@each(cases.KINDS)
def test_any_strides_one_argument_at_a_time(rng, draw):
    for primitive, inputs, outputs in passes(rng, draw(rng)):
        for name in list((inputs | outputs).keys() - {"workspace", *(f"src_{index}" for index in range(2, 18))}):
            original = inputs[name] if name in inputs else np.full_like(outputs[name], np.nan)
            for style, view in views(original).items():
                if name in outputs and style == "read_only":
                    continue
                results = primitive.execute(**inputs | {name: view})
                np.testing.assert_array_equal(view, original if name in inputs else outputs[name], f"{name}, {style}")
                for output in outputs.keys() - {"workspace"}:
                    np.testing.assert_array_equal(results[output], outputs[output], f"{name}, {style}")


@each(
    [
        cases.eltwise,
        cases.softmax,
        cases.binary,
        cases.weighted_sum,
        cases.batch_norm,
        cases.layer_norm,
        cases.group_norm,
    ]
)
@pytest.mark.parametrize("repeat", range(3))
def test_in_place(rng, draw, repeat):
    for primitive, inputs, outputs in passes(rng, draw(rng)):
        output = "dst" if "dst" in outputs else "diff_src"
        name = next(name for name in ("diff_dst", "src", "src_0") if name in inputs)
        shared = np.broadcast_to(inputs[name], outputs[output].shape).copy()
        primitive.execute(**inputs | {output: shared} | ({name: shared} if shared.shape == inputs[name].shape else {}))
        assert_close(shared, outputs[output])


@each([cases.convolution, cases.deconvolution, cases.pooling, cases.lrn, cases.batch_norm, cases.group_norm])
def test_arrays_in_the_users_axis_order(rng, draw):
    while len((case := draw(rng)).inputs["src"]) < 4:
        pass
    inputs = harness.draw_inputs(rng, case)
    spatial, held = "dhw"[5 - inputs["src"].ndim :], dict(inputs)
    held["src"] = Memory.from_array(np.moveaxis(inputs["src"], 1, -1).copy(), f"n{spatial}c")
    if "weights" in inputs:
        held["weights"] = Memory.from_array(np.moveaxis(inputs["weights"], (0, 1), (-1, -2)).copy(), f"{spatial}io")
    with harness.slow_kernels_allowed():
        pd = case.describe(held | {"src": held["src"].md})
    assert_close(pd.create_primitive().execute(**held)["dst"], case.expected(inputs)["dst"])
