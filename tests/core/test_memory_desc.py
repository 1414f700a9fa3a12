import math
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdlib
from pdlib import Memory, MemoryDesc
from pdlib.cffi_build.library import ffi, library
from pdlib.cpu.onednn.c_memory_desc import to_c
from pdlib.cpu.runtime.handle import Handle
from pdlib.desc.picture import content_at
from pdlib.desc.tags import parse_tag
from tests.support import header_directory


@st.composite
def layouts(draw, shape=None):
    """Plain layouts with and without gaps, and blocked ones."""
    shape = shape or draw(st.lists(st.integers(1, 5), min_size=2, max_size=4).map(tuple))
    order = draw(st.permutations(range(len(shape))))
    if blocks := draw(st.sampled_from(["", "", "16b16a"] + ["4b", "8b"] * (len(shape) > 2))):
        outer = "abcd"[: len(shape)]
        return MemoryDesc(shape, "f32", "".join(axis.upper() if axis in blocks else axis for axis in outer) + blocks)
    strides, step = [0] * len(shape), draw(st.integers(1, 2))
    for axis in order:
        strides[axis], step = step, step * shape[axis] + draw(st.integers(0, 1))
    return MemoryDesc(shape, strides=strides)


def contents(md):
    return [content_at(md, offset) for offset in range(md.nbytes // md.dtype.itemsize)]


def places(md):
    return {content: offset for offset, content in enumerate(contents(md)) if isinstance(content, tuple)}


def test_unknown_blocks_are_refused_where_they_are_written():
    md = MemoryDesc((2, 6, 3, 3), "f32", "nChw8c")
    for write in (lambda: MemoryDesc(md.shape, "f32", "nChw3c"), lambda: md.with_format("nChw3c")):
        with pytest.raises(pdlib.LayoutError, match=r"knows, such as .*nChw8c.*, got nChw3c"):
            write()
    assert not md.matches("nChw3c")
    with pytest.raises(pdlib.LayoutError, match="a tag that this oneDNN knows"):
        pdlib.SoftmaxFwdPD(md.transposed((3, 2, 1, 0)))


def test_every_tag_and_alias_in_the_headers_agrees_with_the_library():
    text = (header_directory() / "oneapi/dnnl/dnnl_types.h").read_text(encoding="utf-8")
    body = re.sub(r"//.*", "", text[text.index("dnnl_format_tag_undef = 0") : text.index("} dnnl_format_tag_t;")])
    numbers, number, c = {}, -1, library().c
    for name, value in re.findall(r"dnnl_(\w+)(?:\s*=\s*(?:dnnl_)?(\w+))?", body):
        numbers[name] = number = number + 1 if not value else numbers[value] if value in numbers else int(value)
    tags = {name: number for name, number in numbers.items() if not name.startswith("format_tag")}
    assert len(tags) > 1000
    differing = []
    for name, number in tags.items():
        abstract = ffi.string(c.dnnl_fmt_tag2str(number)).decode()
        shape = (67, 131, 3, 2, 5, 2, 2, 2, 2, 2, 2, 2)[: len(re.match(r"\D+", abstract)[0])]
        theirs = Handle.create("memory_desc", "create_with_tag", len(shape), shape, c.dnnl_f32, number)
        md = MemoryDesc(shape, "f32", name)
        ours = to_c(md)
        assert md.nbytes == c.dnnl_memory_desc_get_size(theirs.pointer), name
        if not c.dnnl_memory_desc_equal(ours.pointer, theirs.pointer):
            differing.append(name)
    # The header points these two at the layout of gOI...; pdlib reads them as they are spelled.
    assert set(differing) <= {"gIOhw2i8o16i2o", "gIOdhw2i8o16i2o"}


def test_blocked_layout():
    md = MemoryDesc((2, 22, 3, 5), "f32", "nChw8c")
    assert (md.shape, md.dtype, md.format, md.padded_shape) == ((2, 22, 3, 5), np.float32, "nChw8c", (2, 24, 3, 5))
    assert (md.element_strides, md.nbytes, md.is_any, md.is_plain) == ((360, 120, 40, 8), 2880, False, False)
    assert [md.matches(tag) for tag in ("nChw8c", "aBcd8b", "nChw16c", "nchw", "nc", "any")] == [1, 1, 0, 0, 0, 0]


def test_open_layout():
    md = MemoryDesc([2, np.int64(3)])
    assert (md.shape, md.data_type, md.format, md.is_any, md.is_plain) == ((2, 3), "f32", "any", True, False)
    assert md != md.plain()
    with pytest.raises(pdlib.LayoutError, match="no strides"):
        md.element_strides  # noqa: B018


def test_equality_is_by_placement():
    assert MemoryDesc((2, 8, 3, 3), "f32", "nChw8c") == MemoryDesc((2, 8, 3, 3), "f32", "nhwc")
    assert MemoryDesc((2, 5, 1, 1), "f32", "nchw") == MemoryDesc((2, 5, 1, 1), "f32", "nhwc")
    assert MemoryDesc((2, 5, 1, 1), "f32", "nChw8c") != MemoryDesc((2, 5, 1, 1), strides=(8, 1, 1, 1))
    assert MemoryDesc((2, 3), "f32", "ab") != MemoryDesc((2, 3), "s32", "ab")
    assert MemoryDesc((1, 3), strides=(-7, 1)) == MemoryDesc((1, 3), strides=(0, 1)) == MemoryDesc((1, 3)).plain()


def test_from_array():
    array = np.zeros((2, 4, 5, 3), np.uint8)
    assert MemoryDesc.from_array(array, "nhwc") == MemoryDesc((2, 3, 4, 5), "u8", "nhwc")
    assert MemoryDesc.from_array(array[:, 1:3]).format == "abcd with strides (60, 15, 3, 1)"
    with pytest.raises(pdlib.LayoutError, match="whole elements"):
        MemoryDesc.from_array(np.zeros(3, "f4,u1")["f0"])


@given(st.data())
def test_equal_descriptors_place_every_element_alike(data):
    one = data.draw(layouts())
    other = data.draw(layouts(one.shape))
    alike = places(one) == places(other) and one.padded_shape == other.padded_shape
    assert (one == other) == alike == (len({one, other}) == 1)


@given(layouts())
def test_format_and_pickle_round_trip(md):
    rebuilt = md.with_format(md.format) if md.is_dense else MemoryDesc(md.shape, strides=md.element_strides)
    assert rebuilt == md == pickle.loads(pickle.dumps(md))
    assert parse_tag(str(md.tag)) == md.tag


@given(layouts(), st.randoms())
def test_transposing_moves_no_element(md, random):
    axes = random.sample(range(md.ndim), md.ndim)
    assert places(md.transposed(axes)) == {
        tuple(at[axis] for axis in axes): offset for at, offset in places(md).items()
    }


@given(layouts())
def test_reshaping_moves_no_element(md):
    flat = md.reshaped((md.size,))
    assert flat is None or [*places(flat).values()] == [offset for _, offset in sorted(places(md).items())]
    assert flat is not None or not (md.is_plain and md == md.plain())


@given(layouts())
def test_picture_puts_each_element_where_the_library_does(md):
    values = np.arange(1, md.size + 1, dtype=np.float32).reshape(md.shape)
    stored = Memory.from_array(values).reorder(md)._data.view(np.float32)
    assert {at: stored[offset] for at, offset in places(md).items()} == dict(np.ndenumerate(values))
    padding = [stored[offset] for offset, content in enumerate(contents(md)) if content == "padding"]
    assert padding == [0] * (math.prod(md.padded_shape) - md.size)


def labels(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_picture_shows_elements_padding_and_gaps(tmp_path):
    blocked = MemoryDesc((2, 3, 1), "f32", "aBc4b")
    blocked.save_svg(tmp_path / "blocked.svg")
    assert (
        " ".join(labels((tmp_path / "blocked.svg").read_text())[2:]) == "+0 0,0,0 0,1,0 0,2,0 pad 1,0,0 1,1,0 1,2,0 pad"
    )
    assert " ".join(labels(MemoryDesc((2, 2), strides=(1, 3))._repr_html_())[2:]) == "+0 0,0 1,0 gap 0,1 1,1 gap"


@pytest.mark.parametrize(
    "md",
    [MemoryDesc((2**20, 2**17)).plain(), MemoryDesc((3,) * 12).plain(), MemoryDesc((3, 3), strides=(2**30, 1))],
    ids=repr,
)
def test_picture_of_a_huge_tensor_is_bounded(md):
    drawn = labels(md.to_svg())
    assert len(drawn) < 300
    assert sum("slots" in label for label in drawn) == 1


@pytest.mark.parametrize("md", [MemoryDesc((2, 3)), MemoryDesc((0, 3)).plain()], ids=repr)
def test_picture_says_when_there_is_nothing_to_draw(md):
    assert "nothing to draw" in labels(md.to_svg())[1]
