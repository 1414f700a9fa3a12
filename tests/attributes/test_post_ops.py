"""Prelu, Depthwise and a Sum with a zero point; zero points by channel; dropout and the modes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from pdlib.desc.dtypes import DTYPES
from tests.attributes.products import pick, values
from tests.attributes.support import needs, results
from tests.support import assert_close, normal


def windows(image, size, stride=1, padding=0):
    padded = np.pad(image.astype(float), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def convolve(image, weights, padding=0):
    return np.einsum("nchwij,ocij->nohw", windows(image, weights.shape[-1], 1, padding), weights.astype(float))


def convolution_problem(rng, src_type, weights_type):
    """An image, weights, and the padding that keeps the size."""
    channels, outputs, size = pick(rng, [3, 16, 20]), pick(rng, [1, 8, 19, 32]), pick(rng, [1, 3])
    weights = values(rng, (outputs, channels, size, size), weights_type)
    return values(rng, (2, channels, 5, 6), src_type), weights & -2 if weights_type == "s8" else weights, size // 2


@pytest.mark.parametrize("seed", range(24))
def test_prelu_after_a_convolution(seed):
    rng = np.random.default_rng(seed)
    src, weights, padding = convolution_problem(rng, *pick(rng, [("f32", "f32"), ("u8", "s8")]))
    exact = convolve(src, weights, padding)
    slope = normal(rng, *pick(rng, [(1,), (len(weights), 1, 1), (len(weights), 1, 1), (6,), exact.shape]))
    pd = pdlib.ConvolutionFwdPD(src, weights, padding=padding, attr=Attr(post_ops=[post_ops.Prelu(slope)]))
    for result in results(pd, src=src, weights=weights, slope=slope):
        assert_close(result["dst"], np.where(exact > 0, exact, exact * slope))


def test_prelu_after_a_binary():
    first, second, slope = normal(np.random.default_rng(0), 3, 4, 9)
    pd = pdlib.BinaryPD(first, second, algorithm="add", attr=Attr(post_ops=[post_ops.Prelu(slope)]))
    for result in results(pd, src_0=first, src_1=second, slope=slope):
        assert_close(result["dst"], (first + second) * np.where(first + second > 0, 1, slope))


@pytest.mark.parametrize("seed", range(32))
def test_zero_points_of_a_convolution(seed):
    rng = np.random.default_rng(seed)
    src, weights, padding = convolution_problem(rng, pick(rng, ["u8", "s8"]), "s8")
    masks = {"src": pick(rng, [0, 2]), "dst": pick(rng, [0, 2])}
    src_point = values(rng, src.shape[1] if masks["src"] else 1, "s32")
    dst_point = values(rng, len(weights) if masks["dst"] else 1, "s32")
    exact = convolve(src - src_point[:, None, None], weights, padding) / 512
    held, has_sum = values(rng, exact.shape, "s8"), rng.random() < 0.6
    exact += has_sum * 0.5 * (held - 7.0) + dst_point[:, None, None]
    attr = Attr(post_ops=[post_ops.Sum(0.5, 7)] * has_sum, zero_points=masks, scales={"weights": 0})
    pd = pdlib.ConvolutionFwdPD(src, weights, dst=held, padding=padding, attr=attr)
    arguments = {"src_zero_point": src_point, "dst_zero_point": dst_point, "weights_scale": np.float32([1 / 512])}
    for result in results(pd, src=src, weights=weights, dst=held, **arguments):
        assert np.abs(result["dst"] - exact.clip(-128, 127)).max() <= 0.51


@pytest.mark.parametrize(("channels", "stride", "has_bias"), [(16, 1, True), (5, 2, False), (1, 2, True)])
def test_depthwise(channels, stride, has_bias):
    rng = np.random.default_rng(0)
    src, weights, taps = normal(rng, 2, 8, 7, 6), normal(rng, channels, 8, 1, 1), normal(rng, channels, 1, 3, 3)
    between = np.maximum(convolve(src, weights), 0)
    exact = np.einsum("nchwij,cij->nchw", windows(between, 3, stride, 1), taps[:, 0])
    held, bias = normal(rng, *exact.shape), normal(rng, channels) * has_bias
    chain = [post_ops.Eltwise("relu"), post_ops.Depthwise(3, stride, 1, has_bias), post_ops.Sum()]
    pd = pdlib.ConvolutionFwdPD(src, weights, dst=MemoryDesc.from_array(held), attr=Attr(post_ops=chain))
    arguments = {"depthwise_weights": taps} | ({"depthwise_bias": bias} if has_bias else {})
    for result in results(pd, src=src, weights=weights, dst=held, **arguments):
        assert_close(result["dst"], exact + bias[:, None, None] + held)


def test_depthwise_is_checked():
    attr = Attr(post_ops=[post_ops.Depthwise(stride=2)])
    with pytest.raises(pdlib.ShapeError, match=r"dst: expected shape \(1, 4, 3, 3\) after"):
        pdlib.ConvolutionFwdPD((1, 4, 6, 6), (4, 4, 1, 1), dst=(1, 4, 6, 6), attr=attr)
    with pytest.raises(pdlib.ArgumentError, match="only after a convolution"):
        pdlib.MatmulPD((2, 2), (2, 2), attr=attr)


@needs(3, 6)
@pytest.mark.parametrize("layout", ["any", "ab", "ba"])
@pytest.mark.parametrize("function", [None, "gelu_erf"])
def test_dropout(layout, function):
    src, weights = np.abs(normal(np.random.default_rng(0), 2, 64, 64)) + 1
    attr = Attr(dropout=True, post_ops=[post_ops.Eltwise(function)] if function else [])
    primitive = pdlib.MatmulPD(src, weights, dst=MemoryDesc((64, 64), "f32", layout), attr=attr).create_primitive()

    def run(seed, probability=0.25):
        outputs = primitive.execute(src=src, weights=weights, dropout_probability=probability, dropout_seed=seed)
        return np.asarray(outputs["dst"]), np.asarray(outputs["dropout_mask"])

    dst, mask = run(1)
    assert_close(dst, src.astype(float) @ weights * mask / 0.75)
    assert abs(mask.mean() - 0.75) < 0.03
    assert np.array_equal(mask, run(1)[1]) and not np.array_equal(mask, run(2)[1])
    with pytest.raises(pdlib.ArgumentError, match="dropout_probability: expected a number from 0 to 1"):
        run(1, np.float32([1.5]))


@pytest.mark.parametrize("data_type", ["bf16", "f16"])
@pytest.mark.parametrize("value", [1.0012, -0.9993])
def test_stochastic_rounding_is_unbiased_and_follows_its_seed(data_type, value):
    src, weights = np.ones((128, 1), np.float32), np.full((1, 128), value, np.float32)
    src, weights = np.tile(src, 2).astype(DTYPES[data_type]), np.float32([[1] * 128, [0] * 128]) * np.sign(value)
    weights[1] = value - np.sign(value)
    weights = weights.astype(DTYPES[data_type])
    try:
        primitive = pdlib.MatmulPD(src, weights, attr=Attr(rounding_mode="stochastic")).create_primitive()
    except pdlib.UnimplementedError:
        pytest.skip(f"this CPU has no {data_type} product")
    first, again, other = (
        np.asarray(primitive.execute(src=src, weights=weights, rounding_seed=seed)["dst"], float) for seed in (1, 1, -2)
    )
    assert len(np.unique(first)) == 2 and abs(first.mean() - value) < np.ptp(first) / 50
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    "attr",
    [
        Attr(deterministic=True),
        Attr(accumulation_mode="relaxed"),
        Attr(accumulation_mode="f32"),
    ],
)
def test_modes(attr):
    src, weights = normal(np.random.default_rng(0), 2, 32, 32)
    for result in results(pdlib.MatmulPD(src, weights, attr=attr), src=src, weights=weights):
        assert_close(result["dst"], src.astype(float) @ weights)
    image, kernel = src.reshape(1, 16, 8, 8), weights.reshape(64, 16, 1, 1)
    for result in results(pdlib.ConvolutionFwdPD(image, kernel, attr=attr), src=image, weights=kernel):
        assert_close(result["dst"], convolve(image, kernel))


def test_the_primitive_cache_has_a_capacity():
    before = pdlib.get_primitive_cache_capacity()
    try:
        pdlib.set_primitive_cache_capacity(5)
        pdlib.clear_caches()
        assert pdlib.get_primitive_cache_capacity() == 5
        with pytest.raises(pdlib.ArgumentError, match="capacity"):
            pdlib.set_primitive_cache_capacity(-1)
    finally:
        pdlib.set_primitive_cache_capacity(before)
