"""Each adapter is forced. Those that plans ask for run on strided views, and have to leave the gaps alone."""

import numpy as np
import pytest
from attrs import evolve

import pdlib
from pdlib import Attr, MemoryDesc
from pdlib.cpu.adapters.epilogues import epilogue_kernel
from pdlib.cpu.adapters.reductions import image_average_kernel
from pdlib.cpu.engine import fastest
from pdlib.cpu.kernel import with_pinned_layouts
from pdlib.cpu.runtime.program import Runner, view_bytes
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import call, source, where
from pdlib.desc.array_ops.views import Assemble
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.kinds.variadic import Concat
from pdlib.desc.request import Request
from tests.kinds import cases, harness, reference
from tests.support import assert_close, normal

FILLER = 0x7F


def with_gaps(shape, data_type="f32"):
    """Channels-last, with one spare element after each axis."""
    strides = MemoryDesc(tuple(size + 1 for size in shape)).channels_last().element_strides
    return MemoryDesc.from_layout(tuple(shape), data_type, strides)


def run(kernel, inputs):
    """Every argument after a run. No byte between the elements may change."""
    buffers = {name: np.full(md.nbytes, FILLER, np.uint8) for name, md in kernel.mds.items()}
    views = {name: view_bytes(buffers[name], md) for name, md in kernel.mds.items()}
    for name in views.keys() & inputs.keys():
        views[name][...] = inputs[name]
    Runner.of(kernel, list(buffers)).run(list(buffers.values()))
    results = {name: view.copy() for name, view in views.items()}
    for name, view in views.items():
        view.view(f"u{view.itemsize}")[...] = int.from_bytes([FILLER] * view.itemsize)
        assert (buffers[name] == FILLER).all(), name
    return results


def planned(request, inputs):
    kernel = fastest(request)
    assert kernel.name.startswith(f"pdlib:{request.kind}")
    return run(kernel, inputs)


@pytest.mark.parametrize(
    "draw", [cases.batch_norm, cases.layer_norm, cases.group_norm, cases.softmax, cases.prelu, cases.concat]
)
def test_plans_get_a_kernel_that_takes_strided_views(rng, draw):
    case = draw(rng)
    inputs = harness.draw_inputs(rng, case)
    request = case.describe(inputs, prop_kind="forward_inference").request
    request = request.with_mds({name: with_gaps(md.shape) for name, md in request.mds.items()})
    assert_close(planned(request, inputs)["dst"], case.expected(inputs)["dst"])


@pytest.mark.parametrize("draw", [cases.eltwise, cases.binary, cases.reduction, cases.weighted_sum, cases.lrn])
def test_descriptors_list_a_kernel_of_expressions(rng, draw):
    case = draw(rng)
    inputs = harness.draw_inputs(rng, case)
    pd = case.describe(inputs)
    (own,) = (other for other in [pd, *pd.alternatives()] if other.impl == f"pdlib:{pd.kind}")
    assert_close(run(own.choice, inputs)["dst"], case.expected(inputs)["dst"])


@pytest.mark.parametrize("use_global_stats", [False, True])
def test_group_norm_with_the_channels_innermost(rng, use_global_stats):
    inputs = {"src": (2, 12, 5, 7), "scale": (12,), "shift": (12,)}
    inputs |= dict.fromkeys(("mean", "variance") if use_global_stats else (), (2, 4))
    options = {"groups": 4, "epsilon": 1e-5, "use_global_stats": use_global_stats}
    case = cases.Case("GroupNorm", reference.group_norm, inputs, options, ("variance",))
    pd = case.describe(inputs | {"src": with_gaps(inputs["src"])})
    assert "pdlib:group_normalization:by_channel" in [kernel.impl for kernel in [pd, *pd.alternatives()]]
    harness.check(rng, case, "channels_last")


def test_a_fused_relu_keeps_nan_and_tells_the_backward_pass(rng):
    src, diff_dst = normal(rng, 4, 3, 5), normal(rng, 4, 3, 5)
    src[0, 0, 0] = np.nan
    forward = pdlib.BatchNormFwdPD(src, shift=True, fuse_relu=True)
    forward = forward.from_request(forward.request, fastest(forward.request))
    outputs = forward.create_primitive().execute(src=src, shift=np.float32([0, 0.5, -0.5]))
    dst = np.asarray(outputs.pop("dst"))
    assert np.isnan(dst[:, 0]).all()
    gradients = pdlib.BatchNormBwdPD(forward).create_primitive().execute(src=src, diff_dst=diff_dst, **outputs)
    assert_close(np.asarray(gradients["diff_shift"])[1:], (diff_dst * (dst > 0)).sum((0, 2))[1:])


