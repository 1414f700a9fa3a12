import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import pdlib
from pdlib import Attr, InnerProductBwdDataPD, InnerProductBwdWeightsPD, InnerProductFwdPD, Memory, MemoryDesc, post_ops
from tests.core import reference
from tests.support import assert_close, normal, run_python, views

PROP_KINDS = ["forward_training", "forward_inference"]
PROBLEMS = [((1, 1), 1), ((5, 37), 19), ((64, 128), 70), ((3, 5, 7), 4), ((2, 19, 3, 4), 33), ((2, 3, 2, 3, 4), 5)]
PROBLEMS += [((2, 3, 7), 1), ((1, 16, 1, 1), 16)]
every_problem = pytest.mark.parametrize(("shape", "channels"), PROBLEMS, ids=str)
with_and_without_bias = pytest.mark.parametrize("has_bias", [False, True])
allow_slow_kernels = pytest.mark.filterwarnings("ignore::pdlib.PerformanceWarning")


def tensors(rng, shape, channels, has_bias=True):
    given = {"src": normal(rng, *shape), "weights": normal(rng, channels, *shape[1:])}
    return given | ({"bias": normal(rng, channels)} if has_bias else {})


def run(pd, **arguments):
    """Execute on those of `arguments` that `pd` takes."""
    taken = {name: value for name, value in arguments.items() if pd.arg_usage(name) != "unused"}
    return {name: np.asarray(memory) for name, memory in pd.create_primitive().execute(**taken).items()}


def all_passes(forward):
    return forward, InnerProductBwdDataPD(forward), InnerProductBwdWeightsPD(forward)


def expected_results(given):
    gradients = reference.inner_product_gradients(given["src"], given["weights"], given["diff_dst"])
    return gradients | {"dst": reference.inner_product(**given)}


@every_problem
@with_and_without_bias
@pytest.mark.parametrize("prop_kind", PROP_KINDS)
def test_forward(rng, shape, channels, has_bias, prop_kind):
    given = tensors(rng, shape, channels, has_bias)
    assert_close(run(InnerProductFwdPD(**given, prop_kind=prop_kind), **given)["dst"], reference.inner_product(**given))


@every_problem
@with_and_without_bias
@pytest.mark.parametrize("backward", [InnerProductBwdDataPD, InnerProductBwdWeightsPD])
def test_backward(rng, shape, channels, has_bias, backward):
    given = tensors(rng, shape, channels, has_bias)
    pd = backward(InnerProductFwdPD(**given))
    given["diff_dst"] = normal(rng, shape[0], channels)
    results = run(pd, **given)
    wanted = ["diff_src"] if backward is InnerProductBwdDataPD else ["diff_weights", "diff_bias"][: 1 + has_bias]
    assert list(results) == wanted
    for name, result in results.items():
        assert_close(result, expected_results(given)[name], name=name)


def test_every_alternative_gives_the_same_values(rng):
    given = tensors(rng, (4, 19, 2, 3), 7)
    passes = all_passes(InnerProductFwdPD(**given))
    given["diff_dst"] = normal(rng, 4, 7)
    for pd in passes:
        others = pd.alternatives()
        assert len({pd.impl, *(other.impl for other in others)}) == 1 + len(others) > 1
        for other in others:
            assert type(other) is type(pd)
            for name, result in run(other, **given).items():
                assert_close(result, expected_results(given)[name], name=other.impl)


def test_sizes_are_the_same_in_every_pass():
    names = ["ndims", "mb", "ic", "oc", "id", "ih", "iw", "od", "oh", "ow", "kd", "kh", "kw", "ic_total"]
    names += ["with_bias", "has_zero_dim_memory"]
    for pd in all_passes(InnerProductFwdPD((2, 3, 4, 5, 6), (7, 3, 4, 5, 6), True)):
        assert [getattr(pd, name) for name in names] == [5, 2, 3, 7, 4, 5, 6, 1, 1, 1, 4, 5, 6, 360, True, False]
    for pd in all_passes(InnerProductFwdPD((2, 3, 6), (7, 3, 6))):
        assert [getattr(pd, name) for name in names] == [3, 2, 3, 7, 1, 1, 6, 1, 1, 1, 1, 1, 6, 18, False, False]


