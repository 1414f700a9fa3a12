"""s4, u4 and f8 in memory and in reorders, and the values that earlier releases pickled."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pdlib
from pdlib import Attr, Memory, MemoryDesc, post_ops
from pdlib.desc.dtypes import DTYPES, F8, INT4, NARROW_TYPES
from tests.attributes.products import values
from tests.attributes.support import results
from tests.support import assert_close, views


@pytest.mark.parametrize("data_type", NARROW_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (18, 32)])
def test_values_survive_every_layout(data_type, shape):
    array = values(np.random.default_rng(0), shape, data_type)
    for view in views(array).values():
        for tag in ("ab", "ba", "BA16a64b4a"):
            memory = pickle.loads(pickle.dumps(Memory.from_array(view).reorder(MemoryDesc(shape, data_type, tag))))
            assert memory.dtype == array.dtype
            assert np.array_equal(np.asarray(memory).astype(float), array.astype(float))


def test_the_first_element_is_in_the_low_half():
    data = np.array([0x21, 0x8F], np.uint8)
    assert np.asarray(Memory.from_bytes(data, MemoryDesc((4,), "u4", "a"))).tolist() == [1, 2, 15, 8]
    assert np.asarray(Memory.from_bytes(data, MemoryDesc((4,), "s4", "a"))).tolist() == [1, 2, -1, -8]
    with pytest.raises(pdlib.ShapeError, match="expected 3 of uint8"):
        Memory.from_bytes(data, MemoryDesc((5,), "u4", "a"))


@pytest.mark.parametrize("data_type", NARROW_TYPES)
@pytest.mark.parametrize("shape", [(4, 6), (3, 5), (32, 64), (7,)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_reorders_convert(data_type, shape, is_transposed):
    narrow = values(np.random.default_rng(0), shape, data_type)
    wide = narrow.astype(np.float32) * 2
    md = MemoryDesc.from_array(np.asfortranarray(narrow) if is_transposed else narrow)
    for result in results(
        pdlib.ReorderPD(md, wide, attr=Attr(scales={"src": 0})), src=narrow, src_scale=np.float32([2])
    ):
        assert_close(result["dst"], wide, 0)
    pd = pdlib.ReorderPD(wide, md, attr=Attr(scales={"dst": 0}))
    for result in results(pd, src=wide, dst_scale=np.float32([2]), dst=np.zeros_like(narrow)):
        assert_close(result["dst"], narrow, 0)


@pytest.mark.parametrize("data_type", INT4 + F8[:1])
def test_reorders_round_to_nearest(data_type):
    wide = np.random.default_rng(0).uniform(-20, 20, (8, 32)).astype(np.float32)
    low, high = {"s4": (-8, 7), "u4": (0, 15)}.get(data_type, (None, None))
    expected = (wide if low is None else np.rint(wide).clip(low, high)).astype(DTYPES[data_type])
    for result in results(pdlib.ReorderPD(wide, expected), src=wide):
        assert_close(result["dst"], expected, 0)


def test_other_kinds_refuse_them():
    with pytest.raises(pdlib.DTypeError, match="src: expected"):
        pdlib.SoftmaxFwdPD(MemoryDesc((2, 2), "f8_e4m3"))


def test_released_pickles_open():
    attr, blocked, open_md, empty = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    operand = MemoryDesc((2, 8), "bf16", "ba")
    chain = [post_ops.Eltwise("relu", 0.5), post_ops.Sum(2), post_ops.Binary("add", operand, "b")]
    assert attr == Attr(post_ops=chain, scales={"weights": 1}, zero_points={"src": 0}, fpmath_mode="bf16")
    assert (attr.scales, attr.features, empty) == ((("weights", 1),), set(), Attr())
    assert (blocked, open_md) == (MemoryDesc((2, 20, 3, 3), "s8", "nChw16c"), MemoryDesc((4, 4)))


def test_new_attributes_pickle():
    chain = [post_ops.Prelu((4,)), post_ops.Depthwise(5), post_ops.Sum(2, 3)]
    attr = Attr(post_ops=chain, groups={"weights_scale": (32, 1)}, dropout=True)
    assert pickle.loads(pickle.dumps(attr)) == attr
