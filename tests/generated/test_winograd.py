from itertools import product

import numpy as np
import pytest
from attrs import evolve
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pdlib
from pdlib import MemoryDesc, nn, post_ops
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.generated.winograd import kernel as entry
from pdlib.cpu.generated.winograd.cost import Method
from pdlib.cpu.kernel import inference_kernel
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.terms import source, where
from pdlib.desc.kinds.reorder import Reorder
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close, normal, run_python, views

PROMISED_ERROR = 2e-5
SAME = ((1, 1), (1, 1))
METHODS = [Method.PACKED, Method.EACH_CALL, Method.CHUNKS, Method.REGISTERS]


def windows(x, padding):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))


@np.errstate(all="ignore")
def convolved(x, w, padding=SAME):
    return np.einsum("ncyxij,kcij->nkyx", windows(x, padding), w.astype(np.float64), optimize=True)


def source_gradient(dy, w, padding=SAME):
    full = convolved(dy, w[:, :, ::-1, ::-1].swapaxes(0, 1), [(2, 2), (2, 2)])
    (top, bottom), (left, right) = padding
    return full[:, :, top : full.shape[2] - bottom, left : full.shape[3] - right]


@np.errstate(all="ignore")
def weights_gradient(x, dy, padding=SAME):
    return np.einsum("ncyxij,nkyx->kcij", windows(x, padding), dy.astype(np.float64), optimize=True)


def is_winograd(pd):
    return pd.impl.startswith("pdlib:winograd")


def each_tile(pd):
    found = [other for other in [pd, *pd.alternatives()] if is_winograd(other)]
    assert len({other.impl for other in found}) == 3
    return found


def run(pd, name, **inputs):
    result = np.full(pd.md(name).shape, np.nan, np.float32)
    pd.create_primitive().execute(**inputs, **{name: result})
    return result


def forward_pd(x, w, bias=None, padding=SAME, **options):
    return pdlib.ConvolutionFwdPD(x, w, bias, padding=padding, algorithm="winograd", **options)


def reordered(values, src, dst):
    return run_guarded(inference_kernel(Reorder(), src=src, dst=dst), {"src": values})["dst"]


def guarded(request, tile=4, method=None, threads=1, **inputs):
    """All the tensors after a run between guard pages, with the weights' gradient in C order."""
    with pytest.MonkeyPatch.context() as patch, using_threads(threads, exactly=True):
        if method:
            patch.setattr(entry, "methods_for", lambda *_: (method,))
        kernel = kernel_named(request, f"pdlib:winograd_{tile}x{tile}")
    assert "reorder" not in kernel.name
    if "weights" in inputs:
        inputs["weights"] = reordered(inputs["weights"], kernel.mds["weights"].plain(), kernel.mds["weights"])
    tensors = run_guarded(kernel, inputs)
    if md := kernel.mds.get("diff_weights"):
        blocked, tensors["diff_weights"] = tensors["diff_weights"], reordered(tensors["diff_weights"], md, md.plain())
        assert np.count_nonzero(blocked.view(np.float32)) == np.count_nonzero(tensors["diff_weights"])
    return tensors


def assert_same_values(actual, expected):
    """NaN and inf in the same places, and all else close."""
    with np.errstate(over="ignore"):
        is_ordinary = np.abs(expected) < 1e20
        np.testing.assert_allclose(actual[~is_ordinary], expected[~is_ordinary].astype(np.float32), rtol=1e-5)
    assert_close(actual[is_ordinary], expected[is_ordinary])


pads = st.tuples(st.integers(0, 4), st.integers(0, 4))
problems = given(
    batch=st.integers(1, 4),
    channels=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    sizes=st.tuples(st.integers(3, 25), st.integers(3, 25)),
    padding=st.tuples(pads, pads),
    threads=st.sampled_from(THREAD_COUNTS),
    tile=st.sampled_from([4, 3, 2]),
)
MANY_BLOCKS = example(batch=2, channels=(130, 128), sizes=(50, 33), padding=SAME, threads=2, tile=4)
MANY_PANELS = example(batch=1, channels=(80, 330), sizes=(7, 7), padding=SAME, threads=3, tile=4)
ONE_PIXEL = example(batch=1, channels=(1, 1), sizes=(1, 1), padding=SAME, threads=7, tile=4)


