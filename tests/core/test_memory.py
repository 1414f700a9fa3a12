import gc
import pickle
import weakref

import numpy as np
import pytest

import pdlib
from pdlib import Attr, Memory, MemoryDesc, ReorderPD
from pdlib.desc.dtypes import DTYPES, ONEDNN_TYPES
from tests.support import assert_close, normal, views


class Exporter:
    """A tensor of another library, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def reorder(values, dst, attr=None, **arguments):
    primitive = ReorderPD(MemoryDesc.from_array(values), dst, attr=attr).create_primitive()
    return np.asarray(primitive.execute(src=values, **arguments)["dst"])


@pytest.mark.parametrize("format", ["nchw", "nhwc", "nChw8c"])
def test_new_memory_holds_zeros(format):
    memory = Memory(MemoryDesc((2, 3, 4, 5), "s8", format))
    assert (memory.shape, memory.dtype, memory.writeable) == ((2, 3, 4, 5), np.int8, True)
    assert np.array_equal(memory, np.zeros((2, 3, 4, 5)))


def test_memory_needs_a_resolved_format():
    with pytest.raises(pdlib.LayoutError, match="resolved"):
        Memory(MemoryDesc((2, 3)))


def test_views_are_shared_or_else_copied_read_only(rng):
    values = normal(rng, 3, 4, 5)
    for style, view in views(values).items():
        memory = Memory.from_array(view)
        assert np.array_equal(memory, values)
        assert np.shares_memory(memory, view) == (style != "reversed")
        assert memory.writeable == np.asarray(memory).flags.writeable == (style not in ("reversed", "read_only"))


def test_axes_name_the_meaning_of_an_array(rng):
    images = normal(rng, 2, 4, 5, 3)
    memory = Memory.from_array(images, "nhwc")
    assert (memory.shape, memory.md.format) == ((2, 3, 4, 5), "nhwc")
    assert np.array_equal(memory, images.transpose(0, 3, 1, 2))
    assert np.shares_memory(memory, images)


def test_memory_pins_its_array_and_its_views_pin_the_buffer():
    array = np.arange(6, dtype=np.float32)
    alive, view = weakref.ref(array), np.asarray(Memory.from_array(array))
    del array
    gc.collect()
    assert alive() is not None
    assert view.tolist() == [0, 1, 2, 3, 4, 5]


def test_dlpack_shares_in_both_directions(rng):
    array = normal(rng, 3, 4).T
    exported = np.from_dlpack(Memory.from_array(Exporter(array)))
    assert np.shares_memory(exported, array)
    assert np.array_equal(exported, array)


@pytest.mark.parametrize("dtype", [DTYPES["bf16"], np.float16])
@pytest.mark.parametrize("is_versioned", [False, True])
def test_dlpack_carries_16_bit_floats(rng, dtype, is_versioned):
    array = normal(rng, 3, 4).astype(dtype).T
    exporter = Exporter(memory := Memory.from_array(array))
    if not is_versioned:
        exporter.__dlpack__ = lambda stream=None: memory.__dlpack__()
    imported = np.asarray(Memory.from_array(exporter))
    assert imported.dtype == dtype and np.shares_memory(imported, array) and np.array_equal(imported, array)


def test_uint16_is_not_taken_for_bf16():
    with pytest.raises(pdlib.DTypeError, match="uint16"):
        Memory.from_array(Exporter(np.ones(3, np.uint16)))


def test_blocked_memory_is_read_only_by_copy(rng):
    values = normal(rng, 2, 22, 3)
    blocked = Memory.from_array(values).reorder(MemoryDesc(values.shape, "f32", "nCw8c"))
    assert np.array_equal(blocked, values)
    assert Memory.from_array(blocked) is blocked
    for share in (np.from_dlpack, lambda memory: np.asarray(memory, copy=False)):
        with pytest.raises(pdlib.LayoutError, match="plain layout, got nCw8c"):
            share(blocked)


def test_pickle_keeps_values_and_dense_layouts(rng):
    values = normal(rng, 2, 22, 3)
    for md in (MemoryDesc(values.shape, "f32", "nCw8c"), MemoryDesc(values.shape, strides=(100, 4, 1))):
        restored = pickle.loads(pickle.dumps(Memory.from_array(values).reorder(md)))
        assert np.array_equal(restored, values)
        assert restored.md == (md if md.is_dense else md.plain())


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ([1.0], pdlib.ArgumentError),
        (np.ma.zeros(2, np.float32), pdlib.ArgumentError),
        (np.zeros(2), pdlib.DTypeError),
        (np.zeros(2, np.dtype(np.float32).newbyteorder()), pdlib.DTypeError),
        (np.zeros((), np.float32), pdlib.ShapeError),
        (np.broadcast_to(np.float32(0), (2**31,)), pdlib.ShapeError),
        (np.broadcast_to(np.float32(0), (2**30, 2**30)), pdlib.ShapeError),
    ],
    ids=range(7),
)
def test_from_array_refuses(value, error):
    with pytest.raises(error, match=r"expected .*got"):
        Memory.from_array(value)


def test_reorder_keeps_the_shape():
    with pytest.raises(pdlib.ShapeError, match=r"\(2, 3\), got \(3, 2\)"):
        Memory(MemoryDesc((2, 3)).plain()).reorder(MemoryDesc((3, 2)).plain())


@pytest.mark.parametrize("source", ONEDNN_TYPES)
@pytest.mark.parametrize("target", ONEDNN_TYPES)
def test_reorder_between_all_types(rng, source, target):
    values = rng.integers(0, 100, (3, 19, 5)).astype(DTYPES[source])
    for format in ("ncw", "nwc", "nCw8c"):
        result = reorder(values, MemoryDesc(values.shape, target, format))
        assert result.dtype == DTYPES[target]
        assert np.array_equal(result.astype(np.float64), values.astype(np.float64))


@pytest.mark.parametrize("target", ["s8", "u8"])
def test_reorder_rounds_to_even_and_clamps(target):
    values, limits = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300, -300], np.float32), np.iinfo(DTYPES[target])
    assert reorder(values, MemoryDesc((7,), target)).tolist() == values.round().clip(limits.min, limits.max).tolist()


@pytest.mark.parametrize(
    "shape", [(1, 1), (8, 8), (64, 64), (2, 19, 3, 5), (17, 33, 2), (2, 3) * 4, (257, 263)], ids=str
)
@pytest.mark.filterwarnings("ignore::pdlib.PerformanceWarning")
def test_s32_is_copied_exactly(rng, shape):
    values = rng.integers(-(2**31), 2**31, shape, np.int32)
    md, axes = MemoryDesc(shape, "s32"), "abcdefgh"[: len(shape)]
    formats = (
        [axes, axes[::-1]] + [f"AB{axes[2:]}16b16a"] * (len(shape) < 5) + [f"aB{axes[2:]}8b"] * (2 < len(shape) < 5)
    )
    for view in views(values).values():
        for format in formats:
            assert np.array_equal(Memory.from_array(view).reorder(md.with_format(format)), values), format


@pytest.mark.parametrize("mask", [0, 1, 2, 3])
def test_reorder_dequantises(rng, mask):
    values = rng.integers(0, 256, (4, 6), np.uint8)
    scale = rng.uniform(0.5, 2, (4 if mask & 1 else 1, 6 if mask & 2 else 1)).astype(np.float32)
    attr = Attr(scales={"src": mask}, zero_points={"src": 0})
    result = reorder(values, MemoryDesc((4, 6), "f32", "ba"), attr, src_scale=scale.ravel(), src_zero_point=128)
    assert_close(result, scale * (values - 128.0))


def test_reorder_quantises():
    values, attr = np.array([-1, 0, 0.26, 100], np.float32), Attr(scales={"dst": 0}, zero_points={"dst": 0})
    assert reorder(values, MemoryDesc((4,), "u8"), attr, dst_scale=0.25, dst_zero_point=10).tolist() == [6, 10, 11, 255]


@pytest.mark.parametrize("masks", [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 6), (3, 3), (7, 0), (4, 4)], ids=str)
@pytest.mark.parametrize("format", ["abc", "cab", "aBc8b"])
def test_reorder_with_scales_along_any_axes(rng, masks, format):
    values = normal(rng, 2, 11, 4)
    shapes = [[size if mask >> axis & 1 else 1 for axis, size in enumerate(values.shape)] for mask in masks]
    src_scale, dst_scale = (rng.uniform(1, 2, shape).astype(np.float32) for shape in shapes)
    dst, attr = MemoryDesc(values.shape, "f32", format), Attr(scales={"src": masks[0], "dst": masks[1]})
    result = reorder(values, dst, attr, src_scale=src_scale.ravel(), dst_scale=dst_scale.ravel())
    assert_close(result, values * src_scale / dst_scale)


@pytest.mark.parametrize("scales", [{"dst": 0b101}, {"src": 8}, {"src": 1, "dst": 2}], ids=str)
def test_reorder_refuses_masks_that_would_be_misread(scales):
    with pytest.raises(pdlib.ArgumentError, match=r"scales: expected .*got"):
        ReorderPD((2, 3, 4), attr=Attr(scales=scales))


def test_empty_memory():
    memory = Memory.from_array(np.zeros((0, 3, 2), np.float32)).reorder(MemoryDesc((0, 3, 2), "s8", "nCw8c"))
    assert (memory.nbytes, np.asarray(memory).shape, np.asarray(memory).dtype) == (0, (0, 3, 2), np.int8)