def test_arguments_of_each_pass():
    forward, data, weights = passes = all_passes(InnerProductFwdPD((2, 3), (7, 3), True))
    assert [(set(pd.inputs), set(pd.outputs)) for pd in passes] == [
        ({"src", "weights", "bias"}, {"dst"}),
        ({"diff_dst", "weights"}, {"diff_src"}),
        ({"src", "diff_dst"}, {"diff_weights", "diff_bias"}),
    ]
    assert [(pd.n_inputs, pd.n_outputs, pd.is_fwd) for pd in passes] == [(3, 1, True), (2, 1, False), (2, 2, False)]
    assert [pd.prop_kind for pd in passes] == ["forward_training", "backward_data", "backward_weights"]
    assert (forward.arg_usage("src"), data.arg_usage("src"), weights.arg_usage("diff_bias")) == (
        ("input", "unused", "output")
    )
    assert not any(md.is_any for pd in passes for md in (pd.inputs | pd.outputs).values())


@allow_slow_kernels
def test_padded_total_counts_the_source_layout():
    pd = InnerProductFwdPD(MemoryDesc((2, 3, 4, 5), "f32", "nChw8c"), (7, 3, 4, 5))
    assert (pd.ic_total, pd.ic_total_padded) == (60, 160)


def test_table_shows_what_was_asked_and_chosen():
    pd = InnerProductFwdPD(MemoryDesc((2, 3), "f32", "ab"), (7, 3))
    title, header, src, weights, _ = str(pd).splitlines()
    assert title == f"inner_product, forward_training: {pd.impl}"
    assert header.split() == ["argument", "use", "shape", "type", "asked", "chosen"]
    assert src.split() == ["src", "input", "(2,", "3)", "f32", "nc", "nc"]
    assert weights.split()[5:7] == ["any", pd.md("weights").format.split()[0]]
    assert pd._repr_html_().count("<tr>") == 4


def test_descriptor_is_immutable_and_stays_on_its_machine():
    pd = InnerProductFwdPD((2, 3), (7, 3))
    with pytest.raises(AttributeError, match="immutable"):
        pd.choice = None
    with pytest.raises(AttributeError, match="immutable"):
        del pd.choice
    with pytest.raises(TypeError, match="create it again"):
        pickle.dumps(pd)
    assert copy.deepcopy(pd) is copy.copy(pd) is pd


@allow_slow_kernels
@pytest.mark.parametrize("source", ["nchw", "nhwc", "nChw8c", "chwn"])
@pytest.mark.parametrize("weights", ["any", "oihw", "hwio", "OIhw8i8o"])
def test_pins_are_kept_in_every_pass(rng, source, weights):
    given = tensors(rng, (3, 10, 2, 3), 9)
    src_md, weights_md = MemoryDesc((3, 10, 2, 3), "f32", source), MemoryDesc((9, 10, 2, 3), "f32", weights)
    forward = InnerProductFwdPD(src_md, weights_md, True)
    data = InnerProductBwdDataPD(forward, diff_src=src_md, weights=weights_md)
    update = InnerProductBwdWeightsPD(forward, src=src_md, diff_weights=weights_md)
    assert forward.md("src") == data.md("diff_src") == update.md("src") == src_md
    assert weights == "any" or forward.md("weights") == data.md("weights") == update.md("diff_weights") == weights_md
    assert all(md.is_any for md in InnerProductBwdDataPD(forward).request.mds.values())
    given["diff_dst"] = normal(rng, 3, 9)
    for pd in (forward, data, update):
        for name, result in run(pd, **given).items():
            assert_close(result, expected_results(given)[name], name=name)


@pytest.mark.parametrize("axes", ["nchw", "nhwc"])
def test_known_answer_however_the_source_is_stored(axes):
    values = np.arange(12, dtype=np.float32).reshape(1, 2, 2, 3)
    stored = Memory.from_array(values.transpose(["nchw".index(axis) for axis in axes]).copy(), axes)
    assert run(InnerProductFwdPD(stored.md, values), src=stored, weights=values)["dst"].tolist() == [[506]]