def described(batch, channels, sizes, padding, has_bias=False):
    rng, shapes = np.random.default_rng(0), [(batch, channels[0], *sizes), (*channels[::-1], 3, 3)]
    pd = forward_pd(*shapes, has_bias, padding)
    return pd, *(normal(rng, *shape) for shape in (*shapes, pd.md("dst").shape))


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=10)
@problems
@MANY_BLOCKS
@MANY_PANELS
@ONE_PIXEL
def test_forward(method, batch, channels, sizes, padding, threads, tile):
    pd, x, w, noise = described(batch, channels, sizes, padding, has_bias=True)
    bias = noise[0, :, 0, 0]
    result = guarded(pd.request, tile, method, threads, src=x, weights=w, bias=bias)["dst"]
    assert_close(result, convolved(x, w, padding) + bias[:, None, None], PROMISED_ERROR)


@pytest.mark.parametrize("method", METHODS[1:])
@settings(max_examples=10)
@problems
@MANY_PANELS
def test_backward_data(method, batch, channels, sizes, padding, threads, tile):
    pd, _, w, dy = described(batch, channels, sizes, padding)
    result = guarded(pdlib.ConvolutionBwdDataPD(pd).request, tile, method, threads, diff_dst=dy, weights=w)
    assert_close(result["diff_src"], source_gradient(dy, w, padding), PROMISED_ERROR)


@settings(max_examples=25)
@problems
@MANY_BLOCKS
@MANY_PANELS
@ONE_PIXEL
def test_backward_weights(batch, channels, sizes, padding, threads, tile):
    pd, x, _, dy = described(batch, channels, sizes, padding, has_bias=batch != 3)
    result = guarded(pdlib.ConvolutionBwdWeightsPD(pd).request, tile, None, threads, src=x, diff_dst=dy)
    assert_close(result["diff_weights"], weights_gradient(x, dy, padding), PROMISED_ERROR)
    if batch != 3:
        assert_close(result["diff_bias"], dy.sum((0, 2, 3), np.float64), 1e-6)


def test_long_sums_of_gradients_with_an_offset(rng):
    x, dy = normal(rng, 4, 1, 400, 400) + 3, normal(rng, 4, 2, 400, 400) + 300
    pd = pdlib.ConvolutionBwdWeightsPD(forward_pd(x, (2, 1, 3, 3), True))
    result = guarded(pd.request.unpinned(), src=x, diff_dst=dy)
    assert_close(result["diff_weights"], weights_gradient(x, dy), 2e-6)
    assert_close(result["diff_bias"], dy.sum((0, 2, 3), np.float64), 2e-7)


@pytest.mark.parametrize("method", [Method.PACKED, Method.CHUNKS])
@pytest.mark.parametrize("mean", [0, 3])
def test_the_error_with_many_channels(rng, method, mean):
    x, w = normal(rng, 1, 2048, 12, 12) + mean, normal(rng, 32, 2048, 3, 3)
    request, expected = forward_pd(x.shape, w.shape).request, convolved(x, w)
    for tile in (4, 3, 2):
        assert_close(guarded(request, tile, method, src=x, weights=w)["dst"], expected, PROMISED_ERROR)


def test_strided_views_are_taken_as_they_are(rng):
    x, w, residual = normal(rng, 2, 20, 9, 10), normal(rng, 19, 20, 3, 3), normal(rng, 2, 19, 9, 10)
    src, dst, operand = (
        MemoryDesc(array.shape, strides=(step * 130, 1, step * 13, step))
        for array, step in [(x, 27), (residual, 32), (residual, 21)]
    )
    attr = pdlib.Attr(post_ops=[post_ops.Binary("add", operand)])
    request = forward_pd(src, w.shape, dst=dst, attr=attr).request
    assert_close(guarded(request, threads=2, src=x, weights=w, operand=residual)["dst"], convolved(x, w) + residual)


def test_an_epilogue_on_the_gradient(rng):
    pd, x, w, dy = described(2, (21, 8), (9, 6), SAME)
    request = pdlib.ConvolutionBwdDataPD(pd).request.with_mds({"activation": MemoryDesc(x.shape)})
    request = evolve(request, epilogue=Epilogue(where(source(1) > 0, source(0), 0), ("activation",)))
    assert_close(guarded(request, diff_dst=dy, weights=w, activation=x)["diff_src"], source_gradient(dy, w) * (x > 0))


@pytest.mark.parametrize("operand_shape", [(1,), (6, 1, 1), (3, 1, 1, 1), (1, 6, 20, 1), (3, 6, 20, 9)])
@pytest.mark.parametrize("with_sum", [False, True])
def test_post_ops(rng, operand_shape, with_sum):
    x, w, operand, before = (
        normal(rng, *shape) for shape in [(3, 4, 20, 9), (6, 4, 3, 3), operand_shape, (3, 6, 20, 9)]
    )
    chain = [post_ops.Binary("mul", operand), *[post_ops.Sum(0.5)] * with_sum, post_ops.Eltwise("tanh")]
    pd = pdlib.ConvolutionFwdPD(x, w, padding=1, algorithm="winograd", attr=pdlib.Attr(post_ops=chain))
    expected = np.tanh(convolved(x, w) * operand + 0.5 * with_sum * before)
    assert is_winograd(pd)
    assert_close(pd.create_primitive().execute(src=x, weights=w, operand=operand, dst=before)["dst"], expected, 2e-4)


