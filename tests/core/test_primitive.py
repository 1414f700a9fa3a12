"""`execute` and `bind`: what they take, what they return and what they refuse."""

import gc
import re
import tracemalloc
import weakref

import numpy as np
import pytest

import pdlib
from pdlib import ArgumentError, Attr, DTypeError, LayoutError, Memory, MemoryDesc, ShapeError, post_ops
from tests.core import reference
from tests.support import assert_close, normal, views

SQUARE = MemoryDesc((8, 8), "f32", "ab")
both_calls = pytest.mark.parametrize("call", ["execute", "bind"])


@pytest.fixture
def given(rng):
    return {"src": normal(rng, 8, 8), "weights": normal(rng, 8, 8), "bias": normal(rng, 8), "dst": normal(rng, 8, 8)}


def product(attr=None):
    return pdlib.InnerProductFwdPD(SQUARE, SQUARE, True, SQUARE, attr=attr)


def run(pd, call, **arguments):
    result = getattr(pd.create_primitive(), call)(**arguments)
    if call == "execute":
        return result
    result()
    return result.outputs


def shifted(array, offset):
    """A copy that starts `offset` bytes past an aligned address."""
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + offset, np.uint8), offset)
    copy[...] = array
    return copy


@both_calls
@pytest.mark.parametrize("wrap", [np.asarray, Memory.from_array])
def test_writes_into_the_callers_output(given, call, wrap):
    outputs = run(product(), call, **{name: wrap(array) for name, array in given.items()})
    assert_close(given["dst"], reference.inner_product(**given))
    assert np.shares_memory(outputs["dst"], given["dst"])


def test_each_call_allocates_its_own_output(given):
    del given["dst"]
    primitive = product().create_primitive()
    first, second = (primitive.execute(**given | {"src": given["src"] * factor})["dst"] for factor in (1, 0))
    assert_close(first, reference.inner_product(**given))
    assert_close(second, np.broadcast_to(given["bias"], (8, 8)))


@pytest.mark.parametrize("chain", [[], [post_ops.Sum(2)]], ids=["plain", "sum"])
def test_outputs_in_any_layout(given, chain):
    expected = reference.after_post_ops(reference.inner_product(**given), chain, given)
    targets = views(given["dst"]) | {"misaligned": shifted(given["dst"], 1)}
    targets["blocked"] = Memory.from_array(given["dst"]).reorder(SQUARE.with_format("AB16b16a"))
    del targets["read_only"]
    for style, dst in targets.items():
        assert_close(run(product(Attr(post_ops=chain)), "execute", **given | {"dst": dst})["dst"], expected, name=style)
        assert_close(dst, expected, name=style)


@pytest.mark.parametrize("offset", [1, 2, 4, 12])
def test_arrays_at_any_address(given, offset):
    moved = {name: shifted(array, offset) for name, array in given.items()}
    run(product(), "execute", **moved)
    assert_close(moved["dst"], reference.inner_product(**given))
    if offset % 4:
        with pytest.raises(LayoutError, match=r"src: .*misaligned"):
            run(product(), "bind", **moved)


@both_calls
@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("scr", np.zeros((8, 8), np.float32), ArgumentError, "unknown argument, expected src, weights, bias, dst"),
        ("src", np.zeros((8, 7), np.float32), ShapeError, "expected shape (8, 8), got (8, 7)"),
        ("src", np.zeros(64, np.float32), ShapeError, "expected shape (8, 8), got (64,)"),
        ("dst", np.zeros((4, 8), np.float32), ShapeError, "expected shape (8, 8), got (4, 8)"),
        ("src", np.zeros((8, 8)), DTypeError, "expected float32, got float64"),
        ("dst", np.zeros((8, 8), np.int32), DTypeError, "expected float32, got int32"),
        ("src", np.zeros((8, 8), ">f4"), DTypeError, "expected float32, got >f4"),
        ("src", None, ArgumentError, "expected an array or a Memory, got NoneType"),
        ("dst", None, ArgumentError, "expected an array or a Memory, got NoneType"),
        ("bias", [0.0] * 8, ArgumentError, "expected an array or a Memory, got list"),
        ("dst", np.frombuffer(bytes(256), np.float32).reshape(8, 8), ArgumentError, "expected memory that can be"),
        ("dst", np.ndarray((8, 8), np.float32, bytearray(64), 0, (0, 4)), LayoutError, "expected a place for each"),
        ("dst", np.ndarray((8, 8), np.float32, bytearray(64), 0, (4, 4)), LayoutError, "expected a place for each"),
    ],
    ids=range(13),
)
def test_refusal(given, call, name, value, error, message):
    with pytest.raises(error, match=re.escape(f"{name}: {message}")):
        run(product(), call, **given | {name: value})


@both_calls
def test_memory_of_another_shape_or_type_is_refused(given, call):
    for name in ("src", "dst"):
        with pytest.raises(ShapeError, match=name):
            run(product(), call, **given | {name: Memory(MemoryDesc((4, 8)).plain())})
        with pytest.raises(DTypeError, match=name):
            run(product(), call, **given | {name: Memory(MemoryDesc((8, 8), "s32").plain())})


@pytest.mark.parametrize(("call", "name"), [("execute", "bias"), ("bind", "bias"), ("bind", "dst"), ("execute", "dst")])
def test_missing_argument(given, call, name):
    del given[name]
    with pytest.raises(ArgumentError, match=f"{name}: missing"):
        run(product(Attr(post_ops=[post_ops.Sum()])), call, **given)


