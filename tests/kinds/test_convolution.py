"""Convolution in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.kinds import cases, harness, long_sums
from tests.kinds.fixed import (
    convolution,
)
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import ONE_TO_FIVE, dst, results
from tests.support import assert_close, normal


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.convolution(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.convolution(rng), layout, data_type, only="forward_training")


@every_format
def test_backward_data(rng, layout, data_type):
    harness.check(rng, cases.convolution(rng), layout, data_type, only="backward_data")


@every_format
def test_backward_weights(rng, layout, data_type):
    harness.check(rng, cases.convolution(rng), layout, data_type, only="backward_weights")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.convolution(rng), layout)


@pytest.mark.parametrize("repeat", range(6))
def test_forward_inference_quantised(rng, repeat):
    harness.check_quantised(rng, cases.convolution(rng))


@pytest.mark.parametrize("draw", [cases.winograd, cases.depthwise])
def test_every_pass_of_winograd_and_depthwise(rng, draw):
    harness.check(rng, draw(rng))


def test_broadcast_weights():
    weights = np.broadcast_to(np.float32(1), (2, 1, 1, 1))
    assert dst(pdlib.ConvolutionFwdPD, np.ones((1, 1, 1, 1)), weights).ravel().tolist() == [1, 1]


def test_padded_channels_stay_hidden():
    weights = np.arange(22, dtype=np.float32).reshape(22, 1, 1, 1) * np.ones((3, 3), np.float32)
    expected = np.broadcast_to(9 * weights[None, :, 0, :1, :1], (1, 22, 6, 6))
    np.testing.assert_array_equal(dst(pdlib.ConvolutionFwdPD, np.ones((1, 1, 8, 8)), weights), expected, strict=True)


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


def test_odd_weights_on_an_s8_source_are_exact_or_refused():
    try:
        result = results(
            pdlib.ConvolutionFwdPD, {"src": np.full((1, 4, 1), -7, "i1"), "weights": np.full((1, 4, 1), 3, "i1")}
        )
    except pdlib.UnimplementedError as refusal:
        assert "even" in str(refusal)
    else:
        assert result["dst"].item() == -84


def test_a_bf16_kernel_longer_than_the_image(rng):
    harness.check(rng, convolution((2, 32, 1), (2, 32, 3), strides=(2,), padding=[(2, 1)]), data_type="bf16")


@pytest.mark.parametrize(("channels", "groups"), [(3, 3), (2, 1), (5, 1)])
@pytest.mark.parametrize("is_full", [False, True])
def test_int8_post_ops_on_a_partial_vector(rng, channels, groups, is_full):
    case = convolution((2, channels, 37), (channels, channels // groups, 1), groups=groups)
    values = {name: (2 * rng.integers(0, 9, shape)).astype(np.int8) for name, shape in case.inputs.items()}
    values["src"], dst = values["src"].astype(np.uint8), case.expected(values)["dst"]
    operand = rng.uniform(1, 2, dst.shape if is_full else (1, channels, 1)).astype(np.float32)
    pd = case.describe(
        values, attr=Attr(post_ops=[post_ops.Sum(), post_ops.Binary("mul", operand), post_ops.Eltwise("abs")])
    )
    for kernel in [pd, *pd.alternatives()]:
        for outputs in harness.run(kernel, values | {"operand": operand, "previous": np.ones(dst.shape, np.float32)}):
            assert_close(outputs["dst"], (dst + 1) * operand)


@pytest.mark.parametrize("layout", ["ncw", "nwc", "nCw8c"])
def test_a_long_bias_gradient_in_any_layout(rng, layout):
    dy = long_sums.draw_values(rng, (2, 11, 20_000), "offset")
    with harness.slow_kernels_allowed():
        long_sums.convolution(dy, MemoryDesc(dy.shape, "f32", layout), dy)
