"""Seeded random programs over everything that traces, each valid at several sizes.

An operation is a function of `xp` and its operands. `xp` is NumPy, or PyTorch under NumPy's names.
"""

import operator
from functools import partial

import numpy as np

from tests.graph.support import Function
from tests.support import normal

SHAPES = ["n4", "nt4", "tt", "n17", "t", "4", "1t", "n1", "", "n3t4", "nt"]
SIZES = [{"n": 2, "t": 5}, {"n": 3, "t": 2}, {"n": 1, "t": 18}, {"n": 4, "t": 1}]


def real(xp, x):
    return xp.astype(x, xp.float64)


OF_FLOATS = [
    lambda xp, x: xp.tanh(x),
    lambda xp, x: xp.sin(x) - xp.cos(2 * x),
    lambda xp, x: xp.log1p(x * x) / 3,
    lambda xp, x: xp.expm1(xp.tanh(x)),
    lambda xp, x: xp.exp(-abs(x)),
    lambda xp, x: xp.sqrt(x**2 + 1) - xp.log(2 + x * x),
    lambda xp, x: (1 + x * x) ** -0.7,
    lambda xp, x: xp.clip(x, -0.43, 0.57),
    lambda xp, x: x * xp.sign(x) + xp.floor(x * 1.013 + 0.37),
    lambda xp, x: (x + 0.0137) % 0.7311 + xp.floor_divide(x + 0.0137, 0.9117),
    lambda xp, x: xp.where(xp.isnan(x), 0.0, x),
    lambda xp, x: x > 0.1234,
    lambda xp, x: xp.astype(xp.clip(x, -9, 9) * 3.071 + 0.0113, xp.int64),
    lambda xp, x: x + xp.ones_like(x) * xp.full_like(x, 2) - xp.zeros_like(x),
]
OF_INTEGERS = [
    lambda xp, x: (x * 3 - 128) % 7,
    lambda xp, x: x // 2 + abs(x) - x**2 % 5,
    lambda xp, x: (x & 5) | 2,
    lambda xp, x: x != 1,
    lambda xp, x: real(xp, x) / 4,
]
OF_MASKS = [lambda xp, x: ~x, lambda xp, x: real(xp, x), lambda xp, x: xp.astype(x, xp.int64)]
OF_TWO_FLOATS = [
    *(lambda xp, a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul)),
    lambda xp, a, b: a / (b * b + 1),
    lambda xp, a, b: xp.maximum(a, b + 0.0171),
    lambda xp, a, b: xp.minimum(a + 0.0171, b),
    lambda xp, a, b: (1 + a * a) ** xp.tanh(b),
]
MOVES = [
    lambda xp, x, axis: xp.flip(x, axis),
    lambda xp, x, axis: xp.roll(x, 3, axis),
    lambda xp, x, axis: xp.repeat(x, 2, axis),
    lambda xp, x, axis: xp.tile(x, (2,) + (1,) * axis),
    lambda xp, x, axis: xp.moveaxis(x, axis, 0),
    lambda xp, x, axis: xp.swapaxes(x, axis, -1),
    lambda xp, x, axis: x.flatten(),
    lambda xp, x, axis: x.reshape(*x.shape[:axis], -1),
    lambda xp, x, axis: x.reshape(x.shape[::-1]),
    lambda xp, x, axis: xp.broadcast_to(x[None], (2, *x.shape)),
    lambda xp, x, axis: xp.concatenate([x, xp.flip(x, axis)], axis),
    lambda xp, x, axis: xp.stack([x, x], axis),
    lambda xp, x, axis: xp.pad(x, [(1, 2) if at == axis else (0, 0) for at in range(x.ndim)]),
    lambda xp, x, axis: xp.triu(x, 1) if x.ndim > 1 else x,
    lambda xp, x, axis: xp.tril(x) if x.ndim > 1 else x,
    lambda xp, x, axis: x[(slice(None),) * axis + (-1,)],
    lambda xp, x, axis: x[(slice(None),) * axis + (slice(None, None, 2),)],
    lambda xp, x, axis: x[(slice(None),) * axis + (slice(x.shape[axis] // 2, 7),)],
    lambda xp, x, axis: x[(slice(None),) * axis + ([[0, -1], [-1, 0]],)],
    lambda xp, x, axis: x[[0, -1], ..., [-1, -1]] if x.ndim > 1 else x,
    lambda xp, x, axis: x[(slice(None),) * axis + (xp.arange(x.shape[axis] + 2) % x.shape[axis] - 1,)],
]
REDUCTIONS = [
    *(
        lambda xp, x, axis, keep, f=f: getattr(xp, f)(x, axis, keepdims=keep)
        for f in ("sum", "mean", "max", "min", "var")
    ),
    lambda xp, x, axis, keep: xp.std(x + real(xp, xp.cumsum(xp.ones_like(x), axis)) ** 2 * 7, axis, keepdims=keep) / 99,
    lambda xp, x, axis, keep: xp.prod(xp.tanh(x) / 2 + 1, axis, keepdims=keep),
    lambda xp, x, axis, keep: xp.any(x > 0.7123, axis, keepdims=keep),
    lambda xp, x, axis, keep: xp.all(x > -0.7123, axis, keepdims=keep),
    lambda xp, x, axis, keep: xp.argmin(xp.floor(x * 2.03 + 0.11), axis, keepdims=keep),
    lambda xp, x, axis, keep: xp.take_along_axis(x, xp.argmax(xp.floor(x * 2.03 + 0.11), axis, keepdims=True), axis),
    lambda xp, x, axis, keep: xp.cumsum(x, axis),
    lambda xp, x, axis, keep: x - xp.mean(x, axis, keepdims=True),
    lambda xp, x, axis, keep: xp.sum(x) / x.shape[axis] + real(xp, xp.arange(x.shape[axis])),
    lambda xp, x, axis, keep: xp.tanh(x @ xp.swapaxes(x, -1, -2) / 4) if x.ndim > 1 else x @ x,
    lambda xp, x, axis, keep: xp.einsum("...ij,...kj->...ki", x, xp.sin(x)) if x.ndim > 1 else xp.einsum("i,j", x, x),
    lambda xp, x, axis, keep: (e := xp.exp(x - xp.max(x, axis, keepdims=True))) / xp.sum(e, axis, keepdims=True),
]
_MOST_ELEMENTS = 4000


def _broadcast(first, second):
    return all(one == other or 1 in (one, other) for one, other in zip(first[::-1], second[::-1], strict=False))


def _widened(array):
    return array.astype(np.float64) if array.dtype == np.float32 else array


class Program:
    """A list of operations, each on earlier values. It grows by trying operations in NumPy, at all the sizes."""

    def __init__(self, seed):
        self.rng, self.steps, self.parameters = np.random.default_rng(seed), [], {}
        self.values = []  # for each, its array at each size
        for _ in range(self.rng.integers(1, 4)):
            letters, kind = self._pick(SHAPES), self._pick("ffffib") if self.values else "f"
            shapes = [self._shape(letters, sizes) for sizes in SIZES]
            self.values.append([self._draw(kind, shape) for shape in shapes])
        self.inputs = list(zip(*self.values, strict=True))
        self.values = [[_widened(array) for array in arrays] for arrays in self.values]
        for _ in range(self.rng.integers(4, 14)):
            self._grow()
        self.results = [len(self.values) - 1, *self.rng.integers(len(self.values), size=self.rng.integers(3))]
        self.sizes = self.rng.permutation(len(SIZES))

    @staticmethod
    def _shape(letters, sizes):
        return [(sizes | {"s": 17}).get(letter) or int(letter) for letter in letters.replace("17", "s")]

    def _draw(self, kind, shape):
        return np.asarray(
            {"f": normal(self.rng, *shape), "i": self.rng.integers(-5, 6, shape)}.get(
                kind, self.rng.random(shape) < 0.5
            )
        )

    def _pick(self, options):
        return options[self.rng.integers(len(options))]

    def _add(self, function, *operands):
        arrays = [np.asarray(function(np, *given)) for given in zip(*(self.values[at] for at in operands), strict=True)]
        if all(
            0 < array.size <= _MOST_ELEMENTS and array.ndim < 6 and np.all(abs(array * 1.0) < 300) for array in arrays
        ):
            self.steps.append((function, operands))
            self.values.append(arrays)

    def _parameter(self, *shape):
        name = f"p{len(self.values)}"
        self.parameters[name] = np.asarray(normal(self.rng, *shape) / 2)
        self.steps.append((name, ()))
        self.values.append([_widened(self.parameters[name])] * len(SIZES))
        return len(self.values) - 1

    def _fitting(self, kind, *others):
        def fits(arrays):
            pairs = (pair for other in others for pair in zip(arrays, self.values[other], strict=True))
            return arrays[0].dtype.kind == kind and all(_broadcast(a.shape, b.shape) for a, b in pairs)

        return [at for at, arrays in enumerate(self.values) if fits(arrays)]

    def _grow(self):
        at = len(self.values) - 1 if self.rng.random() < 0.7 else int(self.rng.integers(len(self.values)))
        first, choice = self.values[at][0], self.rng.integers(10)
        axis, kind = int(self.rng.integers(first.ndim or 1)), first.dtype.kind
        last_sizes = {array.shape[-1:] for array in self.values[at]}
        if choice < 3 and first.ndim:
            self._add(partial(self._pick(MOVES), axis=axis), at)
        elif kind == "b" and choice < 7 and (floats := self._fitting("f", at)):
            chosen = self._pick(floats)
            self._add(lambda xp, *given: xp.where(*given), at, chosen, self._pick(self._fitting("f", at, chosen)))
        elif kind != "f" or choice < 5 or not first.ndim:
            self._add(self._pick({"f": OF_FLOATS, "i": OF_INTEGERS, "b": OF_MASKS}[kind]), at)
        elif choice < 7:
            self._add(partial(self._pick(REDUCTIONS), axis=axis, keep=self._pick([False, True])), at)
        elif choice < 9 or len(last_sizes) > 1:
            other = (
                self._parameter(*first.shape[-1:])
                if len(last_sizes) == 1 and choice == 7
                else self._pick(self._fitting("f", at))
            )
            self._add(self._pick(OF_TWO_FLOATS), *self._pick([(at, other), (other, at)]))
        else:
            self._add(lambda xp, x, w: x @ w, at, self._parameter(first.shape[-1], self._pick([1, 4, 17])))

    def run(self, xp, inputs, parameters):
        values = list(inputs)
        for function, operands in self.steps:
            values.append(
                parameters[function] if isinstance(function, str) else function(xp, *(values[at] for at in operands))
            )
        return tuple(values[at] for at in self.results)

    def model(self):
        return Function(lambda *inputs, **parameters: self.run(np, inputs, parameters), **self.parameters)

    def assert_results(self, results, size):
        for actual, at in zip(results, self.results, strict=True):
            expected = self.values[at][size]
            assert actual.dtype == {"f": np.float32, "i": np.int64, "b": bool}[expected.dtype.kind]
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected * 1.0).max(initial=1))
