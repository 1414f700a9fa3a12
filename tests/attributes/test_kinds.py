"""RMS norm, select, scales outside the products, run-time sizes, and an RNN's initial state of its own size."""

import numpy as np
import pytest

import pdlib
from pdlib import Attr, MemoryDesc, post_ops
from tests.attributes.products import values
from tests.attributes.support import results
from tests.support import assert_close, normal

SHAPES = [(3, 1), (5, 19), (2, 3, 64), (2, 5000)]


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("use_global_stats", [False, True])
def test_rms_norm_forward_and_backward(shape, use_global_stats):
    rng = np.random.default_rng(0)
    src, diff_dst, scale, shift = normal(rng, *shape) + 1, normal(rng, *shape), *normal(rng, 2, shape[-1])
    squares = np.mean(src.astype(float) ** 2, -1)
    factor, variance = 1 / np.sqrt(squares + 1e-5)[..., None], {"variance": squares.astype(np.float32)}
    pd = pdlib.LayerNormFwdPD(src, scale=True, shift=True, rms_norm=True, use_global_stats=use_global_stats)
    assert pd.arg_usage("mean") == "unused"
    for result in results(pd, src=src, scale=scale, shift=shift, **(variance if use_global_stats else {})):
        assert_close(result["dst"], src * factor * scale + shift)
        assert_close(result.get("variance", squares), squares)
    slope, unit = diff_dst * scale, src * factor
    moved = 0 if use_global_stats else unit * np.mean(slope * unit, -1, keepdims=True)
    for result in results(pdlib.LayerNormBwdPD(pd), src=src, diff_dst=diff_dst, scale=scale, **variance):
        assert_close(result["diff_src"], (slope - moved) * factor)
        assert_close(result["diff_scale"], (diff_dst * unit).reshape(-1, shape[-1]).sum(0))
        assert_close(result["diff_shift"], diff_dst.reshape(-1, shape[-1]).sum(0))


@pytest.mark.parametrize("condition_type", ["s8", "u8"])
@pytest.mark.parametrize("tag", ["any", "acb"])
@pytest.mark.parametrize("second_shape", [(2, 5, 19), (19,), (1,), (5, 1)])
@pytest.mark.parametrize("condition_shape", [(2, 5, 19), (19,), (2, 1, 1)])
def test_select(condition_type, tag, second_shape, condition_shape):
    rng = np.random.default_rng(0)
    first, second = normal(rng, 2, 5, 19), normal(rng, *second_shape)
    condition = values(rng, condition_shape, condition_type) * rng.integers(2, size=condition_shape).astype(bool)
    first[0, 0] = np.nan
    pd = pdlib.BinaryPD(MemoryDesc(first.shape, "f32", tag), second, algorithm="select", src_2=condition)
    for result in results(pd, src_0=first, src_1=second, src_2=condition):
        assert_close(result["dst"], np.where(condition, first, second), 0)


def test_only_select_has_a_condition():
    with pytest.raises(pdlib.ArgumentError, match="src_2"):
        pdlib.BinaryPD((2,), (2,), algorithm="select")
    with pytest.raises(pdlib.ArgumentError, match="src_2"):
        pdlib.BinaryPD((2,), (2,), algorithm="add", src_2=MemoryDesc((2,), "s8"))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("types", [("f32", "f32"), ("f32", "s8"), ("s8", "f32"), ("s8", "s8")])
@pytest.mark.parametrize("kind", ["softmax", "layer_norm"])
def test_scales_apply_to_the_result(shape, types, kind):
    src, dst = values(np.random.default_rng(0), shape, types[0]), MemoryDesc(shape, types[1])
    exact, attr = src.astype(float), Attr(scales={"src": 0, "dst": 0})
    if kind == "softmax":
        pd, exact = pdlib.SoftmaxFwdPD(src, dst, attr=attr), np.exp(exact) / np.exp(exact).sum(-1, keepdims=True)
    else:
        pd = pdlib.LayerNormFwdPD(src, dst, attr=attr)
        exact = (exact - exact.mean(-1, keepdims=True)) / np.sqrt(exact.var(-1, keepdims=True) + 1e-5)
    for result in results(pd, src=src, src_scale=np.float32([3]), dst_scale=np.float32([0.125])):
        assert np.abs(result["dst"] - 24 * exact).max() <= (0.51 if types[1] == "s8" else 1e-3)


