import gc

import numpy as np
import pytest

from pdlib import Attr, InnerProductFwdPD, MemoryDesc, UnimplementedError, post_ops
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.subroutines import Subroutine, add_calling
from pdlib.cpu.engine import fastest
from pdlib.cpu.generated.product import blocking
from pdlib.cpu.generated.product.kernel import product_kernel
from pdlib.cpu.kernel import reorder_runner
from pdlib.cpu.runtime.program import Program
from pdlib.desc.array_ops.terms import call, cast, source, where
from pdlib.desc.kinds.convolution import Convolution, window_of
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.request import backward_request, forward_request
from tests.generated.products import channels_last, convolved, laid_out, packed, random_inputs, request_for, run, wide
from tests.generated.support import THREAD_COUNTS
from tests.support import assert_close, normal

each_thread_count = pytest.mark.parametrize("threads", THREAD_COUNTS)


@pytest.fixture(params=["usual", "small"])
def blocks(request, monkeypatch):
    """Small blocks take small problems through every loop."""
    if request.param == "small":
        limits = {"DEEPEST_CHUNK": 16, "DEEPEST_STREAMED_CHUNK": 32, "MOST_BLOCK_ROWS": 12, "MOST_OPEN_COLUMNS": 128}
        for name, value in (limits | {"DEEPEST_WAITING_CHUNK": 16}).items():
            monkeypatch.setattr(blocking, name, value)


def linear(rows, depth, columns, weights=None, gap=0, **more):
    src, dst = laid_out((rows, depth), gap=gap), laid_out((rows, columns), gap=gap)
    return request_for(InnerProduct(), src=src, weights=weights or (columns, depth), dst=dst, **{"bias": True} | more)


def check_linear(request, threads, epilogue=lambda y, **inputs: y, in_place=None):
    inputs = random_inputs(request)
    exact = wide(inputs)
    expected = epilogue(exact["src"] @ exact["weights"].T + exact.get("bias", 0), **exact)
    assert_close(run(product_kernel, request, inputs, threads, in_place)["dst"], expected)


@each_thread_count
def test_inner_products_of_random_sizes(threads, blocks):
    rng = np.random.default_rng(threads)
    for _ in range(25):
        rows, depth, columns = (int(rng.integers(1, rng.choice([8, most]))) for most in (60, 90, 330))
        check_linear(linear(rows, depth, columns, gap=int(rng.choice([0, 3])), bias=bool(rng.integers(2))), threads)


@pytest.mark.parametrize("sizes", [(1, 4500, 70), (400, 1024, 80), (13, 530, 1100), (1, 576, 192), (200, 16, 96)])
def test_inner_products_larger_than_a_block(sizes):
    check_linear(linear(*sizes), 2)


@pytest.mark.parametrize("columns", [1, 10, 32, 48, 64, 100, 576])
def test_packed_weights_suit_any_rows_and_can_be_read_back(columns):
    (md,) = {product_kernel(linear(rows, 37, columns)).mds["weights"] for rows in (1, 7, 5000)}
    assert md.blocks
    check_linear(linear(9, 37, columns, md), 2)
    weights = normal(np.random.default_rng(0), columns, 37)
    reorder_runner(md, md.plain()).run([packed(weights, md), again := np.empty_like(weights)])
    np.testing.assert_array_equal(again, weights)


def test_new_sizes_compile_nothing_and_offers_never_do():
    check_linear(linear(1, 40, 70), 1)
    before = compiled.cache_info().misses
    product_kernel(linear(3, 40, 70, term=call("cos", source(0)) * 17))
    for rows in (2, 6, 7, 33, 500):
        check_linear(linear(rows, 40, 70), 2)
    assert compiled.cache_info().misses == before


