"""One request for each known fault of oneDNN, run on every kernel that pdlib offers for it.

These tables span the kinds. A fault that needs a test of its own is in its kind's file.
"""

import pytest

from pdlib import Attr, MatmulPD, MemoryDesc
from pdlib.desc.post_ops import Binary
from tests.kinds import harness, reference
from tests.kinds.cases import Case
from tests.kinds.fixed import (
    convolution,
    deconvolution,
    eltwise,
    inner_product,
    lrn,
    matmul,
    normalization,
    pooling,
    resampling,
)
from tests.support import assert_close, normal

ONLY_PADDING = {"dilations": (3,), "padding": [(2, 2)]}
FLOAT_CASES = {
    "narrow strided 1x1": convolution((2, 3, 8, 8), (16, 3, 1, 1), strides=(2, 2)),
    "narrow strided 1x1, transposed": deconvolution((3, 5, 2), (24, 5, 1), strides=(3,), output_padding=(2,)),
    "kernel deeper than the image": convolution(
        (1, 17, 3, 3, 1), (12, 17, 5, 1, 5), strides=(3, 1, 3), padding=[(4, 1), (0, 0), (3, 1)]
    ),
    "output padding of a stride": deconvolution((2, 4, 5), (3, 4, 2), dilations=(3,), output_padding=(2,)),
    "one output of an inner product": inner_product((3, 3, 2, 7), 1),
    "ceil mode": pooling((2, 5, 6), "avg_include_padding", (3,), strides=(2,), padding=[(1, 1)], ceil_mode=True),
    "maximum of padding": pooling((2, 3, 2), "max", (2,), **ONLY_PADDING),
    "average of padding": pooling((2, 3, 2), "avg_exclude_padding", (2,), **ONLY_PADDING),
    "even lrn": lrn((2, 16, 3, 3), 4),
    "lrn of one channel": lrn((2, 16, 5, 8), 1),
    "lrn on a partial vector": lrn((2, 17, 7, 18), 7),
    "lrn workspaces": lrn((3, 48, 2, 2), 5),
    "flat group norm": normalization("GroupNorm", reference.group_norm, {"src": (3, 24), "shift": (24,)}, groups=2),
    "layer norm with shift": normalization("LayerNorm", reference.layer_norm, {"src": (3, 5, 8), "shift": (8,)}),
    "partly broadcast slopes": Case("Prelu", reference.prelu, {"src": (1, 3, 18, 8), "weights": (1, 3, 18, 1)}),
    "one pixel": resampling((2, 48, 1), (2, 48, 1)),
    "nothing reduced": Case(
        "Reduction", reference.reduction, {"src": (3, 1)}, {"algorithm": "norm_lp_sum", "axis": (1,)}
    ),
    "gradient of round": eltwise((3, 5), "round"),
}


@pytest.mark.parametrize("layout", ["any", "plain", "channels_last"])
@pytest.mark.parametrize("name", FLOAT_CASES)
def test_floats(rng, name, layout):
    harness.check(rng, FLOAT_CASES[name], layout)


@pytest.mark.parametrize("dst", [MemoryDesc((5, 1), type_, strides=(2, 1)) for type_ in ("f32", "s32")])
def test_int8_into_one_column_with_gaps(rng, dst):
    values = {"src": rng.integers(9, size=(5, 7), dtype="u1"), "weights": rng.integers(-9, 9, (7, 1), "i1")}
    values["bias"] = rng.integers(9, size=(5, 1)).astype("f4")
    for names in (("src", "weights"), values):
        with harness.slow_kernels_allowed():
            pd = MatmulPD(**{name: MemoryDesc.from_array(values[name]) for name in names}, dst=dst)
        expected = values["src"] @ values["weights"] + values["bias"] * ("bias" in names)
        for kernel in [pd, *pd.alternatives()]:
            for outputs in harness.run(kernel, values):
                assert_close(outputs["dst"], expected)


def test_a_bias_for_one_column_of_a_transposed_batch(rng):
    case = Case("Matmul", reference.matmul, {"src": (2, 5, 7), "weights": (2, 7, 1), "bias": (1, 5, 1)})
    harness.check(rng, case, {"src": "acb"})


def test_bf16_of_one_plane_under_a_deeper_kernel(rng):
    case = convolution((1, 1, 1, 5, 5), (3, 1, 3, 2, 3), padding=[(1, 1)] * 3)
    harness.check(rng, case, "channels_last", "bf16")


@pytest.mark.parametrize(
    "case",
    [
        pooling((2, 16, 5, 5), "max", (2, 2)),
        normalization("BatchNorm", reference.batch_norm, {"src": (2, 32, 3, 3)}, fuse_relu=True),
        lrn((2, 32, 3, 3), 5),
    ],
    ids=lambda case: case.name,
)
@pytest.mark.parametrize("layouts", [("channels_last", "blocked16"), ("blocked8", "channels_last"), ("any", "plain")])
def test_a_workspace_serves_other_layouts(rng, case, layouts):
    harness.check(rng, case, layouts[0], backward_layout=layouts[1])