@pytest.mark.parametrize("data_type", ["f32", "s8"])
@pytest.mark.parametrize("rows", [0, 3])
def test_scales_of_a_concat(data_type, rows):
    srcs = [values(np.random.default_rng(size), (size, 20), data_type) for size in (2, rows, 4)]
    pd = pdlib.ConcatPD(srcs, attr=Attr(scales={"src_0": 0, "src_2": 0}))
    arguments = {f"src_{index}": src for index, src in enumerate(srcs)}
    for result in results(pd, **arguments, src_0_scale=np.float32([2]), src_2_scale=np.float32([-1])):
        assert_close(result["dst"], np.concatenate([2 * srcs[0], srcs[1], -srcs[2]]))


def test_rows_at_run_time_share_packed_weights():
    rng = np.random.default_rng(0)
    weights, bias = normal(rng, 96, 80), normal(rng, 80)
    attr = Attr(post_ops=[post_ops.Binary("add", (8, 80), "skip")])
    pd = pdlib.MatmulPD((8, 96), weights, bias, attr=attr, runtime_dims="M")
    primitive, packed = pd.create_primitive(), pd.pack("weights", weights)
    for rows in (8, 1, 0, 130, 1):
        src, skip = normal(rng, rows, 96), normal(rng, rows, 80)
        dst = primitive.execute(src=src, weights=packed, bias=bias, skip=skip)["dst"]
        assert_close(dst, src.astype(float) @ weights + bias + skip)
    with pytest.raises(pdlib.ShapeError, match=r"weights: expected shape \(96, 80\) but for the sizes M"):
        primitive.execute(src=src, weights=weights[:, :5], bias=bias, skip=skip)
    with pytest.raises(pdlib.ArgumentError, match="bias, skip: missing"):
        primitive.execute(src=src, weights=weights)
    with pytest.raises(pdlib.ArgumentError, match="bias: expected an array or a Memory, got float"):
        primitive.execute(src=src, weights=weights, bias=1.0, skip=skip)


def test_every_size_at_run_time():
    rng = np.random.default_rng(0)
    primitive = pdlib.MatmulPD((1, 1, 1), (1, 1, 1), runtime_dims="BMKN").create_primitive()
    for batch, rows, depth, columns in rng.integers(1, 9, (5, 4)).tolist():
        src, weights = normal(rng, batch, rows, depth), normal(rng, depth, columns)
        assert_close(primitive.execute(src=src, weights=weights)["dst"], src.astype(float) @ weights)
    with pytest.raises(pdlib.ShapeError, match="weights: expected"):
        primitive.execute(src=src, weights=normal(rng, depth + 1, 2))
    with pytest.raises(pdlib.ArgumentError, match="runtime_dims"):
        pdlib.MatmulPD((1, 1), (1, 1), runtime_dims="rows")


def one_step(cell, tensors):
    """dst_layer, dst_iter and dst_iter_c, for any complex tensors too."""
    src, states, cells = tensors["src_layer"][0], [], []
    for layer in range(len(tensors["bias"])):
        own = {name: tensor[layer, 0] for name, tensor in tensors.items() if name != "src_layer"}
        gates = own["bias"] + np.tensordot(src, own["weights_layer"], 1)
        gates = gates + np.tensordot(own["src_iter"], own["weights_iter"], 1)
        src = np.tanh(gates[:, 0])
        if cell == "lstm":
            kept, forgotten, _, shown = np.moveaxis(1 / (1 + np.exp(-gates)), 1, 0)
            cells.append(forgotten * own["src_iter_c"] + kept * np.tanh(gates[:, 2]))
            src = shown * np.tanh(cells[-1])
            src = src @ own["weights_projection"] if "weights_projection" in own else src
        states.append(src)
    outputs = {"dst_layer": src[None], "dst_iter": np.array(states)[:, None]}
    return outputs | ({"dst_iter_c": np.array(cells)[:, None]} if cells else {})


