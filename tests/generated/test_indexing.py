"""The generated gather, scatter and running sum."""

import numpy as np
import pytest

import pdlib
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.indexing import Gather, RunningSum, Scatter
from pdlib.desc.dtypes import DTYPES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError
from tests.generated.support import GRAPH_TYPES, THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close, normal

TYPE_NAMES = {DTYPES[name]: name for name in GRAPH_TYPES}


def described(shape, dtype, rng=None):
    """C order or, given a generator, any order of the axes with gaps."""
    strides, step = [0] * 3, 1
    for axis in rng.permutation(3) if rng else (2, 1, 0):
        strides[axis] = step = step + (int(rng.integers(2)) if rng else 0)
        step *= shape[axis]
    return MemoryDesc.from_layout(tuple(shape), TYPE_NAMES[dtype], tuple(strides))


def run(op, dst_shape, threads=1, rng=None, **inputs):
    mds = {name: described(array.shape, array.dtype, rng) for name, array in inputs.items()}
    mds["dst"] = described(dst_shape, inputs["src"].dtype, None if op.kind == "scatter" else rng)
    with using_threads(threads, exactly=True):
        kernel = kernel_named(Request(op, "forward_inference", mds), f"pdlib:{op.kind}")
    assert kernel.name == f"pdlib:{op.kind}"
    return run_guarded(kernel, inputs)["dst"]


def drawn_cases(rng, count):
    """The shape of a table, indices into it, and a generator for layouts or None."""
    for _ in range(count):
        outer, size, picks, inner = (int(rng.choice(n)) for n in ([1, 2, 25], [1, 5, 40], [1, 9, 300], [1, 3, 16, 37]))
        indices = rng.integers(-size, size, (rng.choice([1, outer]), picks, rng.choice([1, inner])))
        yield (outer, size, inner), indices, rng if rng.integers(2) else None


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("data_type", ["bool", "f16", "f32", "s64"])
def test_gather_moves_the_bits(rng, data_type, threads):
    for shape, indices, layouts in drawn_cases(rng, 15):
        src = np.frombuffer(rng.bytes(8 * np.prod(shape)), DTYPES[data_type], np.prod(shape)).reshape(shape)
        src = src.view(np.uint8) > 127 if data_type == "bool" else src
        expected = np.take_along_axis(src, indices, 1)
        assert run(Gather(), expected.shape, threads, layouts, src=src, indices=indices).tobytes() == expected.tobytes()


@pytest.mark.parametrize("inner", [1, 32])
@pytest.mark.parametrize(("wraps", "index"), [(True, 5), (True, -6), (False, -1), (True, 2**62), (True, -(2**63))])
def test_gather_names_an_index_out_of_range(rng, inner, wraps, index):
    indices = np.array([0, 4, 1, index]).reshape(1, 4, 1)
    with pytest.raises(ArgumentError, match=f"ids: expected whole numbers from {-5 * wraps} to 4, got {index}"):
        run(Gather(wraps, "ids"), (1, 4, inner), 2, src=normal(rng, 1, 5, inner), indices=indices)


def test_gather_from_an_empty_axis_names_no_range():
    table, indices = np.zeros((0, 3), np.float32), np.array([0])
    with pytest.raises(ArgumentError, match="indices: expected no index into an axis of size 0, got 0"):
        pdlib.compile(lambda x, picks: np.take(x, picks, 0), table, indices)(table, indices)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
def test_scatter_adds_every_term_in_one_order(rng, threads):
    for shape, indices, layouts in drawn_cases(rng, 30):
        src, expected = normal(rng, shape[0], indices.shape[1], shape[2]), np.empty(shape)
        Scatter().reference(src=src, indices=indices, dst=expected)
        actual = run(Scatter(), shape, threads, layouts, src=src, indices=indices)
        assert_close(actual, expected)
        assert np.array_equal(actual, run(Scatter(), shape, src=src, indices=indices))


@pytest.mark.parametrize("inner", [1, 2])
def test_scatter_of_a_million_terms_into_one_row(inner):
    src, indices = np.full((1, 10**6, inner), 0.1, np.float32), np.ones((1, 10**6, 1), np.int64)
    assert run(Scatter(), (1, 3, inner), src=src, indices=indices)[0].T.tolist() == [[0, 1e5, 0]] * inner


def test_scatter_ignores_indices_out_of_range():
    indices = np.array([3, -4, 1, 2**62, -(2**63)]).reshape(1, 5, 1)
    actual = run(Scatter(), (1, 3, 2), 2, src=np.ones((1, 5, 2), np.float32), indices=indices)
    assert actual.tolist() == [[[0, 0], [1, 1], [0, 0]]]


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("is_reversed", [False, True])
def test_running_sums(rng, is_reversed, threads):
    order = slice(None, None, -1 if is_reversed else 1)
    for shape, _, layouts in drawn_cases(rng, 15):
        for src, wide in (normal(rng, *shape), np.float64), (rng.integers(-(2**55), 2**55, shape), np.int64):
            expected = np.cumsum(src[:, order], 1, wide)[:, order].astype(src.dtype)
            assert np.array_equal(run(RunningSum(is_reversed), shape, threads, layouts, src=src), expected)
