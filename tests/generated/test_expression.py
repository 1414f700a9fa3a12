"""The generated kernel for expressions, between guard pages and against their NumPy reference."""

import numpy as np
import pytest

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.generated.expression import kernel as schedules
from pdlib.cpu.generated.expression.formula import formula_of
from pdlib.cpu.generated.expression.variant import variant_of
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import REDUCTIONS, call, cast, index, number, source, where
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from tests.generated.support import GRAPH_TYPES, THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close, normal

X, Y, Z = map(source, range(3))


def layout(shape, data_type="f32", order=None, steps=None, gaps=None):
    """`order` lists the axes, outermost first. `steps` and `gaps` leave elements out along each."""
    strides, extent = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = extent * (steps[axis] if steps else 1)
        extent = strides[axis] * shape[axis] + (gaps[axis] if gaps else 0)
    return MemoryDesc.from_layout(tuple(shape), data_type, tuple(strides))


def kernel_for(op, mds, threads=1):
    with using_threads(threads, exactly=True):
        return kernel_named(Request(op, "forward_inference", dict(zip(op.tensors, mds, strict=True))), "pdlib:expr")


def computed(op, mds, arrays, threads=1, in_place=None):
    results = run_guarded(kernel_for(op, mds, threads), dict(zip(op.sources, arrays, strict=True)), in_place)
    return [results[name] for name in op.targets]


def check(op, mds, arrays, in_place=None, thread_counts=THREAD_COUNTS):
    expected = [np.empty(md.shape, md.dtype) for md in mds[op.count :]]
    op.reference(**dict(zip(op.tensors, [*arrays, *expected], strict=True)))
    for threads in thread_counts:
        for actual, wanted in zip(computed(op, mds, arrays, threads, in_place), expected, strict=True):
            name = f"{op} on {mds} with {threads} threads"
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(actual, wanted, name)
            else:
                assert_close(actual, wanted, 1e-5 if wanted.itemsize > 2 else 1e-2, name)


def samples(rng, md):
    if md.data_type == "bool":
        return rng.random(md.shape) < 0.5
    values = rng.standard_normal(md.shape) if "f" in md.data_type else rng.integers(0, 9, md.shape)
    return np.asarray(values).astype(md.dtype)


def reduced_shape(shape, axes):
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


def softmax(x):
    weight = call("exp", x - call("max", x))
    return weight / call("sum", weight)


def normalised(x, eps=1e-5):
    centred = x - call("mean", x)
    return centred / call("sqrt", call("mean", centred * centred) + eps)


@pytest.fixture
def short_splits(monkeypatch):
    for name in ("SHORTEST_SPLIT", "FEWEST_SPLIT_LINES", "FEWEST_GROUPED_LINES"):
        monkeypatch.setattr(schedules, name, 0)


def random_layout(rng, shape, data_type, usual_order):
    ndim = len(shape)
    order = rng.permutation(ndim) if rng.random() < 0.25 else usual_order
    steps, gaps = (rng.integers(low, 3, ndim).tolist() if rng.random() < 0.15 else None for low in (1, 0))
    return layout(shape, data_type, order, steps, gaps)


def random_terms(rng, types, ndim, reduces):
    """Smooth functions of f32, and exact ones of the leaves, so that rounding cannot flip a comparison."""
    leaves = [source(position, name) for position, name in enumerate(types)]
    leaves.append(index(int(rng.integers(ndim))) if ndim and rng.random() < 0.3 else number(0.5))
    terms = [cast(leaf, "f32") for leaf in leaves]
    exact = list(terms)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    for _ in range(rng.integers(2, 7)):
        a, b = terms[-1], pick(terms)
        choices = [a + b, a * call("tanh", b), call("sigmoid", a) - b, where(pick(exact) > pick(exact), a, b)]
        if reduces:
            row = call(pick(["mean", "max", "min"]), a)
            choices += [row, row * 0.25 + b, call("sigmoid", row) * a, softmax(call("tanh", a)), call("sum", small(a))]
        terms.append(pick(choices))
    whole = cast(pick(exact) > 0.25, pick(["bool", "s64", "u8", "s32"]))
    extras = [pick(terms), whole, cast(terms[-1], pick(["f64", "bf16"]))]
    extras += [call(pick(["sum", "prod", "max", "min"]), whole)] * 2 * reduces
    return (terms[-1], *(pick(extras) for _ in range(rng.integers(3))))


