import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import pdlib
from pdlib import nn, post_ops
from tests.support import assert_close, normal, views

PROMISED_ERROR = 2e-5


def convolved(x, w, padding):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,kcij->nkyx", windows, w.astype(np.float64), optimize=True)


def source_gradient(dy, w, padding):
    full = convolved(dy, w[:, :, ::-1, ::-1].swapaxes(0, 1), [(2, 2), (2, 2)])
    (top, bottom), (left, right) = padding
    return full[:, :, top : full.shape[2] - bottom, left : full.shape[3] - right]


def is_winograd(pd):
    return "winograd" in pd.md("weights").format


def each_tile(pd):
    found = {other.md("weights").format: other for other in reversed([pd, *pd.alternatives()])}
    assert len(found) == 3
    return found.values()


def run(pd, name, **inputs):
    result = np.full(pd.md(name).shape, np.nan, np.float32)
    pd.create_primitive().execute(**inputs, **{name: result})
    return result


pads = st.tuples(st.integers(0, 4), st.integers(0, 4))
problems = given(
    batch=st.integers(1, 5),
    channels=st.tuples(st.integers(1, 40), st.integers(1, 70)),
    sizes=st.tuples(st.integers(3, 45), st.integers(3, 45)),
    padding=st.tuples(pads, pads),
    threads=st.integers(1, 4),
)
IN_BANDS = example(batch=2, channels=(130, 128), sizes=(150, 33), padding=((1, 1), (1, 1)), threads=2)
IN_LANES = example(batch=7, channels=(64, 70), sizes=(30, 28), padding=((1, 1), (1, 1)), threads=3)
IN_BAND_LANES = example(batch=1, channels=(20, 24), sizes=(70, 50), padding=((1, 1), (2, 0)), threads=3)
IN_SHORT_BANDS = example(batch=1, channels=(9, 16), sizes=(28, 41), padding=((2, 0), (0, 0)), threads=2)
ONE_PIXEL = example(batch=1, channels=(1, 1), sizes=(1, 1), padding=((1, 1), (1, 1)), threads=1)


@problems
@IN_BANDS
@IN_LANES
@IN_SHORT_BANDS
@IN_BAND_LANES
@ONE_PIXEL
def test_forward(batch, channels, sizes, padding, threads):
    pdlib.set_num_threads(threads)
    rng = np.random.default_rng(0)
    x, w, b = normal(rng, batch, channels[0], *sizes), normal(rng, *channels[::-1], 3, 3), normal(rng, channels[1])
    product = convolved(x, w, padding) + b[:, None, None]
    residual = normal(rng, *product.shape)
    attr = pdlib.Attr(post_ops=[post_ops.Binary("add", residual, "residual"), post_ops.Eltwise("elu", 0)])
    options = {"padding": padding, "algorithm": "winograd", "prop_kind": "forward_inference", "attr": attr}
    for pd in each_tile(pdlib.ConvolutionFwdPD(x, w, b, **options)):
        result = run(pd, "dst", src=x, weights=w, bias=b, residual=residual)
        limit = PROMISED_ERROR * np.abs(product).max()
        np.testing.assert_allclose(result, np.maximum(product + residual, 0), rtol=0, atol=limit)


@problems
@IN_BANDS
@IN_LANES
@IN_SHORT_BANDS
@IN_BAND_LANES
def test_backward_data(batch, channels, sizes, padding, threads):
    pdlib.set_num_threads(threads)
    rng = np.random.default_rng(0)
    w = normal(rng, *channels[::-1], 3, 3)
    forward = pdlib.ConvolutionFwdPD((batch, channels[0], *sizes), w, padding=padding, algorithm="winograd")
    dy = normal(rng, *forward.md("dst").shape)
    for pd in each_tile(pdlib.ConvolutionBwdDataPD(forward)):
        assert_close(run(pd, "diff_src", diff_dst=dy, weights=w), source_gradient(dy, w, padding), PROMISED_ERROR)


@pytest.mark.parametrize("before", [0, 1, 2, 5])
def test_every_remainder_of_a_size(rng, before):
    w, padding = normal(rng, 2, 2, 3, 3), ((before, 1), (before, 0))
    for size in range(15, 27):
        x = normal(rng, 2, 2, size, size)
        for pd in each_tile(pdlib.ConvolutionFwdPD(x, w, padding=padding, algorithm="winograd")):
            assert_close(run(pd, "dst", src=x, weights=w), convolved(x, w, padding))


def test_the_weights_gradient_of_a_winograd_forward_pass(rng):
    x, dy = normal(rng, 2, 5, 6, 6), normal(rng, 2, 4, 4, 4)
    backward = pdlib.ConvolutionBwdWeightsPD(pdlib.ConvolutionFwdPD(x, (4, 5, 3, 3), algorithm="winograd"))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    assert_close(run(backward, "diff_weights", src=x, diff_dst=dy), np.einsum("ncyxij,nkyx->kcij", windows, dy))


@pytest.mark.parametrize("channels", [512, 2048])
@pytest.mark.parametrize("mean", [0, 3])
def test_the_error_with_many_channels(rng, channels, mean):
    x, w = normal(rng, 1, channels, 16, 16) + mean, normal(rng, 32, channels, 3, 3)
    for pd in each_tile(pdlib.ConvolutionFwdPD(x, w, padding=1, algorithm="winograd")):
        assert_close(run(pd, "dst", src=x, weights=w), convolved(x, w, [(1, 1)] * 2), PROMISED_ERROR)


