"""Traced values act as NumPy's arrays do, or fail at the line that asks for more."""

import inspect

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.graph.support import Function, calls_in, kinds
from tests.support import assert_close, normal

AS_IN_NUMPY = [
    lambda x: x[-1, ..., None, 1:3],
    lambda x: x[:, 5:],
    lambda x: x[::-1, ::2],
    lambda x: np.reshape(x, (-1, 2)),
    lambda x: np.transpose(x, axes=(1, 0, 2)),
    lambda x: np.squeeze(np.expand_dims(x, -2), axis=2),
    lambda x: np.mean(x, axis=(0, 2), keepdims=True) + x.sum(),
    lambda x: np.stack(np.split(x, 2, axis=2)[::-1]),
    lambda x: np.concatenate(np.split(x, [1, 1, 9], 1)[::-1], 1),
    lambda x: np.concatenate([x[0]] * 150),
    lambda x: np.take(x, [[2, 0]], axis=1),
    lambda x: sum(x),
    lambda x: np.minimum(1, np.maximum(x, -1)),
    lambda x: np.clip(x, a_min=None, a_max=0.5),
    lambda x: x.copy().astype(np.float32) ** 3,
    lambda x: x + np.nan,
    lambda x: np.inf - x,
    lambda x: x / 0,
    lambda x: np.float64(2) * x + [1, 2, 3, 4],
    lambda x: np.ones((5, 3)) @ x,
    lambda x: (x > 0) + (x > 1),
    lambda x: ~(x > 0) & (x[0] < 1) | (x > 1) ^ np.array([True, False] * 2),
    lambda x: (x > 0).astype(np.float32) + (x > 1),
    lambda x: (x[:1] > 0).sum(0) + (x[0] > 0),
    *(
        lambda x, mode=mode: np.pad(x, [(0, 1), (4, 7), (2, 0)], mode)
        for mode in ("edge", "wrap", "reflect", "symmetric")
    ),
    lambda x: np.pad(x, (1, 2), constant_values=(3, -4)),
    lambda x: np.pad(x > 0, 1),
    lambda x: np.roll(x, (1, -5), (0, 2)) + np.roll(x, 5),
    lambda x: np.repeat(x, [2, 0, 1], 1),
    lambda x: np.tile(x, (2, 1, 1, 3)),
    lambda x: np.moveaxis(np.expand_dims(x, (0, -1)), (1, 2), (-1, 0)),
    lambda x: x[1, :, [0, -1]] + x[:, [0, 1, 2], [3, 2, -1]],
    lambda x: x[[[0], [1]], None, ..., [1, 2]],
    lambda x: x[np.array([[True, False, True]] * 2)],
    lambda x: x[:, 2:0:-1, -9:9:3],
    lambda x: np.take(x, [23, -24]),
    lambda x: np.take_along_axis(x, np.array([[[2], [-1]]]), 1),
    lambda x: x.argmax() + np.argmin(x, keepdims=True) + (x > 0).argmax(1),
    lambda x: x.var((0, 2), ddof=1) + x.std() + np.linalg.norm(x, axis=(0, 2)) + np.linalg.norm(x[0], 1, 1),
    lambda x: x[:0].any(0) | x[:0].all(0) | (x[:0].prod(0) > 2),
    lambda x: np.cumsum(x > 0) + np.diff(x, 2).sum(),
    lambda x: np.einsum("bii->bi", x[..., :3]) + np.einsum("bij,bkj,bk->bi", x, x, x[..., 0]),
    lambda x: np.einsum("...j,...j", x[:1], x[:, :1]) + np.einsum("ij->", x[0]),
    lambda x: np.dot(x, x.mT).ravel()[:4] + np.outer(x[0, 0], x[1, 1]),
    lambda x: (x * 9).astype(int) @ (x * 9).astype(int).mT,
    lambda x: np.vstack([np.hstack([x[0], x[1]]), np.ones(8)]),
    lambda x: np.triu(x[0, 0], -1) + np.round(x[0, :1], 1),
    lambda x: np.clip(x, x[0] - 0.5, np.abs(x[1])) + x.clip(max=x[1]),
    lambda x: np.logaddexp(x, np.sinh(x)) + np.log2(np.cosh(x)) + np.exp2(x) + np.tan(x / 4),
    lambda x: x * hasattr(x, "shape") * getattr(x, "requires_grad", 2),
    lambda x: np.nan_to_num(np.log(x), nan=2) + np.isfinite(np.log(x)),
]
ELEMENT_WISE = [
    *(np.tanh, np.exp, np.log, np.log2, np.log10, np.sqrt, np.square, np.abs, np.negative),
    lambda x: x**3,
    lambda x: x**-1,
    lambda x: np.maximum(x, 0),
    lambda x: np.maximum(x, 1),
    lambda x: x.clip(-1, 1),
    lambda x: x * 0,
    lambda x: 1 / x,
    *(lambda x, compare=compare: compare(x, 1.5) for compare in (np.greater, np.greater_equal, np.less, np.not_equal)),
]
UNTRACEABLE = [
    lambda x: x if x.sum() > 0 else -x,
    lambda x: float(x[0, 0]),
    lambda x: np.asarray(x),
    lambda x: np.linalg.inv(x),
    lambda x: np.add.reduce(x),
    lambda x: x[x > 0],
    lambda x: x.nonzero(),
    lambda x: x.permute(1, 0),
    lambda x: hasattr(x, "tolist"),
    lambda x: np.sum(x, where=x > 0),
    lambda x: x.__setitem__(0, 1),
    lambda x: np.add(x, 1, out=np.ones((2, 2))),
]


