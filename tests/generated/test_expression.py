"""The generated kernel for expressions, between guard pages and against their NumPy reference."""

import numpy as np
import pytest

from pdlib.cpu.generated.expression import kernel as schedules
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import REDUCTIONS, call, cast, index, number, source, where
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close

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
    monkeypatch.setattr(schedules, "SHORTEST_SPLIT", 1)
    monkeypatch.setattr(schedules, "UNROLL", 0)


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
            choices += [row, row * 0.25 + b, call("sigmoid", row) * a, softmax(call("tanh", a)), call("sum", abs_(a))]
        terms.append(pick(choices))
    whole = cast(pick(exact) > 0.25, pick(["bool", "s64", "u8", "s32"]))
    extras = [pick(terms), whole, cast(terms[-1], pick(["f64", "bf16"]))]
    extras += [call(pick(["sum", "prod", "max", "min"]), whole)] * 2 * reduces
    return (terms[-1], *(pick(extras) for _ in range(rng.integers(3))))


def abs_(x):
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
    types = [str(rng.choice(list(DTYPES))) if rng.random() < 0.3 else "f32" for _ in range(rng.integers(5))]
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