@pytest.mark.parametrize(
    "case",
    [
        Case("Softmax", reference.softmax, {"src": (2, 3, 2)}, {"axis": 0, "algorithm": "accurate"}),
        Case("Prelu", reference.prelu, {"src": (2, 24, 3, 3), "weights": (1, 24, 1, 1)}),
        normalization("LayerNorm", reference.layer_norm, {"src": (3, 3, 5), "scale": (5,)}),
        lrn((2, 5, 3, 2), 3),
        inner_product((1, 16), 1),
        inner_product((2, 32), 3),
    ],
    ids=lambda case: case.name,
)
def test_tensors_in_different_layouts(rng, case):
    for _ in range(6):
        harness.check(rng, case, "mixed")


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        (eltwise((2, 8, 3), "tanh"), "any"),
        (resampling((2, 16, 4, 5), (2, 16, 3, 7)), "any"),
        (
            convolution((1, 5, 3, 8), (5, 1, 3, 2), dilations=(2, 1), padding=[(4, 2), (0, 0)], groups=5),
            "channels_last",
        ),
        (deconvolution((2, 5, 1), (32, 5, 3), strides=(2,), padding=[(0, 2)]), "any"),
        (Case("Matmul", reference.matmul, {"src": (3, 3, 2, 3), "weights": (1, 3, 3, 32)}), "mixed"),
        (pooling((3, 32, 7, 4), "max", (2, 3)), "any"),
        (pooling((3, 32, 7, 4), "max", (2, 3)), "plain"),
        (Case("Matmul", reference.matmul, {"src": (2, 1, 17), "weights": (2, 17, 48)}), "channels_last"),
    ],
)
def test_post_ops(rng, case, layout):
    for _ in range(6):
        harness.check_post_ops(rng, case, layout)


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        (deconvolution((2, 12, 7, 5), (3, 12, 1, 1), strides=(2, 2)), "any"),
        (deconvolution((2, 3, 37), (16, 3, 3), strides=(3,), padding=[(1, 0)], output_padding=(2,)), "any"),
        (deconvolution((1, 3, 2, 2), (1, 3, 3, 1), strides=(3, 1)), "plain"),
        (convolution((2, 48, 1, 3, 3), (384, 1, 2, 1, 3), padding=[(1, 0), (0, 0), (2, 2)], groups=48), "any"),
        (convolution((3, 1, 4, 4), (5, 1, 3, 2)), "plain"),
        (inner_product((1, 3, 5, 13), 1), "any"),
    ],
)
def test_int8(rng, case, layout):
    for _ in range(6):
        harness.check_quantised(rng, case, layout)


@pytest.mark.parametrize("weights", ["any", "abc", "cba"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("kind", [convolution, deconvolution])
def test_int8_data_of_one_pixel(rng, kind, groups, weights):
    case = kind((2, 6, 1), (10, 6 // groups, 1), groups=groups)
    harness.check_integer_product(rng, case, {"src": "abc", "weights": weights, "dst": "abc"})


@pytest.mark.parametrize(
    ("case", "operand"),
    [
        (inner_product((3, 16), 70), MemoryDesc((1, 70), strides=(140, 2))),
        (inner_product((17, 16), 16), MemoryDesc((1, 16), "f32", "AB16b16a")),
        (convolution((2, 16, 3, 3), (16, 16, 2, 2)), MemoryDesc((1, 16, 1, 1), "f32", "Abcd16a")),
        (pooling((3, 19, 3), "max", (2,)), MemoryDesc((3, 19, 2), strides=(79, 4, 2))),
        (pooling((3, 19, 3), "max", (2,)), MemoryDesc((1, 19, 1), strides=(76, 4, 1))),
        (pooling((3, 16, 3), "max", (2,)), MemoryDesc((3, 16, 2), "f32", "abc")),
        (matmul((1, 3, 2, 5), (1, 3, 5, 70)), MemoryDesc((1, 3, 2, 1), "f32", "acdb")),
        (matmul((2, 19, 2, 5), (2, 19, 5, 16)), MemoryDesc((1, 1, 2, 16), "f32", "Abcd16a")),
    ],
)
def test_an_operand_with_gaps_or_in_another_order(rng, case, operand):
    values = harness.draw_inputs(rng, case) | {"operand": normal(rng, *operand.shape)}
    with harness.slow_kernels_allowed():
        pd = case.describe(case.inputs, attr=Attr(post_ops=[Binary("add", operand)]))
    for kernel in [pd, *pd.alternatives()]:
        for outputs in harness.run(kernel, values):
            assert_close(outputs["dst"], case.expected(values)["dst"] + values["operand"])


@pytest.mark.parametrize(
    ("case", "tag"),
    [
        (Case("Softmax", reference.softmax, {"src": (2, 8, 1, 8)}, {"axis": 3, "algorithm": "log"}), "badc"),
        (Case("Softmax", reference.softmax, {"src": (3, 10, 2, 4)}, {"axis": 3, "algorithm": "accurate"}), "cabd"),
        (eltwise((3, 19, 1), "logistic"), "Bac8b"),
    ],
)
def test_outer_axes_in_an_unusual_order(rng, case, tag):
    harness.check(rng, case, {"src": tag, "dst": tag})


@pytest.mark.parametrize(
    ("case", "tags"),
    [
        (inner_product((2, 16, 7), 5), {"src": "aBc16b", "weights": "cBa16b"}),
        (inner_product((3, 16, 2, 5), 5), {"src": "aBcd8b", "weights": "Bcda8b"}),
        (inner_product((17, 1, 5), 5), {"weights": "caB16b"}),
        (inner_product((1, 19), 5), {"src": "ba", "weights": "ab"}),
        (inner_product((2, 4, 2), 3), {"src": "bac", "weights": "bac"}),
        (convolution((2, 16, 5, 7), (70, 16, 1, 1)), {"src": "abcd", "weights": "bcda", "dst": "abcd"}),
        (convolution((17, 16, 1, 3), (70, 16, 1, 1)), {"src": "abcd", "weights": "ABcd8b8a", "dst": "abcd"}),
    ],
)
def test_pinned_weights(rng, case, tags):
    harness.check(rng, case, tags)
