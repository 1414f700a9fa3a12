"""Calling a plan: arguments, results and `out`."""

import pickle
import re
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest

import pdlib
from tests.support import assert_close, normal, views


def test_structures_and_settings(rng):
    Pair, x = namedtuple("Pair", "first second"), normal(rng, 3)

    def function(pair, named, *, scale):
        return {"pair": Pair(pair[0] * scale, None), "list": [pair[1] - named["a"], 2]}

    result = pdlib.compile(function, (x, x), {"a": x}, scale=3)((x, 2 * x), {"a": x}, scale=3)
    assert_close(result["pair"].first, 3 * x)
    assert_close(result["list"][0], x)
    assert result["pair"].second is None and result["list"][1] == 2


def test_any_strides_and_types(rng):
    x, w = rng.integers(0, 9, (3, 4, 5)).astype(np.float32), normal(rng, 5, 2)
    plan = pdlib.compile(lambda x: x @ w, x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    typed = [x.astype(dtype) for dtype in ("f8", "f2", ">f4", "i8", "u1", object, ml_dtypes.bfloat16)]
    for given in (*views(x).values(), *typed, unaligned, x.tolist(), pdlib.Memory.from_array(x)):
        np.testing.assert_array_equal(plan(given), plan(x))
    assert_close(plan(np.broadcast_to(np.float32(2), x.shape)), np.full(x.shape, 2.0) @ w)


def test_constants_are_copied_and_results_are_fresh(rng):
    x, constant = normal(rng, 4), np.ones(4, np.float32)
    plan = pdlib.compile(lambda x: (x + constant, constant, x), x)
    constant[:] = 5
    for result in plan(x):
        result[:] = 7
    assert_close(plan(x), [x + 1, np.ones(4), x])


def test_out(rng):
    x, w = normal(rng, 4, 4), normal(rng, 4, 4)
    plan, expected = pdlib.compile(lambda x: x @ w, x), x @ w
    for out in [np.empty_like(x), *(view for view in views(x).values() if view.flags.writeable)]:
        assert plan(x, out=out) is out
        assert_close(out, expected)
    assert_close(plan(x, out=x), expected)


def test_out_for_some_results(rng):
    x, out = normal(rng, 4), np.empty(4, np.float32)
    first, second = pdlib.compile(lambda x: (x + 1, x * 2), x)(x, out=(None, out))
    assert second is out
    assert_close([first, out], [x + 1, x * 2])


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (lambda a: (a[:3], None), pdlib.ShapeError, r"out: expected shape \(4,\), got \(3,\)"),
        (lambda a: (np.empty(4), None), pdlib.DTypeError, "out: expected a float32 array, got float64"),
        (lambda a: (np.broadcast_to(a[0], 4), None), pdlib.ArgumentError, "out: .* read-only"),
        (lambda a: (a[:4], a[2:6]), pdlib.LayoutError, "out: .* overlap"),
        (lambda a: a[:4], pdlib.ArgumentError, "out: expected a tuple of 2 like the result, got ndarray"),
    ],
)
def test_bad_out(out, error, message):
    plan = pdlib.compile(lambda x: (x + 1, x * 2), np.ones(4))
    with pytest.raises(error, match=message):
        plan(np.ones(4), out=out(np.zeros(8, np.float32)))


def test_bad_calls():
    plan = pdlib.compile(lambda x, scale: x * scale, np.ones((2, 3)), 2)
    with pytest.raises(pdlib.ShapeError, match=r"compiled for .*array\(2, 3\).* got .*array\(3, 2\)"):
        plan(np.ones((3, 2)), 2)
    with pytest.raises(pdlib.ShapeError, match=r"compiled for .*, 2\).* got .*, 5\)"):
        plan(np.ones((2, 3)), 5)
    for bad in (np.ones((2, 3), complex), [[1, 2], [3]], [None], ["a"], object()):
        with pytest.raises(pdlib.DTypeError, match="input: expected an array of real numbers"):
            plan(bad, 2)
    with pytest.raises(pdlib.ArgumentError, match="function: expected"):
        pdlib.compile(5)
    with pytest.raises(pdlib.ArgumentError, match="cannot be pickled"):
        pickle.dumps(plan)


def test_a_plan_works_after_a_call_has_failed():
    table = np.arange(6.0).reshape(3, 2)
    plan = pdlib.compile(lambda at: np.take(table * np.ones(2) + at[0] * 0, at, 0), [0, 1])
    with pytest.raises(pdlib.ArgumentError, match="indices: expected whole numbers from -3 to 2, got 3"):
        plan([0, 3])
    assert_close(plan([2, 0]), table[[2, 0]])


def test_explain_keeps_the_names_of_axes_through_steps_that_have_none(rng):
    conv = pdlib.nn.Conv2d(4, 4, 3, padding=1)
    plan = pdlib.compile(lambda x: np.tanh(np.square(y := conv(x)) + y), normal(rng, 2, 4, 5, 5), fuse=False)
    assert not re.search(r"\ba[bcd]{3}\b", plan.explain())


def test_split_follows_numpy(rng):
    x = normal(rng, 6, 2)
    for cuts in (np.int64(3), 1, [4, 1], [-2, 9], np.array([0, 3])):
        parts = pdlib.compile(lambda x, cuts=cuts: np.split(x, cuts), x)(x)
        assert [part.tolist() for part in parts] == [part.tolist() for part in np.split(x, cuts)]


@pytest.mark.parametrize("function", [lambda x: x[::0], lambda x: x[1.5:], lambda x: np.split(x, np.int64(3))])
def test_bad_slices(function):
    with pytest.raises(pdlib.Error, match=r"^(index|sections): expected"):
        pdlib.compile(function, np.ones(4))


def test_a_plan_inside_a_trace_is_refused_since_its_result_would_go_stale():
    x = np.ones((2, 3), np.float32)
    inner = pdlib.compile(pdlib.nn.Linear(3, 3), x)
    with pytest.raises(pdlib.TraceError, match="calls a compiled plan"):
        pdlib.compile(lambda y: y + inner(x), x)