def test_a_program_keeps_its_routines_alive():
    def nothing(launch):
        launch.integer()

    code = compiled.__wrapped__(nothing)
    program, identity = Program(), id(code)
    add_calling(program, compiled(nothing), 1, [Subroutine(code)])
    del code
    gc.collect()
    assert any(id(thing) == identity and type(thing).__name__ == "Code" for thing in gc.get_objects())


@pytest.mark.parametrize(
    ("shape", "order"), [((11, 70), None), ((11, 70), (1, 0)), ((1, 70), None), ((11, 1), None), ((1, 1), None)]
)
def test_epilogue_operands_broadcast_and_have_strides(shape, order, blocks):
    term = call("tanh", source(0) / 8) * source(1)
    request = linear(11, 40, 70, term=term, operands={"scale": laid_out(shape, order, gap=2)})
    check_linear(request, 3, lambda y, scale, **_: np.tanh(y / 8) * scale)


def test_epilogue_operands_of_other_types():
    term = where(source(1, "bool"), source(0), cast(source(2, "s64"), "f32"))
    operands = {"keep": laid_out((11, 70), dtype="bool"), "fill": laid_out((11, 70), (1, 0), dtype="s64")}
    request = linear(11, 40, 70, term=term, operands=operands)
    check_linear(request, 2, lambda y, keep, fill, **_: np.where(keep, y, fill))


def test_dst_may_be_the_memory_of_an_operand(blocks):
    request = linear(20, 70, 70, term=source(0) + source(1), operands={"residual": laid_out((20, 70))})
    check_linear(request, 2, lambda y, residual, **_: y + residual, in_place={"dst": "residual"})


def test_post_ops(blocks):
    attr = Attr(post_ops=[post_ops.Sum(0.5), post_ops.Eltwise("relu"), post_ops.Binary("mul", (70,), "scale")])
    request = linear(20, 70, 70, attr=attr)
    check_linear(request, 2, lambda y, dst, scale, **_: np.maximum(y + dst / 2, 0) * scale)


@pytest.mark.parametrize("weights", [None, laid_out((70, 40)), laid_out((70, 40), (1, 0))])
@pytest.mark.parametrize("rows", [2, 9])
def test_nan_and_inf_stay_in_their_row_and_column(rows, weights):
    request = linear(rows, 40, 70, weights, term=call("relu", source(0)))
    inputs = random_inputs(request)
    inputs["src"][1, 39], inputs["weights"][69, 0] = np.nan, np.inf
    exact = wide(inputs)
    expected = np.maximum((exact["src"][:, None] * exact["weights"]).sum(-1) + exact["bias"], 0)
    assert_close(run(product_kernel, request, inputs)["dst"], expected)


@each_thread_count
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_plain_weights(order, threads, blocks):
    names = set()
    sizes = [
        (1, 576, 131),
        (3, 50, 5),
        (7, 130, 64),
        (17, 300, 66),
        (40, 33, 100),
        (30, 100, 96),
        (5, 1, 1),
        (9, 20, 1),
    ]
    for rows, depth, columns in sizes:
        request = linear(rows, depth, columns, laid_out((columns, depth), order, gap=threads - 1), gap=1)
        names.add(product_kernel(request).name.removeprefix("pdlib:product_"))
        check_linear(request, threads)
    assert names >= ({"dots", "transposed"} if order == (0, 1) else {"in_place", "copied"})


