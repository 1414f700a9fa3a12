import numpy as np
import pytest

import pdlib
from pdlib import ArgumentError, DTypeError, LayoutError, MemoryDesc, RnnBwdPD, RnnFwdPD, ShapeError
from tests.rnn.problems import EVERYTHING, FORWARD, GATES, check_backward, check_forward, problem

GRU = {"cell": "gru", "src_layer": (3, 2, 4), "weights_layer": (1, 1, 4, 3, 5), "weights_iter": (1, 1, 5, 3, 5)}
STACK = {"src_layer": (3, 2, 5), "weights_layer": (2, 1, 5, 3, 5), "weights_iter": (2, 1, 5, 3, 5)}
BOTH_WAYS = {"weights_layer": (1, 2, 4, 3, 5), "weights_iter": (1, 2, 5, 3, 5), "direction": "bidirectional_sum"}
PRESENCE = ("bias", "src_iter", "src_iter_c", "dst_iter", "dst_iter_c", "attention", "peephole", "projection")


def present(pd):
    return {name for name in PRESENCE if getattr(pd, f"with_{name}")}


def test_queries_answer_alike_in_both_passes():
    fwd = RnnFwdPD(
        cell="lstm",
        direction="bidirectional_concat",
        src_layer=(7, 6, 9),
        weights_layer=(1, 2, 9, 4, 8),
        weights_iter=(1, 2, 5, 4, 8),
        weights_projection=True,
        weights_peephole=True,
        bias=True,
        src_iter=True,
        src_iter_c=True,
    )
    assert fwd.md("weights_projection").shape == (1, 2, 8, 5)
    for pd in fwd, RnnBwdPD(fwd):
        assert (pd.T, pd.N, pd.L, pd.D, pd.G) == (7, 6, 1, 2, 4)
        assert (pd.slc, pd.sic, pd.dhc, pd.dic, pd.dlc) == (9, 5, 8, 5, 10)
        assert (pd.cell, pd.direction, pd.activation, pd.quantization) == ("lstm", "bidirectional_concat", None, None)
        assert present(pd) == set(PRESENCE) - {"attention"}