def small(x):
    """Positive, so that a sum does not cancel."""
    return call("minimum", call("abs", x), 0.01)


def is_row_level(term, shapes, axes):
    if term.function in REDUCTIONS:
        return True
    if term.function == "source":
        return all(shapes[term.value][axis] == 1 for axis in axes)
    if term.function == "index":
        return term.value not in axes
    return all(is_row_level(argument, shapes, axes) for argument in term.arguments)


def check_random_expression(seed):
    rng = np.random.default_rng(seed)
    ndim = int(rng.choice([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]))
    space = rng.choice([1, 2, 3, 5, 16, 17, 37, 70, 150], ndim)
    while space.prod() > 20_000:
        space[rng.integers(ndim)] = rng.integers(1, 6)
    space, order = space.tolist(), rng.permutation(ndim)
    axes = tuple(axis for axis in range(ndim) if rng.random() < 0.5) if seed % 3 else ()
    types = [str(rng.choice(list(GRAPH_TYPES))) if rng.random() < 0.3 else "f32" for _ in range(rng.integers(5))]
    shapes = [[size if position == 0 or rng.random() < 0.7 else 1 for size in space] for position in range(len(types))]
    op = Expression(len(types), random_terms(rng, types, ndim, bool(axes)), axes)
    for result in op.results:
        is_small = is_row_level(result, shapes, axes) and rng.random() < 0.8
        shapes.append(reduced_shape(space, axes) if is_small else space)
    types += [result.data_type for result in op.results]
    mds = [random_layout(rng, shape, name, order) for shape, name in zip(shapes, types, strict=True)]
    in_place = {}
    for position, md in enumerate(mds[: op.count]):
        if (md.shape, md.data_type) == (mds[op.count].shape, "f32") and rng.random() < 0.5:
            mds[op.count], in_place = md, {"dst_0": op.sources[position]}
    check(op, mds, [samples(rng, md) for md in mds[: op.count]], in_place)


@pytest.mark.parametrize("seed", range(60))
def test_random_expressions(seed, short_splits):
    check_random_expression(seed)


def check_dense(rng, op, shapes, order=None, **options):
    mds = [layout(shape, order=order) for shape in shapes]
    check(op, mds, [samples(rng, md) for md in mds[: op.count]], **options)


