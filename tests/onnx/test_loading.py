"""Large weights go from the file straight into their arrays."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4
from numpy.testing import assert_array_equal

import pdlib
from pdlib.onnx import load
from pdlib.onnx.file import read_model
from tests.onnx.support import normal, proto

CHAIN = "g (float[n,256] x) => (float[n,256] y) { a = MatMul(x, first)  b = Add(a, bias)  y = MatMul(b, second) }"


def test_weights_are_held_once_while_loading(tmp_path):
    arrays = {"first": normal(256, 1024), "bias": normal(1024), "second": normal(1024, 256)}
    (path := tmp_path / "model.onnx").write_bytes(proto(CHAIN, **arrays).SerializeToString())
    load(path)
    tracemalloc.start()
    try:
        model, peak = load(path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * path.stat().st_size
    for name, array in arrays.items():
        assert_array_equal(model.state_dict()[name], array)


def test_the_encoding_is_read_without_its_large_weights():
    encoded = proto(CHAIN, first=normal(256, 64), bias=normal(64), second=normal(64, 256)).SerializeToString()
    file = read_model(encoded)
    assert [bool(tensor.raw_data) for tensor in file.model.graph.initializer] == [False, True, False]
    assert list(file.raw_data) == [0, 2]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float64, np.int8, np.int64, int4, bool])
def test_large_weights_of_any_type(dtype):
    values = np.random.default_rng(0).integers(-8, 8, 40_001).astype(dtype)
    encoded = proto("g () => (float[n] y) { y = Cast<to=1>(w) }", 21, w=values).SerializeToString()
    assert_array_equal(load(encoded)(), values.astype(np.float32))


def test_a_file_that_ends_among_its_weights_is_refused():
    model = proto(CHAIN, first=normal(256, 64), bias=normal(64), second=normal(64, 256))
    encoded = model.SerializeToString()
    for size in range(1000, len(encoded), 9973):
        with pytest.raises(pdlib.ArgumentError, match=f"got {size} bytes that are cut short"):
            load(encoded[:size])
    model.graph.initializer[0].dims[1] = 65
    with pytest.raises(pdlib.ArgumentError, match=r"'first': expected the data of float32\[256, 65\]"):
        load(model.SerializeToString())
