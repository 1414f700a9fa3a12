"""Generated pooling, against a reference that visits each window."""

import itertools

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.generated.pooling import pooling_kernel
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.kinds.pooling import ALGORITHMS, Pooling
from pdlib.desc.request import backward_request, forward_request
from pdlib.desc.window import Window
from tests.generated.support import THREAD_COUNTS, run_guarded
from tests.support import assert_close, normal

LOWEST = np.finfo(np.float32).min


def pooling(shape, algorithm, kernel, strides=1, dilations=1, padding=0, ceil_mode=False, keeps_nan=True):
    return Pooling(algorithm, Window.over(shape[2:], kernel, strides, dilations, padding), ceil_mode, keeps_nan)


def reference(op, src, diff_dst):
    window, sizes = op.window, src.shape[2:]
    dst, diff_src = np.zeros(diff_dst.shape), np.zeros(src.shape)
    for at in np.ndindex(dst.shape[2:]):
        axes = zip(at, window.strides, window.before, window.kernel, window.dilations, strict=True)
        taps = [range(o * s - b, o * s - b + k * d, d) for o, s, b, k, d in axes]
        inside = [(..., *tap) for tap in itertools.product(*taps) if all(0 <= i < n for i, n in zip(tap, sizes))]  # noqa: B905
        result, gradient = dst[(..., *at)], diff_dst[(..., *at)]
        if op.algorithm == "max":
            result[...], winner = -np.inf, np.zeros(result.shape, int)
            for number, tap in enumerate(inside):
                wins = (src[tap] > result) | np.isnan(src[tap])
                result[wins], winner[wins] = src[tap][wins], number
            for number, tap in enumerate(inside):
                diff_src[tap] += np.where(winner == number, gradient, 0)
            continue
        padded = np.prod([sum(i < n + a for i in axis) for axis, n, a in zip(taps, sizes, window.after, strict=True)])
        count = padded if op.algorithm == "avg_include_padding" else len(inside)
        for tap in inside:
            result += src[tap] / np.float64(count)
            diff_src[tap] += gradient / count
    return dst, diff_src


def with_gaps(shape):
    """Channels last, as a slice of a larger tensor along every axis."""
    wide = MemoryDesc([size + 1 for size in shape]).channels_last()
    return MemoryDesc(shape, strides=wide.element_strides)


def infer(op, src):
    request = forward_request(op, "forward_inference", {"src": MemoryDesc(src.shape, src.dtype)})
    return run_guarded(pooling_kernel(request), {"src": src})["dst"]


def check_both_passes(rng, op, src, threads=1, layout=MemoryDesc):
    diff_dst = normal(rng, *op.infer({"src": src.shape})["dst"])
    expected, pins = reference(op, src, diff_dst), {"src": layout(src.shape), "dst": layout(diff_dst.shape)}
    with using_threads(threads, exactly=True):
        request = forward_request(op, "forward_training", pins)
        forward = pooling_kernel(request)
        backward = pooling_kernel(backward_request(request, forward, "backward", {f"diff_{n}": pins[n] for n in pins}))
    assert all(md.is_any or md == forward.mds[name] for name, md in pins.items())
    outputs = run_guarded(forward, {"src": src})
    assert_close(outputs["dst"], expected[0])
    workspace = {name: outputs[name] for name in outputs.keys() & {"workspace"}}
    assert_close(run_guarded(backward, {"diff_dst": diff_dst, **workspace})["diff_src"], expected[1])
    assert_close(infer(op, src), expected[0])


@pytest.mark.parametrize("seed", range(120))
def test_random_windows(rng, seed):
    rank = 1 + seed % 3
    kernel, strides = rng.integers(1, 4 + (rank < 3), (2, rank)).tolist()
    dilations = rng.choice([1, 1, 2, 3], rank).tolist()
    if seed % 2:
        kernel, dilations = [1, *[int(rng.integers(2, 4))] * 2][-rank:], [1] * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    padding = [rng.integers(0, extent, 2).tolist() for extent in extents]
    sizes = [max(extent - sum(pair), 1) + int(rng.integers(5)) for extent, pair in zip(extents, padding, strict=True)]
    shape = (int(rng.integers(1, 4)), int(rng.choice([1, 3, 16, 21, 64, 85])), *sizes)
    op = pooling(shape, str(rng.choice(ALGORITHMS)), kernel, strides, dilations, padding, rng.random() < 0.5)
    layout = with_gaps if rng.random() < 0.4 else MemoryDesc
    check_both_passes(rng, op, normal(rng, *shape), int(rng.choice(THREAD_COUNTS)), layout)


@pytest.mark.parametrize("kernel", [(2, 2), (3, 3), (2, 3)])
def test_ties_nan_and_infinities(rng, kernel):
    src = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, 1]), (2, 70, 6, 7), p=[0.1, 0.05, 0.65, 0.1, 0.1])
    check_both_passes(rng, pooling(src.shape, "max", kernel, 2, padding=1), src)


def test_a_descriptors_maximum_skips_nan_and_stops_short_of_minus_infinity():
    src = np.float32([[[np.nan, 1, 2, np.nan, np.nan, np.nan, -np.inf, -np.inf]]])
    assert infer(pooling(src.shape, "max", 2, 2, keeps_nan=False), src).tolist() == [[[1, 2, LOWEST, LOWEST]]]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kernel", [(16, 16), (17, 18)])
def test_windows_of_hundreds_of_taps(rng, algorithm, kernel):
    src = normal(rng, 1, 67, 19, 20)
    src[:, ::2, 15, 15] = 9
    check_both_passes(rng, pooling(src.shape, algorithm, kernel, 2), src, threads=2)


def test_an_average_of_millions_keeps_its_digits():
    src = np.full((1, 1, 2048, 2049), 0.7, np.float32)
    assert_close(infer(pooling(src.shape, "avg_exclude_padding", 2048), src).ravel(), [0.7, 0.7], 3e-7)


def test_the_mean_of_a_thin_image_is_left_to_a_reduction(rng):
    src = normal(rng, 2, 3, 5, 6)
    with pytest.raises(pdlib.UnimplementedError, match="as a reduction"):
        infer(pooling(src.shape, "avg_include_padding", (5, 6)), src)


@pytest.mark.parametrize("layout", [MemoryDesc, with_gaps])
def test_the_mean_of_a_whole_image(rng, layout):
    src = normal(rng, 2, 20, 5, 6)
    check_both_passes(rng, pooling(src.shape, "avg_include_padding", (5, 6)), src, layout=layout)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("channels", [3, 85])
def test_an_int8_maximum(rng, dtype, channels):
    src = rng.integers(0, 256, (2, channels, 7, 6)).astype(dtype)
    op = pooling(src.shape, "max", 3, 2, padding=1)
    dst = infer(op, src)
    assert dst.dtype == dtype and np.array_equal(dst, reference(op, src, np.zeros(dst.shape))[0])


def test_new_sizes_compile_nothing(rng):
    def misses_after(*shape):
        infer(pooling(shape, "max", 3, 2), normal(rng, *shape))
        return compiled.cache_info().misses

    assert misses_after(1, 8, 5, 5) == misses_after(3, 70, 9, 4)


def test_the_workspace_of_another_kernel_is_declined():
    others = pdlib.PoolingFwdPD((1, 16, 6, 6), kernel=2)
    with pytest.raises(pdlib.UnimplementedError, match="another implementation wrote the workspace"):
        pooling_kernel(backward_request(others.request, others.choice, "backward", {}))