@pytest.mark.parametrize("name", ["src", "weights", "bias", "diff_dst"])
def test_any_view_of_any_input(rng, name):
    given = tensors(rng, (3, 5, 4), 6)
    passes = all_passes(InnerProductFwdPD(**given))
    given["diff_dst"] = normal(rng, 3, 6)
    for style, view in views(given[name]).items():
        for pd in passes:
            for output, result in run(pd, **given | {name: view}).items():
                assert_close(result, expected_results(given)[output], name=style)
        assert np.array_equal(view, given[name])


def test_broadcast_weights():
    weights = np.broadcast_to(np.float32(1), (2, 1, 1, 1))
    src = np.ones((1, 1, 1, 1), np.float32)
    assert run(InnerProductFwdPD(src, weights), src=src, weights=weights)["dst"].tolist() == [[1, 1]]


def test_strides_of_size_one_axes_change_neither_values_nor_kernel(rng):
    odd = np.lib.stride_tricks.as_strided(normal(rng, 16), (1, 16, 1, 1), (64, 4, 64, 64))
    for src in (odd, normal(rng, 1, 10, 20)[::-1]):
        weights = normal(rng, 8, *src.shape[1:])
        pd = InnerProductFwdPD(MemoryDesc.from_array(src), weights)
        assert pd.impl == InnerProductFwdPD(MemoryDesc(src.shape).plain(), weights).impl
        assert_close(run(pd, src=src, weights=weights)["dst"], reference.inner_product(src, weights))


@pytest.mark.parametrize("operand_shape", [(5, 19), (19,), (5, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("prop_kind", PROP_KINDS)
def test_post_ops_run_in_order(rng, operand_shape, prop_kind):
    given = tensors(rng, (5, 37), 19)
    chain = [post_ops.Sum(0.5), post_ops.Binary("sub", operand_shape, "residual"), post_ops.Eltwise("relu")]
    pd = InnerProductFwdPD(**given, prop_kind=prop_kind, attr=Attr(post_ops=chain))
    given |= {"residual": normal(rng, *operand_shape), "dst": normal(rng, 5, 19)}
    expected = reference.after_post_ops(reference.inner_product(**given), chain, given)
    run(pd, **given)
    assert_close(given["dst"], expected)


def test_a_relu_post_op_keeps_nan_in_pdlibs_product_and_may_give_zero_in_onednns():
    src, weights = np.array([[np.nan], [2]], np.float32), np.ones((1, 1), np.float32)
    pd = InnerProductFwdPD(src, weights, attr=Attr(post_ops=[post_ops.Eltwise("relu")]))
    results = {each.impl: run(each, src=src, weights=weights)["dst"] for each in [pd, *pd.alternatives()]}
    assert all(np.nan_to_num(dst).tolist() == [[0], [2]] for dst in results.values())
    assert {bool(np.isnan(dst[0, 0])) for name, dst in results.items() if name.startswith("pdlib:product")} == {True}
    assert np.isnan(run(InnerProductFwdPD(src, weights), src=src, weights=weights)["dst"][0, 0])


@pytest.mark.parametrize("mode", ["bf16", "f16", "tf32", "any"])
def test_fpmath_mode_stays_within_the_narrow_type(rng, mode):
    given = tensors(rng, (8, 64), 32)
    pd = InnerProductFwdPD(**given, attr=Attr(fpmath_mode=mode))
    assert_close(run(pd, **given)["dst"], reference.inner_product(**given), 2e-2)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)])
def test_half_precision_runs_where_the_cpu_has_it(rng, name, dtype):
    given = {key: value.astype(dtype) for key, value in tensors(rng, (6, 20, 2), 18, has_bias=False).items()}
    if name not in pdlib.info().dtypes:
        with pytest.raises(pdlib.UnimplementedError, match=name):
            InnerProductFwdPD(**given)
        return
    passes = all_passes(InnerProductFwdPD(**given))
    given["diff_dst"] = normal(rng, 6, 18).astype(dtype)
    for pd in passes:
        for output, result in run(pd, **given).items():
            assert result.dtype == dtype
            assert_close(result, expected_results(given)[output], 1e-2)


