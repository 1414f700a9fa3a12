"""The generated product in bf16 and int8, between forbidden pages."""

import ml_dtypes
import numpy as np
import pytest

from pdlib import Attr, ConvolutionFwdPD, Memory, MemoryDesc
from pdlib.cpu.codegen.target import target
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.narrow_product import U8_ZERO, NarrowProduct
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.request import Request
from pdlib.post_ops import Eltwise
from tests.generated.products import convolved, packed, wide
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close, normal

# Rows, depth and columns.
SIZES = [(1, 1, 1), (1, 67, 130), (5, 33, 17), (13, 2101, 70), (200, 50, 96), (2, 4200, 1100)]
needs_bf16 = pytest.mark.skipif(not target().has_bf16, reason="this CPU has no bf16 arithmetic")
needs_vnni = pytest.mark.skipif(not target().has_vnni, reason="this CPU has no VNNI")


def rounded(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float64)


def product(op, threads, dst_type="f32", **inputs):
    types = {DTYPES[name]: name for name in ("f32", "bf16", "s8", "u8")}
    mds = {name: MemoryDesc(array.shape, types[array.dtype]).plain() for name, array in inputs.items()}
    mds["dst"] = MemoryDesc((len(inputs["src"]), len(inputs["weights"])), dst_type).plain()
    mds["weights"] = mds["weights"] if op.is_shared else mds["weights"].with_format("any")
    with using_threads(threads, exactly=True):
        kernel = kernel_named(Request(op, "forward_inference", mds), "pdlib:product")
        if not op.is_shared:
            inputs["weights"] = Memory.from_array(inputs["weights"]).reorder(kernel.mds["weights"])._data
        return run_guarded(kernel, inputs)["dst"]


@needs_vnni
@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_int8_is_exact_for_rows_on_their_grid(rng, threads, rows, depth, columns):
    codes, weights = rng.integers(-127, 128, (rows, depth)), rng.integers(-127, 128, (columns, depth))
    codes[:, ::16] = 127
    smoothing, scales = 2.0 ** rng.integers(-3, 4, depth), rng.uniform(0.5, 2, (rows, 1))
    inputs = {"src": codes * scales / smoothing, "smoothing": smoothing}
    inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
    result = product(NarrowProduct("int8"), threads, weights=(weights + U8_ZERO).astype(np.uint8), **inputs)
    assert_close(result, codes * scales @ weights.T, 1e-5)


@needs_vnni
def test_int8_rows_of_extremes():
    src = np.array([[0], [1e-38], [1e30], [-1], [np.inf], [np.nan]], np.float32) * np.ones(2048, np.float32)
    weights, smoothing = np.full((3, 2048), 255, np.uint8), np.ones(2048, np.float32)
    result = product(NarrowProduct("int8"), 1, src=src, weights=weights, smoothing=smoothing)[:, 0] / (127 * 2048)
    np.testing.assert_allclose(result, [0, 0, 1e30, -1, np.nan, np.nan], rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES[:5])
@pytest.mark.parametrize(("data_type", "is_shared"), [("s8", False), ("s8", True), ("bf16", True)])
def test_weights_are_widened(rng, threads, rows, depth, columns, data_type, is_shared):
    src, weights = normal(rng, rows, depth), rng.integers(-127, 128, (columns, depth))
    result = product(NarrowProduct("f32", is_shared), threads, src=src, weights=weights.astype(DTYPES[data_type]))
    assert_close(result, src.astype(np.float64) @ weights.T, 1e-5)


@needs_bf16
@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES[:5])
@pytest.mark.parametrize("data_type", ["f32", "bf16"])
def test_bf16_weights(rng, threads, rows, depth, columns, data_type):
    src, weights = normal(rng, rows, depth).astype(DTYPES[data_type]), normal(rng, columns, depth)
    result = product(NarrowProduct("bf16"), threads, data_type, src=src, weights=weights.astype(DTYPES["bf16"]))
    assert_close(result.astype(np.float32), rounded(src) @ rounded(weights).T, 1e-5 if data_type == "f32" else 5e-3)