def test_defaults(rng):
    assert present(RnnFwdPD(**GRU)) == {"dst_iter"}
    assert present(RnnFwdPD(**GRU | {"cell": "augru"}, dst_iter=False)) == {"attention"}
    assert problem(rng, "vanilla_rnn").pd().activation == "tanh"


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"cell": "rnn"}, ArgumentError, "cell: expected one of 'vanilla_rnn'"),
        ({"direction": "both"}, ArgumentError, "direction: expected one of"),
        ({"activation": "tanh"}, ArgumentError, "activation: expected none for gru"),
        ({"cell": "vanilla_rnn", "activation": "gelu"}, ArgumentError, "activation: expected one of .* 'gelu'"),
        ({"cell": "lstm"}, ShapeError, r"weights_layer: expected 4 gate\(s\) for lstm on axis 3, got 3"),
        ({"weights_iter": (1, 1, 5, 4, 5)}, ShapeError, "weights_iter: expected 3 gate"),
        ({"direction": "bidirectional_sum"}, ShapeError, "weights_layer: expected 2 direction"),
        ({"weights_iter": (1, 1, 6, 3, 5)}, ShapeError, r"weights_iter: expected shape \(1, 1, 5, 3, 5\)"),
        ({"src_layer": (3, 2, 6)}, ShapeError, r"weights_layer: expected shape \(1, 1, 6, 3, 5\) .* src_layer"),
        ({"src_layer": (3, 4)}, ShapeError, "src_layer: expected 3 axes"),
        ({"weights_iter": (5, 15)}, ShapeError, "weights_iter: expected 5 axes"),
        ({"weights_iter": None}, ArgumentError, "weights_iter: expected a shape"),
        ({"src_layer": (3, 2, 0), "weights_layer": (1, 1, 0, 3, 5)}, ShapeError, "weights_layer: .* no size of 0"),
        ({"cell": "lbr_gru", "bias": (1, 1, 3, 5)}, ShapeError, r"bias: expected shape \(1, 1, 4, 5\)"),
        ({"src_iter": (1, 1, 3, 5)}, ShapeError, r"src_iter: expected shape \(1, 1, 2, 5\)"),
        (STACK | {"src_layer": (3, 2, 4)}, ShapeError, "2 layers as one primitive only if .* got 4 and 5"),
        (STACK | {"cell": "augru"}, ShapeError, "only 1 layer of augru as one primitive, got 2"),
        (BOTH_WAYS | {"cell": "lbr_augru"}, ArgumentError, "direction: .* only 'left2right'"),
        ({"src_iter_c": True}, ArgumentError, "src_iter_c: .* takes only"),
        ({"dst_iter_c": (1, 1, 2, 5)}, ArgumentError, "dst_iter_c: .* takes only"),
        ({"weights_peephole": True}, ArgumentError, "weights_peephole: .* takes only"),
        ({"weights_projection": True}, ArgumentError, "weights_projection: .* takes only"),
        ({"attention": True}, ArgumentError, "attention: .* takes only"),
        ({"attr": pdlib.Attr(post_ops=[pdlib.post_ops.Eltwise("relu")])}, ArgumentError, "takes no post_ops"),
        ({"src_layer": MemoryDesc((3, 2, 4), "f16")}, DTypeError, "src_layer: expected f32 or bf16 or u8, got f16"),
        ({"src_layer": MemoryDesc((3, 2, 4), "bf16")}, DTypeError, "weights_layer: expected bf16 with src_layer in"),
        ({"bias": MemoryDesc((1, 1, 3, 5), "bf16")}, DTypeError, "bias: expected f32 with src_layer in f32, got bf16"),
        ({"dst_layer": MemoryDesc((3, 2, 5), "u8")}, DTypeError, "dst_layer: expected f32"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        RnnFwdPD(**GRU | changes)


def test_a_batch_first_array_is_named_with_both_shapes(rng):
    task = problem(rng, "gru")
    with pytest.raises(ShapeError, match=r"src_layer: expected shape \(3, 2, 4\), got \(2, 3, 4\)"):
        task.pd().create_primitive().execute(**task.inputs | {"src_layer": np.zeros((2, 3, 4), np.float32)})


@pytest.mark.parametrize(
    ("name", "tag", "allowed"),
    [
        ("src_layer", "tcn", "tnc or ntc"),
        ("dst_layer", "nct", "tnc or ntc"),
        ("src_iter", "ldcn", "ldnc"),
        ("dst_iter_c", "lndc", "ldnc"),
        ("bias", "ldog", "ldgo"),
        ("weights_peephole", "gldo", "ldgo"),
        ("weights_layer", "ldgoi", r"ldigo \(dense or with padded rows\), or the layout that the library chooses.*"),
        ("weights_iter", "lDigo8d", "ldigo .*"),
        ("weights_projection", "ldoi", "ldio .*"),
        ("diff_src_layer", "ctn", "tnc or ntc"),
        ("diff_dst_iter", "ldcn", "ldnc"),
        ("diff_bias", "ldog", "ldgo"),
        ("diff_weights_iter", "ldgoi", r"ldigo \(dense or with padded rows\)"),
        ("diff_weights_projection", "ldoi", "ldio .*"),
    ],
)
def test_a_wrong_layout_is_named_with_those_allowed(rng, name, tag, allowed):
    task = problem(rng, "lstm", "bidirectional_sum", EVERYTHING)
    fwd, pin = task.pd(), {name: task.pin(name.removeprefix("diff_"), tag)}
    is_gradient, message = name.startswith("diff_"), f"^{name}: expected {allowed}, got {tag}$"
    with pytest.raises(LayoutError, match=message):
        RnnBwdPD(fwd, **pin) if is_gradient else task.pd(**pin)
    with pytest.raises(LayoutError, match=message):
        (RnnBwdPD(fwd) if is_gradient else fwd).check_layout_consistency(**pin)


@pytest.mark.parametrize(
    ("name", "tag", "allowed"), [("weights_layer", "ldigo", "ldgoi"), ("weights_projection", "ldio", "ldoi")]
)
def test_backward_reads_its_weights_transposed(rng, name, tag, allowed):
    task = problem(rng, tensors=EVERYTHING)
    with pytest.raises(LayoutError, match=f"{name}: expected {allowed} .* got {tag}$"):
        RnnBwdPD(task.pd(), **{name: task.pin(name, tag)})


def test_gaps_are_refused_except_between_rows_of_weights():
    with pytest.raises(LayoutError, match="src_layer: expected tnc or ntc, got tnc with strides"):
        RnnFwdPD(**GRU | {"src_layer": MemoryDesc((3, 2, 4), strides=(16, 8, 1))})
    with pytest.raises(LayoutError, match=r"weights_layer: expected ldigo .* got ldigo with strides"):
        RnnFwdPD(**GRU | {"weights_layer": MemoryDesc((1, 1, 4, 3, 5), strides=(96, 96, 24, 8, 1))})


def test_the_check_takes_only_the_descriptors_own_tensors():
    pd = RnnFwdPD(**GRU)
    with pytest.raises(ArgumentError, match="got 'bias'"):
        pd.check_layout_consistency(bias=MemoryDesc((1, 1, 3, 5)))
    with pytest.raises(ShapeError, match=r"src_layer: expected shape \(3, 2, 4\), got \(2, 3, 4\)"):
        pd.check_layout_consistency(src_layer=MemoryDesc((2, 3, 4)))


def padded(shape, order, row_axes):
    """A layout in `order` whose rows, of the last `row_axes` axes, lie 3 elements further apart than they need."""
    strides, step = [0] * len(shape), 1
    for position, axis in enumerate(reversed(order), 1):
        strides[axis], step = step, step * shape[axis] + 3 * (position == row_axes)
    return MemoryDesc(shape, strides=strides)


@pytest.mark.parametrize("cell", ["vanilla_rnn", "lstm", "gru"])
@pytest.mark.parametrize("direction", ["left2right", "bidirectional_concat"])
@pytest.mark.parametrize(("C", "H", "P"), [(4, 5, 3), (1, 5, 1), (4, 1, 3), (1, 1, 1)])
def test_weights_with_padded_rows(rng, cell, direction, C, H, P):
    task = problem(rng, cell, direction, EVERYTHING, C=C, H=H, P=P)
    shapes = {name: value.shape for name, value in task.inputs.items() if value.ndim == 5 or "projection" in name}
    pins = {name: padded(shape, range(len(shape)), len(shape) - 3) for name, shape in shapes.items()}
    transposed = {name: padded(shape, (0, 1, *range(3, len(shape)), 2), 1) for name, shape in shapes.items()}
    check_forward(task, task.pd("forward_inference", **pins))
    check_backward(rng, task, task.pd(**pins), **transposed, **{f"diff_{name}": md for name, md in pins.items()})


def test_tags_that_coincide_on_axes_of_size_one_are_one_layout(rng):
    task = problem(rng, T=1, N=1, C=1)
    tags = {"src_layer": "cnt", "dst_layer": "ctn", "src_iter": "cdln", "bias": "gold", "weights_layer": "ldgoi"}
    pins = {name: task.pin(name, tag) for name, tag in tags.items()}
    check_forward(task, task.pd("forward_inference", **pins))
    diff_pins = {f"diff_{name}": md for name, md in pins.items()}
    check_backward(rng, task, task.pd(**pins), weights_layer=task.pin("weights_layer", "ldigo"), **diff_pins)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("prop_kind", [*FORWARD, "backward"])
@pytest.mark.parametrize(("T", "N"), [(1, 1), (3, 20)])
def test_what_any_resolves_to_can_be_pinned(rng, cell, prop_kind, T, N):
    task = problem(rng, cell, tensors=EVERYTHING, T=T, N=N, C=40, H=64, P=24)

    def describe(**pins):
        return RnnBwdPD(task.pd(), **pins) if prop_kind == "backward" else task.pd(prop_kind, **pins)

    pd = describe()
    chosen = {name: md for name, md in (pd.inputs | pd.outputs).items() if name != "workspace"}
    assert not any(md.is_any for md in chosen.values())
    pd.check_layout_consistency()
    pd.check_layout_consistency(**chosen)
    pinned = describe(**chosen)
    assert {name: pinned.md(name) for name in chosen} == chosen
    assert pinned.impl == pd.impl