CHANNELS_LAST = (0, 2, 3, 1)
NORMS = {
    "layer": ((5, 7, 300), (2,), (1, 1, 300), None),
    "one long row": ((1, 1, 9001), (2,), (1, 1, 9001), None),
    "rows of three": ((1, 333, 3), (2,), (1, 1, 3), None),
    "batch": ((4, 3, 35, 35), (0, 2, 3), (1, 3, 1, 1), None),
    "batch, channels last": ((4, 19, 15, 15), (0, 2, 3), (1, 19, 1, 1), CHANNELS_LAST),
    "several strips": ((131, 2100), (0,), (1, 2100), None),
    "group": ((2, 4, 6, 90), (2, 3), (1, 4, 6, 1), None),
    "group, channels last": ((2, 4, 6, 90), (2, 3), (1, 4, 6, 1), (0, 3, 1, 2)),
    "group, one large image": ((1, 5, 7, 400), (2, 3), (1, 5, 7, 1), (0, 3, 1, 2)),
    "wide groups, channels last": ((2, 3, 40, 30), (2, 3), (1, 3, 40, 1), (0, 3, 1, 2)),
    "twelve axes": ((2,) * 12, tuple(range(0, 12, 2)), (2, 1) * 6, None),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_in_place_with_their_running_statistics(rng, name):
    shape, axes, scale_shape, order = NORMS[name]
    rows, mean = reduced_shape(shape, axes), call("mean", X)
    op = Expression(3, (normalised(X) * Y + Z, Z * 0.9 + mean * 0.1, mean), axes)
    shapes = [shape, scale_shape, rows, shape, rows, rows]
    check_dense(rng, op, shapes, order, in_place={"dst_0": "src_0", "dst_1": "src_2"})


@pytest.mark.parametrize("most_kept", [0, schedules.MOST_KEPT])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_softmax(rng, monkeypatch, axes, most_kept):
    monkeypatch.setattr(schedules, "MOST_KEPT", most_kept)
    shape = (5, 130, 75)
    check_dense(rng, Expression(1, (softmax(X),), axes), [shape, shape], in_place={"dst_0": "src_0"})


def test_a_softmax_computes_each_exponential_once():
    formula = formula_of(Expression(1, (softmax(X),), (0,)), ("f32", "f32"))
    assert variant_of(formula, (1, 1), (True, True), True).kept == [call("exp", X - call("max", X))]


@pytest.mark.parametrize("axis", [0, 1])
def test_two_passes_agree_on_a_product(rng, axis):
    """Fusing it with the subtraction would leave a residue, whose exponential overflows."""
    x, op = normal(rng, 70, 70) * 1e30, Expression(1, (softmax(X * 0.3),), (axis,))
    (actual,) = computed(op, [layout(x.shape)] * 2, [x])
    assert np.array_equal(actual, x == x.max(axis, keepdims=True))


@pytest.mark.parametrize("data_type", ["f32", "u8", "s64"])
@pytest.mark.parametrize("shape", [(2, 3, 9, 11), (1, 37, 5, 30), (3, 16, 4, 4), (5, 2, 1, 3)])
def test_transposing_copies(rng, shape, data_type):
    op, layouts = Expression(1, (source(0, data_type),)), [layout(shape, data_type, o) for o in (None, CHANNELS_LAST)]
    for mds in (layouts, layouts[::-1]):
        check(op, mds, [rng.integers(0, 256, shape).astype(DTYPES[data_type])])


def test_indices_and_many_transposed_sources(rng):
    op = Expression(6, (sum(map(source, range(6)), cast(index(0) * 3 - index(1), "f32")),))
    mds = [layout((70, 90), order=(1, 0))] * 6 + [layout((70, 90))]
    check(op, mds, [normal(rng, 70, 90) for _ in range(6)])


@pytest.mark.parametrize("shape", [(2, 300, 19), (3, 9, 1500)])
def test_costly_terms_that_rows_share(rng, shape):
    op = Expression(3, (X * call("exp", Y) + call("tanh", Z), call("exp", Y)))
    shapes = [shape, (1, 1, shape[2]), (shape[0], 1, 1), shape, shape]
    check_dense(rng, op, shapes, in_place={"dst_0": "src_0"})


def test_a_long_formula_of_many_sources(rng):
    total = number(0)
    for position in range(64):
        total = call("tanh", total) + source(position) if position % 8 else total * 0.5 - source(position)
    shapes = [[(5, 37), (1, 37), (5, 1)][position % 3] for position in range(64)]
    check_dense(rng, Expression(64, (total,)), [*shapes, (5, 37)], thread_counts=[3])


@pytest.mark.parametrize(("shape", "axis"), [((1, 2**22 + 77), 1), ((2**18 + 3, 17), 0)])
def test_long_sums_do_not_drift(rng, shape, axis):
    op, rows = Expression(1, (call("mean", X), call("sum", X)), (axis,)), reduced_shape(shape, [axis])
    mean, total = computed(op, [layout(shape), layout(rows), layout(rows)], [np.float32(0.7)], threads=3)
    assert (mean == np.float32(0.7)).all() and (total == np.float32(float(np.float32(0.7)) * shape[axis])).all()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("length", [7, 49, 768, 1001])
def test_norms_of_rows_that_are_far_from_zero(rng, length, order):
    op, mds = Expression(1, (normalised(X, 1e-12),), (1,)), [layout((40, length), order=order)] * 2
    assert not computed(op, mds, [normal(rng, 40, 1) * 3.3])[0].any()
    x = normal(rng, 40, length) + 300
    centred = x - x.mean(1, float, keepdims=True)
    assert_close(computed(op, mds, [x])[0], centred / centred.std(1, keepdims=True), 2e-4)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("data_type", ["f32", "f64", "f16", "s64", "s8", "bool"])
def test_every_reduction_of_every_type(rng, short_splits, data_type, order):
    x = rng.choice([-1, 1, 1, 1, 2 if data_type[0] == "s" else 1.0625], (5, 90)).astype(DTYPES[data_type])
    x[1, 7], x[2] = 0, 0
    if "f" in data_type:
        x[3, 70], x[4] = np.nan, -np.inf
    op = Expression(1, tuple(call(name, source(0, data_type)) for name in REDUCTIONS), (1,))
    check(op, [layout(x.shape, data_type, order), *[layout((5, 1), data_type)] * len(REDUCTIONS)], [x])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_extremes_keep_a_nan_wherever_it_is(rng, order):
    x = np.where(np.eye(101, 100), np.nan, normal(rng, 101, 100))
    op = Expression(1, (call("max", X), call("min", X)), (1,))
    check(op, [layout(x.shape, order=order), layout((101, 1)), layout((101, 1))], [x])


def test_open_layouts_follow_the_largest_pinned_tensor():
    shape, op = (2, 5, 3, 4), Expression(2, (X + Y,))
    mds = [layout((1, 5, 1, 1)), layout(shape, order=CHANNELS_LAST, gaps=[0, 3, 0, 0]), MemoryDesc(shape)]
    assert kernel_for(op, mds).mds["dst_0"].matches("nhwc")
    assert kernel_for(op, [mds[0], mds[2], mds[2]]).mds["dst_0"].matches("nchw")


@pytest.mark.parametrize(("name", "data_type"), [("exp", "f64"), ("sqrt", "s64"), ("tanh", "bool")])
def test_it_leaves_to_numpy_what_it_has_only_for_f32(name, data_type):
    with pytest.raises(AssertionError, match="numpy:expression"):
        kernel_for(Expression(1, (call(name, source(0, data_type)),)), [layout((3,), data_type)] * 2)


def test_new_sizes_compile_nothing(rng):
    def run_all(batch, length, width):
        shape, vector = (batch, length, width), (1, 1, width)
        for op, shapes in [
            (Expression(2, (call("gelu", X + Y),)), [shape, vector, shape]),
            (Expression(2, (normalised(X) * Y,), (2,)), [shape, vector, shape]),
            (Expression(1, (call("sum", X),), (0, 1)), [shape, vector]),
        ]:
            check_dense(rng, op, shapes, thread_counts=[1, 2])

    run_all(1, 1, 32)
    before = compiled.cache_info().misses
    for sizes in [(1, 9, 32), (4, 9, 50), (3, 1, 5000), (2, 300, 17)]:
        run_all(*sizes)
    assert compiled.cache_info().misses == before


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("data_type", ["f32", "u8", "bool"])
def test_a_few_channels_are_interleaved(rng, monkeypatch, channels, data_type):
    monkeypatch.delattr(schedules.elementwise, "in_bands")
    shape, op = (2, channels, 5, 23), Expression(2, (cast(call("abs", X * Y), data_type),))
    mds = [layout(shape, gaps=(0, 0, 1, 3)), layout((1, channels, 1, 1)), layout(shape, data_type, (0, 2, 3, 1))]
    check(op, mds, [rng.integers(-9, 9, md.shape).astype(np.float32) for md in mds[:2]])