@each_thread_count
def test_matmuls_of_random_shapes_and_layouts(threads, blocks):
    rng = np.random.default_rng(threads)

    def operand(batch, *matrix, is_broadcast=True, is_turned=True):
        shape = (*(1 if is_broadcast and rng.random() < 0.3 else size for size in batch), *matrix)
        last = len(shape) - 1
        outer = [int(axis) for axis in rng.permutation(last)]
        order = [*outer, last]
        if is_turned and rng.random() < 0.5:
            order = [last if axis == last - 1 else axis for axis in outer] + [last - 1]
        return laid_out(shape, order, int(rng.choice([0, 0, 2])))

    for _ in range(25):
        batch = rng.integers(1, 4, rng.integers(4)).tolist()
        rows, depth, columns = (int(rng.choice([1, 5, 16, 23, 64, 70])) for _ in range(3))
        src, weights = operand(batch, rows, depth), operand(batch, depth, columns)
        batch = np.broadcast_shapes(src.shape[:-2], weights.shape[:-2])
        bias = operand(batch, int(rng.choice([1, rows])), int(rng.choice([1, columns])))
        dst = operand(batch, rows, columns, is_broadcast=False, is_turned=False)
        request = request_for(Matmul(), src=src, weights=weights, bias=bias, dst=dst)
        inputs = random_inputs(request)
        exact = wide(inputs)
        assert_close(
            run(product_kernel, request, inputs, threads)["dst"], exact["src"] @ exact["weights"] + exact["bias"]
        )


@pytest.mark.parametrize("batch", [(), (3,)])
def test_matmul_with_open_layouts(batch):
    request = request_for(Matmul(), src=(*batch, 9, 21), weights=(*batch, 21, 100))
    inputs = random_inputs(request)
    assert_close(run(product_kernel, request, inputs, 2)["dst"], wide(inputs)["src"] @ inputs["weights"])


def backward(prop_kind, rows, depth, columns, **pins):
    tensors = {"src": (rows, depth), "weights": (columns, depth), "bias": True}
    forward = forward_request(InnerProduct(), "forward_training", tensors)
    return backward_request(forward, product_kernel(forward), prop_kind, pins)


@each_thread_count
@pytest.mark.parametrize("sizes", [(1, 1, 1), (32, 64, 10), (50, 37, 70), (3, 100, 33)])
def test_gradients(sizes, threads, blocks):
    diff_dst = laid_out((sizes[0], sizes[2]), gap=threads - 1)
    request = backward("backward_data", *sizes, diff_dst=diff_dst)
    exact = wide(inputs := random_inputs(request))
    assert_close(run(product_kernel, request, inputs, threads)["diff_src"], exact["diff_dst"] @ exact["weights"])
    request = backward("backward_weights", *sizes, diff_dst=diff_dst)
    exact = wide(inputs := random_inputs(request))
    results = run(product_kernel, request, inputs, threads)
    assert_close(results["diff_weights"], exact["diff_dst"].T @ exact["src"])
    assert_close(results["diff_bias"], exact["diff_dst"].sum(0))


def test_gradients_of_many_rows_are_accurate():
    request = backward("backward_weights", 300_000, 2, 3)
    inputs = {"src": np.ones((300_000, 2), np.float32), "diff_dst": np.full((300_000, 3), 0.1, np.float32)}
    results = run(product_kernel, request, inputs)
    assert_close(results["diff_bias"], np.full(3, 30_000), 1e-7)
    assert_close(results["diff_weights"], np.full((3, 2), 30_000))


def convolution(src, weights, strides=1, dilations=1, padding=0, gap=0, algorithm="direct", **more):
    shape = getattr(weights, "shape", weights)
    op = Convolution(window_of(src, shape, strides, dilations, padding), 1, algorithm)
    dst = channels_last((src[0], shape[0], *op.output_sizes(src[2:])), gap)
    return request_for(op, src=channels_last(src, gap), weights=weights, bias=True, dst=dst, **more)


def check_convolution(request, threads, epilogue=lambda y, **inputs: y):
    exact = wide(inputs := random_inputs(request))
    sums = convolved(exact["src"], exact["weights"], request.op.window)
    expected = epilogue(sums + exact["bias"].reshape(-1, *[1] * (sums.ndim - 2)), **exact)
    assert_close(run(product_kernel, request, inputs, threads)["dst"], expected)