@needs_bf16
@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(32, 33, 35), (401, 1101, 70), (37, 64, 130)])
@pytest.mark.parametrize("formats", [("abc", "abc"), ("abc", "acb"), ("acb", "abc"), ("acb", "acb")])
def test_f32_operands_are_rounded(rng, threads, rows, depth, columns, formats):
    inputs = {"src": normal(rng, 2, rows, depth), "weights": normal(rng, 2, depth, columns)}
    mds = {name: MemoryDesc(inputs[name].shape, "f32", tag) for name, tag in zip(inputs, formats, strict=True)}
    mds["dst"] = MemoryDesc((2, rows, columns), "f32", "abc")
    with using_threads(threads, exactly=True):
        kernel = kernel_named(Request(Matmul(), "forward_inference", mds, Attr(fpmath_mode="bf16")), "pdlib:product")
        result = run_guarded(kernel, inputs)["dst"]
    assert_close(result, rounded(inputs["src"]) @ rounded(inputs["weights"]), 1e-5)


# Source, weights, and the window.
CONVOLUTIONS = [
    ((1, 4, 1, 1), (1, 4, 1, 1), {}),
    ((2, 68, 5, 7), (130, 68, 1, 1), {}),
    ((2, 32, 9, 8), (48, 32, 1, 1), {"strides": 2}),
    ((2, 12, 9, 11), (70, 12, 3, 3), {"padding": 1}),
    ((1, 520, 6, 6), (33, 520, 3, 3), {"padding": 2, "strides": (1, 2), "dilations": 2}),
    ((3, 8, 40), (17, 8, 5), {"padding": 3}),
]


def convolution(threads, inputs, options, dst_type, **attributes):
    mds = {name: MemoryDesc.from_array(array) for name, array in inputs.items() if name in ("src", "weights", "bias")}
    mds |= {"src": mds["src"].channels_last(), "weights": mds["weights"].with_format("any")}
    mds["dst"] = MemoryDesc(
        ConvolutionFwdPD(mds["src"].shape, mds["weights"].shape, **options).md("dst").shape, dst_type
    )
    pd = ConvolutionFwdPD(**mds, attr=Attr(**attributes), prop_kind="forward_inference", **options)
    with using_threads(threads, exactly=True):
        kernel = kernel_named(pd.request, "pdlib:product")
    result = run_guarded(kernel, inputs | {"weights": packed(inputs["weights"], kernel.mds["weights"])})["dst"]
    return result, convolved(*wide({name: inputs[name] for name in ("src", "weights")}).values(), pd.request.op.window)


def by_channel(vector, like):
    return vector.reshape(-1, *[1] * (like.ndim - 2))


@needs_vnni
@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("src", "weights", "options"), CONVOLUTIONS)
@pytest.mark.parametrize(("dst_type", "mask"), [("f32", 0), ("u8", 1)])
def test_u8_convolutions_are_exact(rng, threads, src, weights, options, dst_type, mask):
    inputs = {
        "src": rng.integers(0, 256, src, np.uint8),
        "weights": rng.integers(-128, 128, weights, np.int8),
        "weights_scale": (2.0 ** rng.integers(-12, -7, weights[0] if mask else 1)).astype(np.float32),
        "bias": rng.integers(0, 200, weights[0]).astype(np.float32),
    }
    result, sums = convolution(threads, inputs, options, dst_type, scales={"weights": mask})
    expected = (sums * by_channel(inputs["weights_scale"], sums) + by_channel(inputs["bias"], sums)).astype(np.float32)
    np.testing.assert_array_equal(result, expected if dst_type == "f32" else np.rint(expected).clip(0, 255))


@needs_bf16
@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize(("src", "weights", "options"), CONVOLUTIONS)
@pytest.mark.parametrize("dst_type", ["f32", "bf16"])
def test_bf16_convolutions(rng, threads, src, weights, options, dst_type):
    inputs = {"src": normal(rng, *src).astype(DTYPES["bf16"]), "weights": normal(rng, *weights).astype(DTYPES["bf16"])}
    result, sums = convolution(threads, inputs, options, dst_type, post_ops=[Eltwise("relu")])
    assert_close(result.astype(np.float32), sums.clip(0), 1e-5 if dst_type == "f32" else 5e-3)