@pytest.mark.parametrize(("cell", "projected"), [("vanilla_rnn", 0), ("lstm", 0), ("lstm", 12)])
@pytest.mark.parametrize(
    ("layers", "initial", "hidden"), [(1, 5, 16), (1, 200, 7), (2, 33, 20), (1, 16, 3), (2, 4, 64)]
)
def test_one_step_from_a_state_of_another_size(cell, projected, layers, initial, hidden):
    rng, gates, stack = np.random.default_rng(0), 4 if cell == "lstm" else 1, (layers, 1)
    channels = 9 if layers == 1 else projected or hidden
    shapes = {
        "src_layer": (1, 3, channels),
        "src_iter": (*stack, 3, initial),
        "weights_layer": (*stack, channels, gates, hidden),
        "weights_iter": (*stack, initial, gates, hidden),
        "bias": (*stack, gates, hidden),
    }
    shapes |= {"src_iter_c": (*stack, 3, hidden)} if cell == "lstm" else {}
    shapes |= {"weights_projection": (*stack, hidden, projected)} if projected else {}
    tensors = {name: normal(rng, *shape) / 3 for name, shape in shapes.items()}
    expected = one_step(cell, {name: tensor.astype(float) for name, tensor in tensors.items()})
    for prop_kind in ("forward_inference", "forward_training"):
        pd = pdlib.RnnFwdPD(cell=cell, prop_kind=prop_kind, **tensors)
        outputs = pd.create_primitive().execute(**tensors)
        for name, exact in expected.items():
            assert_close(outputs[name], exact, name=name)
    assert (pd.sic, pd.dic) == (initial, projected or hidden)

    seeds = {f"diff_{name}": normal(rng, *exact.shape) for name, exact in expected.items()}
    gradients = pdlib.RnnBwdPD(pd).create_primitive().execute(**tensors, **outputs, **seeds)
    for name, tensor in tensors.items():
        direction = rng.standard_normal(tensor.shape)
        moved = one_step(cell, tensors | {name: tensor + 1e-20j * direction})
        slope = sum((moved[each].imag * 1e20 * seeds[f"diff_{each}"]).sum() for each in moved)
        assert (np.asarray(gradients[f"diff_{name}"]) * direction).sum() == pytest.approx(slope, abs=2e-3), name


@pytest.mark.parametrize(("cell", "steps", "gates"), [("lstm", 2, 4), ("gru", 1, 3)])
def test_other_states_keep_their_size(cell, steps, gates):
    with pytest.raises(pdlib.ShapeError, match="weights_iter: expected"):
        weights = {"weights_layer": (1, 1, 4, gates, 8), "weights_iter": (1, 1, 5, gates, 8)}
        pdlib.RnnFwdPD(cell=cell, src_layer=(steps, 2, 4), **weights)


def test_the_layout_check_reads_an_arrays_strides():
    pd = pdlib.RnnFwdPD(cell="gru", src_layer=(2, 3, 4), weights_layer=(1, 1, 4, 3, 4), weights_iter=(1, 1, 4, 3, 4))
    pd.check_layout_consistency(src_layer=np.zeros((3, 2, 4), np.float32).transpose(1, 0, 2))
    tcn = np.zeros((2, 4, 3), np.float32).transpose(0, 2, 1)
    for tensor in (tcn, pdlib.Memory.from_array(tcn)):
        with pytest.raises(pdlib.LayoutError, match="src_layer: expected tnc or ntc, got tcn"):
            pd.check_layout_consistency(src_layer=tensor)
    with pytest.raises(pdlib.LayoutError, match="src_layer: expected positive steps"):
        pd.check_layout_consistency(src_layer=tcn[::-1])