@pytest.mark.parametrize("tile", [4, 3, 2])
@pytest.mark.parametrize(
    ("tensor", "odd"),
    [*product(["src", "weights", "bias", "diff_dst"], [np.nan, np.inf]), ("src", -3e37), ("diff_dst", -3e37)],
)
def test_a_value_that_is_not_finite_affects_only_its_windows(rng, tile, tensor, odd):
    padding = (1, 1), (2, 0)
    pd, x, w, dy = described(2, (18, 20), (10, 11), padding, has_bias=True)
    clean = {"src": x, "weights": w / 9, "bias": normal(rng, 20), "diff_dst": dy}
    for place in (0, clean[tensor].size // 3 + 4, -1):
        inputs = clean | {tensor: clean[tensor].copy()}
        inputs[tensor].flat[place] = odd
        x, w, bias, dy = inputs.values()
        if tensor != "diff_dst":
            result = guarded(pd.request, tile, src=x, weights=w, bias=bias)["dst"]
            assert_same_values(result, convolved(x, w, padding) + bias[:, None, None])
        if tensor in ("weights", "diff_dst"):
            result = guarded(pdlib.ConvolutionBwdDataPD(pd).request, tile, diff_dst=dy, weights=w)["diff_src"]
            assert_same_values(result, source_gradient(dy, w, padding))
        if tensor in ("src", "diff_dst"):
            result = guarded(pdlib.ConvolutionBwdWeightsPD(pd).request, tile, src=x, diff_dst=dy)
            assert_same_values(result["diff_weights"], weights_gradient(x, dy, padding))
            assert_same_values(result["diff_bias"], dy.sum((0, 2, 3), np.float64))


def test_a_residual_that_is_not_finite(rng):
    x, w, residual = normal(rng, 1, 4, 8, 8), normal(rng, 4, 4, 3, 3), normal(rng, 1, 4, 8, 8)
    residual.flat[[3, 50, 99]] = np.nan, np.inf, -np.inf
    pd = forward_pd(x, w, attr=pdlib.Attr(post_ops=[post_ops.Binary("add", residual), post_ops.Eltwise("relu")]))
    assert_close(run(pd, "dst", src=x, weights=w, operand=residual), np.maximum(convolved(x, w) + residual, 0))


@pytest.mark.parametrize("outlier", [1e6, 1e4, 1e3, 300, 100])
@pytest.mark.parametrize("channels", [slice(None), 5], ids=["pixel", "value"])
@pytest.mark.parametrize("noise", [1, 0])
def test_an_outlier_leaves_other_outputs_alone(rng, outlier, channels, noise):
    x, w = noise * normal(rng, 16, 64, 12, 12), normal(rng, 64, 64, 3, 3) / 24
    is_outside, moved = np.ones(x.shape, bool), x.copy()
    for image, (row, column) in enumerate(np.ndindex(4, 4)):
        moved[image, channels, 4 + row, 4 + column] = outlier
        is_outside[image, :, 3 + row : 6 + row, 3 + column : 6 + column] = False
    for pd in each_tile(forward_pd(x, w)):
        change = run(pd, "dst", src=moved, weights=w) - run(pd, "dst", src=x, weights=w)
        assert np.abs(change[is_outside]).max() < 1e-3


@pytest.mark.parametrize("scale", [1e-4, 1e-12, 1e-30])
def test_a_faint_region_keeps_its_precision(rng, scale):
    x, w = normal(rng, 1, 20, 16, 16), normal(rng, 8, 20, 3, 3)
    x[..., 6:] *= scale
    for pd in each_tile(forward_pd(x, w)):
        assert_close(run(pd, "dst", src=x, weights=w)[..., 7:] / scale, convolved(x, w)[..., 7:] / scale)


def share_of_direct_tiles(x):
    """With zeros for the transformed weights, only direct convolution gives anything else."""
    w = np.ones((1, x.shape[1], 3, 3), np.float32)
    kernel = kernel_named(forward_pd(x.shape, w.shape, prop_kind="forward_inference").request, "pdlib:winograd_4x4")
    packed = reordered(w, kernel.mds["weights"].plain(), kernel.mds["weights"])
    packed[: kernel.mds["weights"].opaque.form_nbytes] = 0
    return np.mean(run_guarded(kernel, {"src": x, "weights": packed})["dst"] != 0)


@pytest.mark.parametrize("scale", [1e-8, 1, 20])
def test_ordinary_data_is_not_convolved_directly(rng, scale):
    x = scale * normal(rng, 2, 32, 30, 30)
    is_left = np.arange(30) < 13
    sparse = [x * (rng.random(x.shape) < 0.03), x * (rng.random((30, 30)) < 0.1)]
    for values in [x, np.maximum(x, 0), *sparse, x * is_left, np.where(is_left, x, scale), 0 * x, 0 * x + scale]:
        assert share_of_direct_tiles(values) < 0.01
    assert share_of_direct_tiles(x * 1e25) == 1


def test_a_new_shape_compiles_nothing(rng):
    def convolve(batch, reads, writes, size):
        x, w = normal(rng, batch, reads, size, size), normal(rng, writes, reads, 3, 3)
        request = forward_pd(x.shape, w.shape).request
        assert_close(guarded(request, method=Method.PACKED, src=x, weights=w)["dst"], convolved(x, w))
        return compiled.cache_info().misses

    assert convolve(1, 64, 64, 8) == convolve(3, 37, 128, 13)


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

    assert [chosen(128, 56), chosen(3, 224), chosen(512, 1)] == [True, False, False]


def test_only_small_weights_for_inference_are_kept_transformed():
    def growth(channels, size, prop_kind):
        weights = forward_pd((1, channels, size, size), (channels, channels, 3, 3), prop_kind=prop_kind).md("weights")
        return round(weights.nbytes / (4 * weights.size))

    assert growth(64, 56, "forward_inference") == 5
    assert growth(64, 56, "forward_training") == growth(512, 7, "forward_inference") == 1


def test_weights_that_were_packed_for_one_size_serve_others_and_the_backward_pass(rng):
    w = normal(rng, 20, 18, 3, 3)
    packed = forward_pd((4, 18, 24, 24), w, prop_kind="forward_inference").pack("weights", w)
    x, dy = normal(rng, 1, 18, 3, 5), normal(rng, 1, 20, 3, 5)
    pd = forward_pd(x.shape, packed.md)
    assert "reorder" not in pd.impl
    assert_close(run(pd, "dst", src=x, weights=packed), convolved(x, w))
    assert_close(run(pdlib.ConvolutionBwdDataPD(pd), "diff_src", diff_dst=dy, weights=packed), source_gradient(dy, w))


def test_fewer_threads_than_were_asked_for():
    code = """
from tests.generated.test_winograd import *
pd, x, w, dy = described(3, (20, 70), (19, 17), SAME)
assert_close(guarded(pd.request, threads=7, src=x, weights=w)["dst"], convolved(x, w))
result = guarded(pdlib.ConvolutionBwdWeightsPD(pd).request, threads=7, src=x, diff_dst=dy)
assert_close(result["diff_weights"], weights_gradient(x, dy))
"""
    run_python(code, OMP_THREAD_LIMIT="2")


def test_a_model_uses_it_unless_told_not_to(rng):
    model, x = nn.Sequential(nn.Conv2d(128, 128, 3, padding=1), nn.ReLU()), normal(rng, 4, 128, 28, 28)

    def count(**options):
        return sum(is_winograd(s.pd) for s in pdlib.compile(model, x, **options).steps if s.kind == "convolution")

    w, b = model.state_dict().values()
    product = convolved(x, w) + b[:, None, None]
    assert_close(model(x), np.maximum(product, 0))
    y, backward = model.vjp(x)
    assert_close(backward(x)[0], source_gradient(x * (y > 0), w))
    assert (count(), count(winograd=False)) == (1, 0)
    model.configure(winograd=False)
    assert count() == 0
    assert_close(model(x), np.maximum(product, 0))


@pytest.mark.parametrize(("size", "steps"), [((16, 12), (2, 2)), ((13, 18), (4, 2)), ((3, 40), (4, 4))])
def test_a_dilated_convolution_runs_on_its_phases(rng, monkeypatch, size, steps):
    monkeypatch.setattr(entry, "beats_direct", lambda *arguments: True)
    layer, x = nn.Conv2d(64, 70, 3, padding=steps, dilation=steps), normal(rng, 2, 64, *size)
    plan = pdlib.compile(nn.Sequential(layer, nn.ReLU()), x)
    assert sum(step.impl.endswith("_phases") for step in plan.steps) == 1
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *[(step, step) for step in steps]])
    spans = np.lib.stride_tricks.sliding_window_view(padded, [2 * step + 1 for step in steps], (2, 3))
    sums = np.einsum("ncyxij,kcij->nkyx", spans[..., :: steps[0], :: steps[1]], layer.weight.array, optimize=True)
    np.testing.assert_allclose(plan(x), np.maximum(sums + layer.bias.array[:, None, None], 0), atol=1e-4)