def int8_tensors(rng, dtype, largest_weight):
    limits = np.iinfo(dtype)
    src = rng.integers(limits.min, limits.max, (7, 100), dtype, endpoint=True)
    return {"src": src, "weights": rng.integers(-largest_weight - 1, largest_weight, (21, 100), np.int8, endpoint=True)}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_int8_with_7_bit_weights_is_exact_in_every_kernel(rng, dtype):
    given = int8_tensors(rng, dtype, 63)
    pd = InnerProductFwdPD(**given, prop_kind="forward_inference")
    for kernel in [pd, *pd.alternatives()]:
        dst = run(kernel, **given)["dst"]
        assert dst.dtype == np.int32
        assert np.array_equal(dst, reference.inner_product(**given)), kernel.impl


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_int8_with_8_bit_weights_is_exact_or_refused(rng, dtype):
    given = int8_tensors(rng, dtype, 127)
    given["src"][0], given["weights"][0] = np.iinfo(dtype).max, 127
    pd = InnerProductFwdPD(**given, prop_kind="forward_inference")
    for kernel in [pd, *pd.alternatives()]:
        try:
            assert np.array_equal(run(kernel, **given)["dst"], reference.inner_product(**given)), kernel.impl
        except pdlib.UnimplementedError as refusal:
            assert "saturate" in str(refusal)


def test_int8_without_vnni():
    printed = run_python(
        """
        import numpy as np, pdlib, pytest
        src, large, small = np.full((1, 2), 255, np.uint8), np.full((1, 2), 127, np.int8), np.full((1, 2), 63, np.int8)
        pd = pdlib.InnerProductFwdPD(src, large)
        primitive, dst = pd.create_primitive(), np.zeros((1, 1), np.int32)
        for weights in (large, pdlib.Memory.from_array(large).reorder(pd.md("weights"))):
            with pytest.raises(pdlib.UnimplementedError, match="saturate"):
                primitive.execute(src=src, weights=weights, dst=dst)
            with pytest.raises(pdlib.UnimplementedError, match="saturate"):
                pd.pack("weights", weights)
            with pytest.raises(pdlib.LayoutError, match="pack"):
                primitive.bind(src=src, weights=weights, dst=dst)
        primitive.bind(src=src, weights=pd.pack("weights", small), dst=dst)()
        print(dst[0, 0], np.asarray(primitive.execute(src=src, weights=small)["dst"])[0, 0])
        """,
        ONEDNN_MAX_CPU_ISA="AVX2",
    )
    assert printed.split() == ["32130", "32130"]


@pytest.mark.parametrize("mask", [0, 1])
def test_scales(rng, mask):
    given = int8_tensors(rng, np.uint8, 63) | {"bias": normal(rng, 21)}
    pd = InnerProductFwdPD(**given, attr=Attr(scales={"src": 0, "weights": mask, "dst": 0}))
    weights_scale = rng.uniform(0.01, 0.02, 21 if mask else 1).astype(np.float32)
    expected = reference.inner_product(given["src"], given["weights"]) * 0.5 * weights_scale + given["bias"]
    assert_close(run(pd, **given, src_scale=0.5, weights_scale=weights_scale, dst_scale=4)["dst"], expected / 4)


def test_zero_points_are_honoured(rng):
    given = int8_tensors(rng, np.uint8, 63)
    pd = InnerProductFwdPD(**given, attr=Attr(zero_points={"src": 0}))
    expected = reference.inner_product(given["src"] - 3.0, given["weights"])
    assert_close(run(pd, **given, src_zero_point=3)["dst"], expected)


@pytest.mark.parametrize(("shape", "channels"), [((0, 3), 4), ((2, 0), 4), ((2, 3), 0), ((2, 3, 0), 4)], ids=str)
def test_empty_tensors(rng, shape, channels):
    given = tensors(rng, shape, channels)
    passes = all_passes(InnerProductFwdPD(**given))
    given["diff_dst"] = normal(rng, shape[0], channels)
    for pd in passes:
        assert pd.has_zero_dim_memory
        outputs = {name: np.full(md.shape, np.nan, np.float32) for name, md in pd.outputs.items()}
        for name, result in run(pd, **given, **outputs).items():
            assert_close(result, expected_results(given)[name], name=name)
            assert_close(outputs[name], expected_results(given)[name], name=name)