@pytest.mark.parametrize("operand_shape", [(1,), (6, 1, 1), (3, 1, 1, 1), (1, 6, 20, 1), (3, 6, 20, 9)])
@pytest.mark.parametrize("with_sum", [False, True])
def test_post_ops(rng, operand_shape, with_sum):
    x, w, operand, before = (
        normal(rng, *shape) for shape in [(3, 4, 20, 9), (6, 4, 3, 3), operand_shape, (3, 6, 20, 9)]
    )
    chain = [post_ops.Binary("mul", operand), *[post_ops.Sum(0.5)] * with_sum, post_ops.Eltwise("tanh")]
    pd = pdlib.ConvolutionFwdPD(x, w, padding=1, algorithm="winograd", attr=pdlib.Attr(post_ops=chain))
    expected = np.tanh(convolved(x, w, [(1, 1)] * 2) * operand + 0.5 * with_sum * before)
    assert is_winograd(pd)
    assert_close(pd.create_primitive().execute(src=x, weights=w, operand=operand, dst=before)["dst"], expected, 2e-4)


# Weights go without padding, since direct kernels differ in whether they multiply it.
@pytest.mark.parametrize(
    ("tensor", "padding"), [("src", 0), ("src", 1), ("src", ((2, 0), (0, 2))), ("weights", 0), ("bias", 1)]
)
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_values_that_are_not_finite_give_the_direct_result(rng, padding, odd, tensor):
    clean = {"src": normal(rng, 2, 5, 22, 26), "weights": normal(rng, 4, 5, 3, 3) / 9, "bias": normal(rng, 4)}
    options = {"padding": padding, "attr": pdlib.Attr(post_ops=[post_ops.Eltwise("elu", 0)])}
    winograd = pdlib.ConvolutionFwdPD(*clean.values(), algorithm="winograd", **options)
    direct = pdlib.ConvolutionFwdPD(winograd.md("src"), *list(clean.values())[1:], winograd.md("dst"), **options)
    for place in (0, clean[tensor].size // 3, -1):
        inputs = clean | {tensor: clean[tensor].copy()}
        inputs[tensor].flat[place] = odd
        assert_close(run(winograd, "dst", **inputs), run(direct, "dst", **inputs))


def test_a_residual_that_is_not_finite(rng):
    x, w, residual = normal(rng, 1, 4, 8, 8), normal(rng, 4, 4, 3, 3), normal(rng, 1, 4, 8, 8)
    residual.flat[[3, 50, 99]] = np.nan, np.inf, -np.inf
    attr = pdlib.Attr(post_ops=[post_ops.Binary("add", residual), post_ops.Eltwise("elu", 0)])
    pd = pdlib.ConvolutionFwdPD(x, w, padding=1, algorithm="winograd", attr=attr)
    expected = np.maximum(convolved(x, w, [(1, 1)] * 2) + residual, 0)
    assert_close(run(pd, "dst", src=x, weights=w, operand=residual), expected)


def test_packed_weights_keep_their_values_and_serve_any_descriptor(rng):
    x, w = normal(rng, 2, 20, 9, 9), normal(rng, 70, 20, 3, 3)
    forward = pdlib.ConvolutionFwdPD(x, w, algorithm="winograd", prop_kind="forward_inference")
    packed, expected = forward.pack("weights", w), convolved(x, w, [(0, 0)] * 2)
    np.testing.assert_array_equal(packed, w)
    pinned = [pdlib.ConvolutionFwdPD(x, packed.md, algorithm=algorithm) for algorithm in ("winograd", "auto")]
    for pd in [*each_tile(forward), pdlib.ConvolutionFwdPD(x, w), *pinned]:
        assert_close(run(pd, "dst", src=x, weights=packed), expected)
    dst = pdlib.Memory(forward.md("dst"))
    forward.create_primitive().bind(src=forward.pack("src", x), weights=packed, dst=dst)()
    assert_close(dst, expected)
    for view in views(w).values():
        assert_close(run(forward, "dst", src=x, weights=view), expected)


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((4, 4, 5, 5), {}),
        ((4, 4, 3, 3), {"strides": 2}),
        ((4, 4, 3, 3), {"dilations": 2}),
        ((4, 2, 3, 3), {"groups": 2}),
    ],
)
def test_other_convolutions_are_refused_with_the_reason(weights, options):
    with pytest.raises(pdlib.UnimplementedError, match="only 3x3 kernels"):
        pdlib.ConvolutionFwdPD((1, 4, 9, 9), weights, algorithm="winograd", **options)
    assert not is_winograd(pdlib.ConvolutionFwdPD((1, 4, 9, 9), weights, algorithm="auto", **options))


def test_auto_takes_it_only_for_large_work():
    def chosen(channels, size):
        shapes = (1, channels, size, size), (channels, channels, 3, 3)
        return is_winograd(pdlib.ConvolutionFwdPD(*shapes, padding=1, algorithm="auto", prop_kind="forward_inference"))

    assert [chosen(128, 56), chosen(3, 224), chosen(512, 2)] == [True, False, False]


def test_a_model_uses_it_unless_told_not_to(rng):
    model, x = nn.Sequential(nn.Conv2d(128, 128, 3, padding=1), nn.ReLU()), normal(rng, 4, 128, 28, 28)

    def count(**options):
        return sum(is_winograd(s.pd) for s in pdlib.compile(model, x, **options).steps if s.kind == "convolution")

    w, b = model.state_dict().values()
    product = convolved(x, w, [(1, 1)] * 2) + b[:, None, None]
    assert_close(model(x), np.maximum(product, 0))
    y, backward = model.vjp(x)
    assert_close(backward(x)[0], source_gradient(x * (y > 0), w, [(1, 1)] * 2))
    assert (count(), count(winograd=False)) == (1, 0)
    model.configure(winograd=False)
    assert count() == 0
    assert_close(model(x), np.maximum(product, 0))
