"""One request for each known fault of oneDNN, run on every kernel that pdlib offers for it."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc
from pdlib.desc.post_ops import Binary, Eltwise, Sum
from tests.kinds import harness, reference
from tests.kinds.cases import Case
from tests.support import assert_close, normal, run_python


def window(rank, **options):
    return {"strides": (1,) * rank, "dilations": (1,) * rank, "padding": [(0, 0)] * rank} | options


def convolution(src, weights, **options):
    options = window(len(src) - 2, groups=1) | options
    return Case("Convolution", reference.convolution, {"src": src, "weights": weights}, options)


def deconvolution(src, weights, **options):
    options = window(len(src) - 2, groups=1, output_padding=(0,) * (len(src) - 2)) | options
    return Case("Deconvolution", reference.deconvolution, {"src": src, "weights": weights}, options)


def pooling(src, algorithm, kernel, **options):
    options = window(len(kernel), algorithm=algorithm, kernel=kernel, ceil_mode=False) | options
    return Case("Pooling", reference.pooling, {"src": src}, options)


def lrn(src, local_size):
    options = {"algorithm": "across_channels", "local_size": local_size, "alpha": 1.5, "beta": 0.75, "k": 1.0}
    return Case("Lrn", reference.lrn, {"src": src}, options)


def normalization(name, formula, inputs, **options):
    return Case(name, formula, inputs, {"epsilon": 1e-5, "use_global_stats": False} | options)


def inner_product(src, outputs):
    return Case("InnerProduct", reference.inner_product, {"src": src, "weights": (outputs, *src[1:])})


def matmul(src, weights):
    return Case("Matmul", reference.matmul, {"src": src, "weights": weights})


def resampling(src, dst):
    return Case("Resampling", reference.resampling, {"src": src}, {"dst": dst, "algorithm": "linear"})


def eltwise(src, algorithm):
    return Case("Eltwise", reference.eltwise, {"src": src}, {"algorithm": algorithm, "alpha": 0.0, "beta": 0.0})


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


def test_int8_pooling_on_a_partial_vector(rng):
    harness.check_int8(rng, pooling((1, 17, 2), "avg_exclude_padding", (1,)))


def test_a_bf16_kernel_longer_than_the_image(rng):
    if "bf16" not in pdlib.info().dtypes:
        pytest.skip("this CPU has no bf16 products")
    harness.check(rng, convolution((2, 32, 1), (2, 32, 3), strides=(2,), padding=[(2, 1)]), data_type="bf16")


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


@pytest.mark.parametrize(("channels", "groups"), [(3, 3), (2, 1), (5, 1)])
@pytest.mark.parametrize("is_full", [False, True])
def test_int8_post_ops_on_a_partial_vector(rng, channels, groups, is_full):
    case = convolution((2, channels, 37), (channels, channels // groups, 1), groups=groups)
    values = {name: (2 * rng.integers(0, 9, shape)).astype(np.int8) for name, shape in case.inputs.items()}
    values["src"], dst = values["src"].astype(np.uint8), case.expected(values)["dst"]
    operand = rng.uniform(1, 2, dst.shape if is_full else (1, channels, 1)).astype(np.float32)
    pd = case.describe(values, attr=Attr(post_ops=[Sum(), Binary("mul", operand), Eltwise("abs")]))
    for kernel in [pd, *pd.alternatives()]:
        for outputs in harness.run(kernel, values | {"operand": operand, "previous": np.ones(dst.shape, np.float32)}):
            assert_close(outputs["dst"], (dst + 1) * operand)


@pytest.mark.parametrize(
    ("shape", "tag", "operand"),
    [
        ((3, 16, 3, 7), "bacd", (1, 16, 1, 1)),
        ((2, 3, 8, 13), "aBcd8b", (1, 1, 1, 13)),
        ((3, 17, 1), "abc", (1, 17, 1)),
        ((1, 2, 37), "acb", (1, 1, 37)),
    ],
)
def test_broadcast_post_ops_on_a_binary(rng, shape, tag, operand):
    values, md = {"src_0": normal(rng, *shape), "src_1": normal(rng, *shape)}, MemoryDesc(shape, "f32", tag)
    values["operand"] = normal(rng, *operand)
    with harness.slow_kernels_allowed():
        pd = pdlib.BinaryPD(md, md, algorithm="add", attr=Attr(post_ops=[Binary("mul", operand)]))
    for kernel in [pd, *pd.alternatives()]:
        for outputs in harness.run(kernel, values):
            assert_close(outputs["dst"], (values["src_0"] + values["src_1"]) * values["operand"])


@pytest.mark.parametrize(("shape", "axis"), [((2_000_000,), 0), ((1_000_003,), 0), ((500_000, 2), 0)])
def test_long_sums_keep_their_digits(shape, axis):
    src = np.full(shape, 0.1, np.float32)
    pd = pdlib.ReductionPD(MemoryDesc.from_array(src), algorithm="mean", axis=axis)
    assert_close(pd.create_primitive().execute(src=src)["dst"], np.full(pd.md("dst").shape, 0.1))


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


@pytest.mark.parametrize("data_type", ["s8", "u8"])
@pytest.mark.parametrize(("tag", "axis"), [("aBc16b", 1), ("Abc16a", 0)])
def test_softmax_into_a_padded_block_of_int8(rng, data_type, tag, axis):
    src = 20 * normal(rng, 3, 19, 2)  # far enough apart for a 1 among the zeros
    mds = [MemoryDesc(src.shape, each, tag) for each in ("f32", data_type)]
    with harness.slow_kernels_allowed():
        pd = pdlib.SoftmaxFwdPD(*mds, axis=axis)
    expected = reference.softmax(src.astype(float), axis=axis, algorithm="accurate")
    for kernel in [pd, *pd.alternatives()]:
        dst = kernel.create_primitive().execute(src=src)["dst"]
        np.testing.assert_allclose(np.asarray(dst), expected, atol=0.51)


@pytest.mark.parametrize("tag", ["cadB4b", "aBcd4b"])
def test_prelu_writes_nothing_behind_a_padded_block(rng, tag):
    md = MemoryDesc((2, 3, 1, 5), "u8", tag)
    values = {"src": rng.integers(1, 9, md.shape, np.uint8), "weights": normal(rng, *md.shape)}
    with harness.slow_kernels_allowed():
        pd = pdlib.PreluFwdPD(md, md.shape)
    for kernel in [pd, *pd.alternatives()]:
        block = np.full(md.nbytes + 64, 171, np.uint8)
        dst = pdlib.Memory._wrap(kernel.md("dst"), block[: md.nbytes])
        kernel.create_primitive().execute(**values, dst=dst)
        assert np.array_equal(dst, values["src"])
        assert (block[md.nbytes :] == 171).all()


@pytest.mark.parametrize(
    ("case", "tag"),
    [
        (Case("Softmax", reference.softmax, {"src": (2, 8, 1, 8)}, {"axis": 3, "algorithm": "log"}), "badc"),
        (Case("Softmax", reference.softmax, {"src": (3, 10, 2, 4)}, {"axis": 3, "algorithm": "accurate"}), "cabd"),
        (eltwise((3, 19, 1), "logistic"), "Bac8b"),
    ],
)
def test_outer_axes_in_an_unusual_order(rng, monkeypatch, case, tag):
    monkeypatch.setattr(harness, "laid_out", lambda rng, shape, dtype, layout: MemoryDesc(shape, dtype, tag))
    harness.check(rng, case)


def test_an_average_of_unaligned_pixels_before_avx():
    code = """
        import itertools, numpy as np, pdlib
        block = np.ones(3 * 4 * 8 + 4, np.float32)
        for start, channels in itertools.product(range(4), range(1, 9)):
            src = block[start : start + 12 * channels].reshape(3, 4, channels).transpose(0, 2, 1)
            pd = pdlib.PoolingFwdPD(pdlib.MemoryDesc.from_array(src), algorithm="avg_exclude_padding", kernel=(2,))
            for kernel in [pd, *pd.alternatives()]:
                assert (np.asarray(kernel.create_primitive().execute(src=src)["dst"]) == 1).all()
    """
    run_python(code, ONEDNN_MAX_CPU_ISA="SSE41")


@pytest.mark.parametrize(
    ("case", "tags"),
    [
        (inner_product((2, 16, 7), 5), {"src": "aBc16b", "weights": "cBa16b"}),
        (inner_product((3, 16, 2, 5), 5), {"src": "aBcd8b", "weights": "Bcda8b"}),
        (inner_product((17, 1, 5), 5), {"weights": "caB16b"}),
        (inner_product((1, 19), 5), {"src": "ba", "weights": "ab"}),
        (convolution((2, 16, 5, 7), (70, 16, 1, 1)), {"src": "abcd", "weights": "bcda", "dst": "abcd"}),
        (convolution((17, 16, 1, 3), (70, 16, 1, 1)), {"src": "abcd", "weights": "ABcd8b8a", "dst": "abcd"}),
    ],
)
def test_pinned_weights(rng, monkeypatch, case, tags):
    def pins(rng, arrays, layout):
        formats = {name: tags.get(name.removeprefix("diff_"), "any") for name in arrays}
        return {name: MemoryDesc(array.shape, array.dtype, formats[name]) for name, array in arrays.items()}

    monkeypatch.setattr(harness, "_pins", pins)
    harness.check(rng, case)


@pytest.mark.parametrize("tag", ["aBcd8b", "aBcd16b"])
def test_a_blocked_source_keeps_a_fast_inner_product(tag):
    assert not pdlib.InnerProductFwdPD(MemoryDesc((8, 64, 7, 7), "f32", tag), (100, 64, 7, 7)).choice.is_slow
