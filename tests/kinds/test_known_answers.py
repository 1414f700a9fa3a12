"""Small inputs whose results are known without a reference."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.kinds import harness, reference
from tests.support import assert_close, normal

ONE_TO_FIVE = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)


def results(pd_class, tensors, **options):
    outputs = pd_class(**tensors, **options).create_primitive().execute(**tensors)
    return {name: np.asarray(memory) for name, memory in outputs.items() if name != "workspace"}


def dst(pd_class, src, weights=None, **options):
    tensors = {"src": np.asarray(src, np.float32)} | ({} if weights is None else {"weights": weights})
    return results(pd_class, tensors, **options)["dst"]


def test_broadcast_weights():
    weights = np.broadcast_to(np.float32(1), (2, 1, 1, 1))
    assert dst(pdlib.ConvolutionFwdPD, np.ones((1, 1, 1, 1)), weights).ravel().tolist() == [1, 1]


def test_padded_channels_stay_hidden():
    weights = np.arange(22, dtype=np.float32).reshape(22, 1, 1, 1) * np.ones((3, 3), np.float32)
    expected = np.broadcast_to(9 * weights[None, :, 0, :1, :1], (1, 22, 6, 6))
    np.testing.assert_array_equal(dst(pdlib.ConvolutionFwdPD, np.ones((1, 1, 8, 8)), weights), expected, strict=True)


@pytest.mark.parametrize(
    "describe",
    [
        lambda src: pdlib.ConvolutionFwdPD(src, (16, 16, 1, 1)),
        lambda src: pdlib.PoolingFwdPD(src, kernel=1),
        lambda src: pdlib.BatchNormFwdPD(src),
    ],
)
def test_strides_of_single_axes_do_not_change_the_kernel(describe):
    odd, dense = MemoryDesc((1, 16, 1, 1), strides=(16, 1, 16, 16)), MemoryDesc((1, 16, 1, 1), "f32", "nchw")
    assert describe(odd).impl == describe(dense).impl


def test_residual_in_another_layout_twice(rng):
    src, weights, residual = (
        normal(rng, 2, 8, 6, 6),
        normal(rng, 16, 8, 1, 1),
        np.asfortranarray(normal(rng, 2, 16, 6, 6)),
    )
    before, attr = residual.copy(), Attr(post_ops=[post_ops.Binary("add", residual, "r"), post_ops.Eltwise("relu")])
    primitive = pdlib.ConvolutionFwdPD(src, weights, attr=attr).create_primitive()
    expected = np.maximum(np.einsum("nchw,oc->nohw", src, weights[..., 0, 0]) + residual, 0)
    for _ in range(2):
        assert_close(primitive.execute(src=src, weights=weights, r=residual)["dst"], expected)
    np.testing.assert_array_equal(residual, before)


@pytest.mark.parametrize(("kernel", "padding", "expected"), [(2, 0, [1.5, 3.5, 5]), (4, 1, [1.5, 3.5, 3])])
def test_ceil_mode_counts_only_the_padding_asked_for(kernel, padding, expected):
    options = {"algorithm": "avg_include_padding", "strides": 2, "ceil_mode": True}
    assert_close(dst(pdlib.PoolingFwdPD, ONE_TO_FIVE, kernel=kernel, padding=padding, **options).ravel(), expected)


def test_ceil_mode_starts_no_window_in_the_padding():
    assert dst(pdlib.PoolingFwdPD, ONE_TO_FIVE, kernel=2, strides=2, padding=1, ceil_mode=True).tolist() == [
        [[1, 3, 5]]
    ]


@pytest.mark.parametrize(
    ("kernel", "options", "expected"),
    [
        (3, {"padding": "same", "dilations": 2}, [4, 6, 9, 6, 8]),
        (2, {"padding": "causal", "dilations": 2}, [1, 2, 4, 6, 8]),
        (2, {"padding": "valid", "dilations": 2}, [4, 6, 8]),
        (2, {"padding": "same", "strides": 2}, [3, 7, 5]),
        (3, {"padding": "same", "strides": 2, "dilations": 2}, [4, 9, 8]),
    ],
)
def test_named_padding(kernel, options, expected):
    weights = np.ones((1, 1, kernel), np.float32)
    assert dst(pdlib.ConvolutionFwdPD, ONE_TO_FIVE, weights, **options).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("kernel", "padding", "expected"),
    [(1, "same", [1, 0, 2, 0]), (4, "same", [1, 3, 3, 2]), (4, "causal", [1, 1, 3, 3])],
)
def test_named_padding_multiplies_a_deconvolutions_size(kernel, padding, expected):
    weights = np.ones((1, 1, kernel), np.float32)
    assert dst(pdlib.DeconvolutionFwdPD, [[[1, 2]]], weights, strides=2, padding=padding).ravel().tolist() == expected


@pytest.mark.parametrize(("size", "expected"), [(3, [0.375, 0.352941, 0.5625]), (2, [1 / 1.5, 2 / 3.5, 3 / 7.5])])
def test_lrn(size, expected):
    src = np.reshape([1, 2, 3], (1, 3, 1, 1))
    assert_close(dst(pdlib.LrnFwdPD, src, local_size=size, alpha=1, beta=1, k=1).ravel(), expected)


def test_batch_variance_is_biased():
    outputs = results(pdlib.BatchNormFwdPD, {"src": np.arange(1, 5, dtype=np.float32).reshape(4, 1)})
    assert (outputs["mean"].item(), outputs["variance"].item()) == (2.5, 1.25)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_group_norm_far_from_zero(rng, layout):
    src = normal(rng, 2, 32, 8, 8) + 100
    with harness.slow_kernels_allowed():
        pd = pdlib.GroupNormFwdPD(MemoryDesc(src.shape, "f32", layout), groups=2)
    expected = reference.group_norm(src.astype(float), epsilon=1e-5, use_global_stats=False, groups=2)
    assert_close(pd.create_primitive().execute(src=src)["dst"], expected["dst"], 1e-4)


@pytest.mark.parametrize(
    ("pd_class", "src", "weights"), [(pdlib.MatmulPD, (1, 2), (2, 1)), (pdlib.ConvolutionFwdPD, (1, 2, 1), (1, 2, 1))]
)
def test_int8_products_are_exact_or_refused(pd_class, src, weights):
    try:
        result = results(pd_class, {"src": np.full(src, 255, np.uint8), "weights": np.full(weights, 127, np.int8)})
    except pdlib.UnimplementedError as refusal:
        assert "VNNI" in str(refusal)
    else:
        assert result["dst"].item() == 64770


def test_odd_weights_on_an_s8_source_are_exact_or_refused():
    try:
        result = results(
            pdlib.ConvolutionFwdPD, {"src": np.full((1, 4, 1), -7, "i1"), "weights": np.full((1, 4, 1), 3, "i1")}
        )
    except pdlib.UnimplementedError as refusal:
        assert "even" in str(refusal)
    else:
        assert result["dst"].item() == -84


def test_relu_and_clip_turn_nan_into_zero():
    for algorithm in ("relu", "clip"):
        assert dst(
            pdlib.EltwiseFwdPD, [np.nan, 0.5, -3], algorithm=algorithm, prop_kind="forward_inference"
        ).tolist() == [0, 0.5, 0]


def test_elu_with_alpha_zero_is_a_relu_that_keeps_nan():
    result = dst(pdlib.EltwiseFwdPD, [np.nan, 1.5, -3, np.inf], algorithm="elu", alpha=0)
    np.testing.assert_array_equal(result, [np.nan, 1.5, 0, np.inf])


@pytest.mark.parametrize("dilations", [1, 2])
def test_max_pooling_skips_nan_and_starts_from_the_lowest_float(dilations):
    src = [[[np.nan, 2, 2], [-np.inf] * 3]]
    result = dst(pdlib.PoolingFwdPD, src, kernel=3 if dilations == 1 else 2, dilations=dilations)
    assert result.ravel().tolist() == [2, np.finfo(np.float32).min]


@pytest.mark.parametrize("dilations", [1, 2])
def test_the_first_of_equal_maxima_takes_the_gradient(dilations):
    forward = pdlib.PoolingFwdPD((1, 1, 4), kernel=3 if dilations == 1 else 2, dilations=dilations)
    workspace = forward.create_primitive().execute(src=np.ones((1, 1, 4), np.float32))["workspace"]
    backward = pdlib.PoolingBwdPD(forward).create_primitive()
    diff_src = backward.execute(diff_dst=np.float32([[[np.inf, 2]]]), workspace=workspace)["diff_src"]
    assert np.ravel(diff_src).tolist() == [np.inf, 2, 0, 0]


@pytest.mark.parametrize("algorithm", reference.BINARY)
def test_either_source_of_a_binary_broadcasts(algorithm):
    row, table = np.float32([1, 2, 4]), np.float32([[2, 2, 2], [1, 4, 8]])
    for first, second in [(row, table), (table, row), (row, table[:, :1])]:
        result = results(pdlib.BinaryPD, {"src_0": first, "src_1": second}, algorithm=algorithm)["dst"]
        np.testing.assert_array_equal(result, reference.binary(first, second, algorithm))


@pytest.mark.parametrize("shape", [(1, 3), (2, 3)])
def test_scales_of_a_binary(shape):
    first, second = np.full(shape, 8, np.int8), np.full((2, 3), 3, np.uint8)
    pd = pdlib.BinaryPD(first, second, (2, 3), algorithm="sub", attr=Attr(scales={"src_0": 0, "src_1": 0}))
    for kernel in [pd, *pd.alternatives()]:
        result = kernel.create_primitive().execute(src_0=first, src_1=second, src_0_scale=0.5, src_1_scale=2.0)
        assert np.asarray(result["dst"]).tolist() == [[-2] * 3] * 2


def test_transposed_matmul_operands_are_bound_as_they_are(rng):
    src, weights, result = normal(rng, 7, 5).T, normal(rng, 9, 7).T, np.empty((5, 9), np.float32)
    pd = pdlib.MatmulPD(*map(MemoryDesc.from_array, (src, weights)), dst=MemoryDesc.from_array(result))
    pd.create_primitive().bind(src=src, weights=weights, dst=result)()
    assert_close(result, src @ weights)


def test_an_operand_of_lower_rank_lines_up_with_the_last_axes(rng):
    tensors = {"src": normal(rng, 3, 3, 3), "weights": normal(rng, 3, 3)}
    operand = normal(rng, 3)
    pd = pdlib.MatmulPD(**tensors, attr=Attr(post_ops=[post_ops.Binary("add", operand)]))
    result = pd.create_primitive().execute(**tensors, operand=operand)["dst"]
    assert_close(result, tensors["src"] @ tensors["weights"] + operand)
