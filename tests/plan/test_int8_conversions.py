"""The reorders on the way into int8, in the shapes for which oneDNN's transposing paths drop a term."""

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc, nn
from tests.support import normal


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 34, 64)])
@pytest.mark.parametrize("formats", [("ncw", "nwc"), ("nwc", "any"), ("any", "nwc"), ("nCw8c", "ncw")])
@pytest.mark.parametrize(("side", "types"), [("src", ("u8", "f32")), ("dst", ("f32", "u8"))])
def test_a_zero_point_survives_a_change_of_layout(rng, shape, formats, side, types):
    src, dst = (MemoryDesc(shape, *pair) for pair in zip(types, formats, strict=True))
    pd, x = pdlib.ReorderPD(src, dst, attr=pdlib.Attr(zero_points={side: 0})), rng.integers(0, 200, shape)
    for kernel in (pd, *pd.alternatives()):
        result = kernel.create_primitive().execute(src=x.astype(src.dtype), **{f"{side}_zero_point": 5})["dst"]
        assert np.array_equal(result, x - 5 if side == "src" else x + 5)


def test_a_reorder_takes_its_source_in_any_layout(rng):
    x = normal(rng, 2, 3, 4)
    pd = pdlib.ReorderPD(MemoryDesc(x.shape, "f32", "nwc"), MemoryDesc(x.shape, "f32", "nCw8c"))
    assert np.array_equal(pd.create_primitive().execute(src=x)["dst"], x)


@pytest.mark.parametrize(("outputs", "inputs"), [(8, 8), (17, 64)])
def test_packed_weights_keep_their_compensation(rng, outputs, inputs):
    x, w = rng.integers(0, 256, (1, inputs, 2, 2, 2), np.uint8), rng.integers(-64, 64, (outputs, inputs), np.int8)
    tensors = {"src": x, "weights": w.reshape(outputs, inputs, 1, 1, 1)}
    attr = pdlib.Attr(zero_points={"src": 0})
    pd = pdlib.ConvolutionFwdPD(**tensors, prop_kind="forward_inference", attr=attr)
    for kernel in (pd, *pd.alternatives()):
        result = kernel.create_primitive().execute(**tensors, src_zero_point=100)["dst"]
        assert np.array_equal(result, np.einsum("oi,nidhw->nodhw", w, x.astype(int) - 100))


def test_a_quantised_layer_takes_signed_input_of_many_channels(rng):
    layer, x = nn.Conv2d(34, 16, 1), normal(rng, 1, 34, 8, 8)
    assert np.abs(pdlib.quantize(layer, x)(x) - layer(x)).max() < 0.1