@pytest.mark.parametrize("algorithm", ["accurate", "log"])
def test_softmax_of_special_values(algorithm):
    inf, nan = np.inf, np.nan
    src = np.float32([[0, nan, 1], [0, inf, 1], [-inf] * 3, [2, -inf, 2], [0, -20, -50]])
    expected = np.array([*[[nan] * 3] * 3, [-np.log(2), -inf, -np.log(2)], [-np.exp(-20), -20, -50]])
    dst = planned(pdlib.SoftmaxFwdPD(src, algorithm=algorithm).request, {"src": src})["dst"]
    np.testing.assert_allclose(dst, expected if algorithm == "log" else np.exp(expected), rtol=2e-6)


def test_prelu_keeps_nan():
    inputs = {"src": np.float32([[np.nan, -2, 3, -np.inf]]), "weights": np.float32([[0.5]])}
    dst = planned(pdlib.PreluFwdPD(**inputs).request, inputs)["dst"]
    np.testing.assert_array_equal(dst, [[np.nan, -1, 3, -np.inf]])


def test_the_average_of_a_whole_image(rng):
    src, diff_dst = normal(rng, 2, 5, 3, 7), normal(rng, 2, 5, 1, 1)
    forward = pdlib.PoolingFwdPD(src, algorithm="avg_exclude_padding", kernel=(3, 7))
    request = forward.request.with_mds({"src": with_gaps(src.shape)})
    assert_close(run(image_average_kernel(request, request.op), {"src": src})["dst"], src.mean((2, 3), keepdims=True))
    diff_src = run(image_average_kernel(pdlib.PoolingBwdPD(forward).request, request.op), {"diff_dst": diff_dst})[
        "diff_src"
    ]
    assert_close(diff_src, np.broadcast_to(diff_dst / 21, src.shape))


def moved(op, data_type, dst_shape, **sources):
    shapes = {name: array.shape for name, array in sources.items()} | {"dst": dst_shape}
    mds = {name: with_gaps(shape, data_type) for name, shape in shapes.items()}
    return planned(Request(op, "forward_inference", mds), sources)["dst"]


@pytest.mark.parametrize("data_type", ["s64", "bool"])
def test_concat_and_reorder_move_the_types_of_graphs_exactly(rng, data_type):
    parts = [(rng.integers(0, 2, (2, size, 3)) * (2**40 + 1)).astype(DTYPES[data_type]) for size in (2, 0, 19)]
    whole = np.concatenate(parts, 1)
    sources = {f"src_{index}": part for index, part in enumerate(parts)}
    np.testing.assert_array_equal(moved(Concat(3, 1), data_type, whole.shape, **sources), whole, strict=True)
    np.testing.assert_array_equal(moved(Reorder(), data_type, whole.shape, src=whole), whole, strict=True)


@pytest.mark.parametrize(
    "boxes",
    [
        [((1, 2), (2, 3), (1, 2))],
        [((0, 0), (4, 5), (1, 1)), ((0, 5), (4, 4), (1, 1))],
        [((0, 0), (4, 5), (1, 1)), ((0, 4), (4, 4), (1, 1))],
        [((0, 0), (4, 5), (1, 2)), ((0, 1), (4, 4), (1, 2)), ((0, 0), (0, 3), (1, 1))],
        [((0, 0), (0, 9), (1, 1))],
    ],
    ids=["padding", "tiles", "overlap", "interleaved", "nothing"],
)
def test_assemble(rng, boxes):
    starts, shapes, steps = zip(*boxes, strict=True)
    op, expected = Assemble(starts, steps), np.empty((4, 9), np.float32)
    sources = {name: normal(rng, *shape) for name, shape in zip(op.sources, shapes, strict=True)}
    op.reference(**sources, dst=expected)
    np.testing.assert_array_equal(moved(op, "f32", expected.shape, **sources), expected)


