import numpy as np
import pytest

from pdlib import UnimplementedError
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.engine import fastest
from pdlib.cpu.generated.depthwise import depthwise_kernel
from pdlib.desc.array_ops.terms import call, source
from pdlib.desc.kinds.convolution import Convolution, window_of
from tests.generated.products import channels_last, convolved, random_inputs, request_for, run, wide
from tests.generated.support import THREAD_COUNTS
from tests.support import assert_close


def depthwise(src, kernel, strides=1, padding="same", dilations=1, gap=0, multiplier=1, bias=True, **more):
    weights = (src[1] * multiplier, 1, *kernel)
    op = Convolution(window_of(src, weights, strides, dilations, padding), src[1])
    dst = channels_last((src[0], weights[0], *op.output_sizes(src[2:])), gap)
    return request_for(op, src=channels_last(src, gap), weights=weights, bias=bias, dst=dst, **more)


def check(request, threads, epilogue=lambda y, **inputs: y, inputs=None):
    exact = wide(inputs := inputs or random_inputs(request))
    sums = convolved(exact["src"], exact["weights"], request.op.window)
    expected = epilogue(sums + np.reshape(exact.get("bias", 0), (-1, *[1] * (sums.ndim - 2))), **exact)
    assert_close(run(depthwise_kernel, request, inputs, threads)["dst"], expected)


@pytest.mark.parametrize(
    ("src", "kernel", "strides", "padding"),
    [
        ((1, 16, 40, 150), (3, 3), 1, 1),
        ((2, 72, 28, 28), (3, 3), 2, "same"),
        ((1, 672, 14, 14), (5, 5), 2, 2),
        ((3, 300, 7, 7), (7, 7), 1, 3),
        ((1, 2, 1, 1), (3, 3), 1, 1),
        ((2, 530, 70), (31,), 1, "causal"),
        ((1, 20, 200), (3,), 70, 100),
    ],
)
def test_usual_and_extreme_shapes(src, kernel, strides, padding):
    check(depthwise(src, kernel, strides, padding), 2)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("across", [(3, 1, 1), (5, 2, 1), (2, 3, 4), (1, 1, 1)])
def test_random_geometry(across, threads):
    rng = np.random.default_rng(threads)
    for _ in range(12):
        rank, channels = int(rng.integers(1, 3)), int(rng.choice([2, 16, 37, 270]))
        kernel, strides, dilations = np.array([rng.integers(1, 5, 3), across])[-rank:].T
        padding = rng.integers(0, 7, (rank, 2))
        sizes = np.maximum((kernel - 1) * dilations + 1 - padding.sum(1), 1) + rng.integers(0, 20, rank)
        src = (int(rng.integers(1, 4)), channels, *sizes.tolist())
        geometry = kernel.tolist(), strides.tolist(), padding.tolist(), dilations.tolist()
        check(depthwise(src, *geometry, gap=int(rng.choice([0, 3])), bias=bool(rng.integers(2))), threads)


@pytest.mark.parametrize("shape", [(3, 20, 1, 1), (3, 20, 5, 11), (1, 1, 5, 1), (3, 1, 1, 11)])
def test_epilogue(shape):
    term = source(0) * call("sigmoid", source(0)) + source(1)
    request = depthwise((3, 20, 5, 11), (3, 3), term=term, operands={"other": channels_last(shape)})
    check(request, 2, lambda y, other, **_: y / (1 + np.exp(-y)) + other)


def test_nan_reaches_only_the_windows_that_hold_it():
    request = depthwise((1, 20, 9, 20), (3, 3))
    inputs = random_inputs(request)
    inputs["src"][0, 3, 4, 8] = inputs["src"][0, 19, 0, 19] = np.nan
    assert np.isnan(run(depthwise_kernel, request, inputs)["dst"]).sum() == 9 + 4
    check(request, 1, inputs=inputs)


def test_new_sizes_compile_nothing():
    check(depthwise((1, 20, 9, 9), (3, 3), 2), 1)
    before = compiled.cache_info().misses
    check(depthwise((2, 50, 30, 4), (3, 3), 2), 2)
    assert compiled.cache_info().misses == before


def test_plans_take_it():
    assert fastest(depthwise((1, 20, 9, 9), (3, 3))).name == "pdlib:depthwise"


@pytest.mark.parametrize(
    ("more", "reason"), [({"multiplier": 2}, "one output channel"), ({"dilations": 40}, "windows up to")]
)
def test_what_it_declines(more, reason):
    with pytest.raises(UnimplementedError, match=reason):
        depthwise_kernel(depthwise((1, 20, 9, 9), (3, 3), **more))