@pytest.mark.parametrize(
    ("src", "weights", "strides", "padding"),
    [
        ((2, 16, 9, 7), (96, 16, 1, 1), 1, 0),
        ((2, 72, 1, 1), (24, 72, 1, 1), 1, 0),
        ((2, 40, 5, 7), laid_out((24, 40, 1, 1)), 1, 0),
        ((2, 40, 5, 7), laid_out((24, 40, 1, 1)), 2, 1),
        ((1, 40, 1, 1), laid_out((24, 40, 1, 1)), 2, 0),
        ((2, 70, 9, 8), (130, 70, 1, 1), 2, 0),
        ((2, 3, 30, 33), (64, 3, 7, 7), 2, 3),
        ((1, 3, 32, 32), (16, 3, 3, 3), 2, "same"),
        ((1, 64, 14, 14), (48, 64, 3, 3), 2, 1),
        ((2, 3, 32, 48), (100, 3, 16, 16), 16, 0),
        ((2, 80, 50), (33, 80, 3), 2, 1),
    ],
)
def test_usual_convolutions(src, weights, strides, padding, blocks):
    check_convolution(convolution(src, weights, strides, padding=padding), 2)


@each_thread_count
def test_convolutions_of_random_geometry(threads, blocks):
    rng = np.random.default_rng(threads)
    for _ in range(25):
        rank, channels = int(rng.integers(1, 3)), int(rng.choice([1, 3, 16, 37]))
        kernel, strides, dilations = (rng.integers(1, most, rank) for most in (6, 4, 3))
        padding = rng.integers(0, 6, (rank, 2))
        sizes = np.maximum((kernel - 1) * dilations + 1 - padding.sum(1), 1) + rng.integers(0, 12, rank)
        src, weights = (int(rng.integers(1, 4)), channels, *sizes.tolist()), (35, channels, *kernel.tolist())
        geometry = strides.tolist(), dilations.tolist(), padding.tolist()
        check_convolution(convolution(src, weights, *geometry, gap=int(rng.choice([0, 0, 3]))), threads)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("shape", [(3, 20, 1, 1), (3, 20, 5, 6), (1, 1, 5, 1), (3, 1, 1, 6)])
def test_convolution_with_an_operand(shape, kernel):
    more = {"term": source(0) + source(1), "operands": {"other": channels_last(shape)}}
    request = convolution((3, 8, 5, 6), (20, 8, kernel, kernel), padding="same", **more)
    check_convolution(request, 2, lambda y, other, **_: y + other)


def test_descriptors_list_it_and_run_it_on_arrays():
    rng = np.random.default_rng(0)
    src, weights = normal(rng, 5, 21), normal(rng, 70, 21)
    first = InnerProductFwdPD(src.shape, weights.shape, prop_kind="forward_inference")
    (pd,) = (other for other in first.alternatives() if other.impl == "pdlib:product_packed")
    pd.create_primitive().execute(src=src, weights=weights, dst=(dst := np.empty((5, 70), np.float32)))
    assert_close(dst, src.astype(np.float64) @ weights.T)


def test_plans_take_it():
    assert fastest(linear(4, 17, 64, term=call("relu", source(0)))).name == "pdlib:product_packed"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: convolution((1, 8, 9, 9), (8, 8, 3, 3), algorithm="winograd"), "direct convolution"),
        (lambda: convolution((1, 64, 9, 9), (8, 64, 3, 3)), "few output channels"),
        (lambda: linear(2048, 1024, 1024, laid_out((1024, 1024)).transposed((1, 0))), "large plain"),
        (lambda: linear(2, 32, 64, MemoryDesc((64, 32), "f32", "AB8b8a")), "plain or in"),
        (lambda: linear(2, 3, 4, attr=Attr(scales={"src": 0})), "no scales"),
        (lambda: request_for(Matmul(), src=MemoryDesc((2, 3), "bf16"), weights=MemoryDesc((3, 4), "bf16")), "only f32"),
    ],
)
def test_what_it_declines(make, reason):
    with pytest.raises(UnimplementedError, match=reason):
        product_kernel(make())