X, FIRST, SECOND = map(source, range(3))
EPILOGUES = {
    "inverse": (1 / call("relu", X), False),
    "chain": (call("leaky_relu", FIRST + X * 0.5 - 2, 0.1) * SECOND, True),
    "residual": (call("relu", X + FIRST) - SECOND, True),
    **{name: (call(name, X), name != "sigmoid") for name in ("relu", "sigmoid", "tanh", "silu", "hardswish")},
    "gelu": (call("gelu", X + FIRST) * SECOND, False),
    "reflected": (FIRST - X + SECOND, False),
    "twice": ((X + FIRST) * FIRST + SECOND, False),
    "choice": (where(X > FIRST, X, SECOND), False),
}


@pytest.mark.parametrize("name", EPILOGUES)
@pytest.mark.parametrize("kind", ["InnerProduct", "Convolution"])
def test_an_epilogue_keeps_nan_signs_and_small_values(rng, kind, name):
    term, is_chain = EPILOGUES[name]
    pixel = (1, 1) if kind == "Convolution" else ()
    src = np.float32([np.nan, -30, -9, -2.5, -1e-6, 1e-6, 0.7, 40]).reshape(-1, 1, *pixel)
    inputs = {"src": src, "weights": np.ones((32, 1, *pixel), np.float32)}
    request = getattr(pdlib, f"{kind}FwdPD")(**inputs, prop_kind="forward_inference").request
    operands = {"full": normal(rng, 8, 32, *pixel), "row": normal(rng, 1, 32, *pixel)} if "src_1" in repr(term) else {}
    mds = {key: MemoryDesc(array.shape).channels_last() for key, array in operands.items()}
    mds |= {key: request.mds[key].channels_last() for key in ("src", "dst")}
    request = evolve(request.with_mds(mds), epilogue=Epilogue(term, tuple(operands)))
    kernel = with_pinned_layouts(epilogue_kernel(request), request)
    assert ("+epilogue" in kernel.name) != is_chain

    inputs["weights"] = pdlib.Memory.from_array(inputs["weights"]).reorder(kernel.mds["weights"])._data
    flat = MemoryDesc(inputs["weights"].shape, "u8", "x")
    dst = run(evolve(kernel, mds={**kernel.mds, "weights": flat}), inputs | operands)["dst"]
    expected, sources = np.empty_like(dst), [np.broadcast_to(src, dst.shape), *operands.values()]
    Expression(len(sources), (term,)).reference(**{f"src_{i}": x for i, x in enumerate(sources)}, dst_0=expected)
    np.testing.assert_allclose(dst, expected, rtol=2e-5, atol=1e-6 if operands else 1e-35)
    np.testing.assert_array_equal(np.signbit(dst[1:]), np.signbit(expected[1:]))


@pytest.mark.parametrize("function", ["relu", "abs"])
@pytest.mark.parametrize(("rows", "depth"), [(0, 4), (3, 0)])
def test_an_epilogue_after_an_empty_product(function, rows, depth):
    request = pdlib.MatmulPD((rows, depth), (depth, 2), (2,)).request
    request = evolve(request, epilogue=Epilogue(call(function, X + 3)))
    np.testing.assert_array_equal(run(fastest(request), {"bias": 1})["dst"], np.full((rows, 2), 4))


def test_an_epilogue_comes_before_the_quantisation_of_dst(rng):
    inputs = {"src": rng.integers(0, 9, (3, 8), np.uint8), "weights": rng.integers(-9, 9, (8, 5), np.int8)}
    attr = Attr(scales={"dst": 0}, zero_points={"dst": 0})
    request = pdlib.MatmulPD(**inputs, dst=MemoryDesc((3, 5), "u8"), attr=attr).request
    request = request.with_mds({name: md.plain() for name, md in request.mds.items()})
    request = evolve(request, epilogue=Epilogue(call("abs", X)))
    dst = run(with_pinned_layouts(epilogue_kernel(request), request), inputs | {"dst_scale": 0.25, "dst_zero_point": 3})
    product = reference.matmul(*(array.astype(float) for array in inputs.values()))
    np.testing.assert_array_equal(dst["dst"], np.minimum(abs(product) * 4 + 3, 255))