@both_calls
def test_overlap_is_refused(given, call):
    block = np.zeros((12, 8), np.float32)
    pairs = [(given["src"], given["src"]), (block[:8], block[4:]), (Memory.from_array(block[:8]), block[4:])]
    for src, dst in pairs + ([(block[:8].T, block[:8]), (block[:8], block[:8].T)] if call == "execute" else []):
        with pytest.raises(LayoutError, match="dst: expected memory of its own, got memory that overlaps src"):
            run(product(), call, **given | {"src": src, "dst": dst})


@both_calls
def test_outputs_may_not_overlap_each_other(given, call):
    pd = pdlib.InnerProductBwdWeightsPD(product(), src=SQUARE, diff_dst=SQUARE, diff_weights=SQUARE)
    with pytest.raises(LayoutError, match="overlaps diff_bias"):
        run(pd, call, src=given["src"], diff_dst=given["src"], diff_weights=given["dst"], diff_bias=given["dst"][3])


def test_interleaved_views_do_not_overlap(rng, given):
    block = normal(rng, 8, 16)
    given |= {"src": block[:, :8], "dst": block[:, 8:]}
    run(product(), "execute", **given)
    assert_close(given["dst"], reference.inner_product(**given))


@both_calls
def test_in_place_only_where_the_buffer_is_exactly_the_same(rng, call):
    pd, block = pdlib.EltwiseFwdPD(SQUARE, SQUARE, algorithm="square"), normal(rng, 9, 8)
    values = block[:8]
    for dst in (values, block[:8]):
        expected = values**2
        run(pd, call, src=values, dst=dst)
        assert_close(values, expected)
    with pytest.raises(LayoutError, match="overlaps"):
        run(pd, call, src=values, dst=block[1:])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("src_scale", [1.0, 2.0], ShapeError),
        ("src_scale", 1e300, ArgumentError),
        ("src_scale", ["1"], ArgumentError),
        ("src_zero_point", 0.5, DTypeError),
        ("src_zero_point", 2**32 + 1, DTypeError),
    ],
)
def test_scales_and_zero_points_are_checked(name, value, error):
    src = np.zeros(4, np.uint8)
    pd = pdlib.ReorderPD(src, (4,), attr=Attr(scales={"src": 0}, zero_points={"src": 0}))
    with pytest.raises(error, match=f"{name}: expected .*got"):
        run(pd, "execute", **{"src": src, "src_scale": 1, "src_zero_point": 0} | {name: value})


def test_bind_never_converts(given):
    message = r"weights: expected oi, got io, and bind never converts. Pass pd.pack\('weights', weights\)"
    with pytest.raises(LayoutError, match=message):
        run(product(), "bind", **given | {"weights": given["weights"].T})
    with pytest.raises(LayoutError, match=r"dst: expected nc, got byte strides \(-32, 4\)"):
        run(product(), "bind", **given | {"dst": given["dst"][::-1]})


def test_bound_step_follows_its_buffers_and_allocates_nothing(given):
    step = product().create_primitive().bind(**given)
    tracemalloc.start()
    for _ in range(1000):
        step()
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert held < 1000
    given["src"] *= 3
    step()
    assert_close(given["dst"], reference.inner_product(**given))


def test_bind_pins_its_arguments_and_execute_does_not(given):
    expected, alive = reference.inner_product(**given), weakref.ref(given["src"])
    primitive = product().create_primitive()
    primitive.execute(**given)
    step = primitive.bind(**given)
    given.clear()
    gc.collect()
    step()
    assert_close(step.outputs["dst"], expected)
    del step
    gc.collect()
    assert alive() is None


def test_pack_makes_a_read_only_copy(given):
    expected, packed = reference.inner_product(**given), product().pack("weights", given["weights"])
    given["weights"][...] = 0
    assert_close(run(product(), "execute", **given | {"weights": packed})["dst"], expected)
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(packed).flags.writeable = True
    with pytest.raises(ArgumentError, match="read-only"):
        run(product(), "execute", **given | {"dst": packed})


@both_calls
def test_workspace_must_come_from_the_forward_pass(call):
    src, diff_dst = np.float32([[[1, 5, 7, 2]]]), np.float32([[[10, 20]]])
    forward = pdlib.PoolingFwdPD(src, kernel=(2,), strides=2)
    backward = pdlib.PoolingBwdPD(forward)
    arguments = {"diff_dst": backward.pack("diff_dst", diff_dst), "diff_src": Memory(backward.md("diff_src"))}
    workspace = Memory(forward.md("workspace"))
    with pytest.raises(ArgumentError, match="nothing has written"):
        run(backward, call, **arguments, workspace=workspace)
    foreign = run(pdlib.PoolingFwdPD(src, kernel=(3,)), "execute", src=src)["workspace"]
    for wrong in (foreign, np.zeros(workspace.shape, np.uint8)):
        with pytest.raises(LayoutError, match="workspace of this descriptor"):
            run(backward, call, **arguments, workspace=wrong)
    run(forward, call, src=forward.pack("src", src), dst=Memory(forward.md("dst")), workspace=workspace)
    assert np.asarray(run(backward, call, **arguments, workspace=workspace)["diff_src"]).tolist() == [[[0, 10, 20, 0]]]