@pytest.mark.parametrize("function", AS_IN_NUMPY)
def test_as_in_numpy(rng, function):
    x = normal(rng, 2, 3, 4)
    with np.errstate(all="ignore"):
        assert_close(pdlib.compile(function, x)(x), function(x.astype(np.float64)))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("function", ELEMENT_WISE)
def test_nan_and_infinity(function, fuse):
    x = np.array([np.nan, np.inf, -np.inf, 0, 1.5, -2], np.float32)
    plan = pdlib.compile(lambda x: function(x * np.ones(6)), x, fuse=fuse)
    with np.errstate(all="ignore"):
        assert_close(plan(x), function(x))


@pytest.mark.parametrize("function", UNTRACEABLE)
def test_errors_point_at_the_line(function):
    with pytest.raises(pdlib.TraceError) as caught:
        pdlib.compile(function, np.ones((2, 2)))
    assert f"{__file__}:{function.__code__.co_firstlineno}: {inspect.getsource(function).strip()}" in str(caught.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ x, r"@: .*\(2, 3\) and \(2, 3\)"),
        (lambda x: x + x.T, r"operand: .*\(2, 3\), got \(3, 2\)"),
        (lambda x: x.reshape(4, -1), r"shape: expected 6 elements"),
        (lambda x: x.transpose(0, 0), r"axes: .*got \(0, 0\)"),
        (lambda x: np.moveaxis(x, (0, 1), (1, 1)), r"destination: .*got \(1, 1\)"),
        (lambda x: x[2], "index: .*-2 to 1, got 2"),
        (lambda x: x[0, 0, 0], "index: expected at most 2 axes"),
        (lambda x: x[:0].mean(0), r"expected elements .* got shape \(0, 3\)"),
        (lambda x: x.sum(2), "ax.*got 2"),
        (lambda x: np.split(x, 2, 1), "sections: expected a divisor of 3, got 2"),
        (lambda x: list(x.sum()), r"len: .*got shape \(\)"),
    ],
)
def test_bad_shapes(function, message):
    with pytest.raises(pdlib.ShapeError, match=message):
        pdlib.compile(function, np.ones((2, 3)))


def test_in_place_operators_reach_every_name_and_spare_the_caller(rng):
    def function(x):
        same, before, copy = x, x * 1, x.copy()
        x += 1
        x *= x
        return same, before, copy

    x = normal(rng, 3)
    expected = function(x.copy())
    assert_close(pdlib.compile(function, x)(x), expected)
    np.testing.assert_array_equal(x, expected[2])


@pytest.mark.parametrize(
    "view_of",
    [
        lambda x: x[0],
        lambda x: x.T,
        lambda x: np.reshape(x, 4),
        lambda x: np.transpose(x),
        lambda x: np.expand_dims(x, 0),
        lambda x: np.split(x, 2)[0],
    ],
)
@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_through_a_view_is_never_lost(view_of, changed):
    def function(x):
        pair = [x, view_of(x)]
        pair[changed] += 1
        return pair[1 - changed]

    with pytest.raises(pdlib.TraceError, match="changed in place"):
        pdlib.compile(function, np.ones((2, 2)))


def test_traced_values_stay_in_their_trace():
    kept = []
    pdlib.compile(kept.append, np.ones(2))
    with pytest.raises(pdlib.TraceError, match="after its function has returned"):
        kept[0] + 1
    with pytest.raises(pdlib.TraceError, match="another function's trace"):
        pdlib.compile(lambda x: x + kept[0], np.ones(2))


def test_thousands_of_nodes():
    def chain(x, w):
        for _ in range(700):
            x, w = x[None][0] + 1, w[None][0]
        return x * w

    model, x = Function(chain, w=[[2]]), np.zeros((1, 1))
    y, backward = model.vjp(x)
    dx, grads = backward(np.ones((1, 1)))
    assert (model(x), y, dx, grads["w"]) == (1400, 1400, 2, 700)


def test_constants_that_feed_on_themselves_are_not_computed_exponentially_often():
    def doubled(x, w):
        for _ in range(60):
            w = w + w
        return x * w

    plan = pdlib.compile(Function(doubled, w=[1, 2]), np.ones(2))
    assert_close(plan(np.ones(2)), [2.0**60, 2.0**61])
    assert len(kinds(plan)) < 60


def test_work_is_linear_in_depth():
    class Stack(nn.Module):
        def __init__(self, depth):
            self.layers = nn.ModuleList()
            for _ in range(depth):
                self.layers.append(nn.Linear(2, 2))

        def forward(self, x):
            for index in range(len(self.layers)):
                x = x.reshape(1, 2)
                x += np.tanh(self.layers[index](x))
            return x

    def train(depth):
        model = Stack(depth)
        y, backward = model.vjp(model(np.ones((1, 2))))
        nn.optim.SGD(model).step(backward(y)[1])

    pdlib.clear_caches()  # pushing out other tests' plans would count too
    train(3)
    short, long = calls_in(lambda: train(10)), calls_in(lambda: train(40))
    assert {name: count for name, count in long.items() if count > 5 * short[name] + 200} == {}
