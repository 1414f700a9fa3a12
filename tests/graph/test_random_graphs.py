"""Seeded random functions: fused against unfused against NumPy, and their gradients against finite differences."""

import operator

import numpy as np
import pytest

import pdlib
from pdlib.graph.trace import current
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients
from tests.nn import reference
from tests.support import normal

SHAPES = [(3, 4), (4, 4), (2, 3, 4), (2, 17), (4,), (1, 4), (3, 1), (), (0, 4), (3, 0), (2, 3, 4, 4), (1, 17, 3, 4)]


def either(traced, in_numpy):
    return lambda *arguments: (traced if current.get() else in_numpy)(*arguments)


def scaled_in_place(x):
    y = x + 1
    y *= x
    return y


relu, softmax = either(F.relu, lambda x: np.maximum(x, 0)), either(F.softmax, reference.softmax)
conv = either(lambda *tensors: F.conv2d(*tensors, padding=1), lambda *tensors: reference.conv(*tensors, padding=1))
norm = either(F.batch_norm, reference.batch_norm)
UNARY = [
    *(relu, relu, np.tanh, operator.neg, operator.pos, scaled_in_place, np.squeeze, np.transpose),
    lambda x: 0.5 * x - 1,
    lambda x: (2 - x) / 3,
    lambda x: 1 / (x * x + 1),
    lambda x: np.sqrt(x**2 + 1),
    lambda x: np.exp(np.tanh(x)),
    lambda x: x.clip(-0.43, 0.57),
    lambda x: x * (x > 0.123),
    lambda x: x.reshape(x.size),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x[None],
    lambda x: np.stack([x, x * 2], -1),
]
ARITHMETIC = [operator.add, operator.add, operator.sub, operator.mul, lambda a, b: a / (b * b + 1)]


class Program:
    """A list of operations, each on earlier values. It grows by trying operations in NumPy."""

    def __init__(self, rng):
        self.rng, self.steps = rng, []
        self.arrays = {f"x{index}": normal(rng, *self.pick(SHAPES)) for index in range(rng.integers(1, 3))}
        self.input_names, self.values = list(self.arrays), list(self.arrays.values())
        for _ in range(rng.integers(3, 14)):
            self.grow()
        self.results = [len(self.values) - 1, *rng.integers(len(self.values), size=rng.integers(3))]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def add(self, function, *operands):
        self.steps.append((function, operands))
        self.values.append(np.asarray(function(*(self.values[at] for at in operands))))
        return len(self.values) - 1

    def fresh(self, *shape):
        """A new constant or parameter."""
        values, name = 0.5 * normal(self.rng, *shape), f"p{len(self.values)}"
        if self.rng.random() < 0.5:
            return self.add(lambda: values)
        self.arrays[name] = values
        self.steps.append((name, ()))
        self.values.append(np.asarray(values))
        return len(self.values) - 1

    def grow(self):
        at = len(self.values) - 1 if self.rng.random() < 0.7 else self.rng.integers(len(self.values))
        shape, choice = self.values[at].shape, self.rng.integers(12)
        axis, keepdims = int(self.rng.integers(len(shape) or 1)), self.pick([False, True])
        if choice < 3:
            fitting = [other for other, value in enumerate(self.values) if broadcasts(value.shape, shape)]
            stretched = [self.pick([size, size, 1]) for size in shape[self.rng.integers(len(shape) + 1) :]]
            other = self.pick(fitting) if keepdims else self.fresh(*stretched)
            self.add(self.pick(ARITHMETIC), *self.pick([(at, other), (other, at)]))
        elif choice < 5 or not shape:
            self.add(self.pick(UNARY if len(shape) < 5 else UNARY[:6]), at)
        elif choice < 7 and len(shape) == 4 and 0 not in shape:
            channels = self.pick([shape[1], 5])
            at = self.add(conv, at, self.fresh(channels, shape[1], 3, 3), self.fresh(channels))
            mean, variance = self.rng.uniform(1, 9, (2, channels))
            self.add(
                lambda x, *affine: norm(x, mean, variance, *affine), at, self.fresh(channels), self.fresh(channels)
            )
        elif choice < 7:
            self.add(operator.matmul, at, self.fresh(shape[-1], *self.pick([(), (1,), (4,), (4,), (17,)])))
        elif choice == 7:
            self.add(lambda x: np.tanh(x @ x.swapaxes(-1, -2) / 4) if x.ndim > 1 else x @ x, at)
        elif choice == 8:
            parts = [slice(1, None), slice(None, -1), slice(None, None, -1), slice(None, None, 2), *[-1][: shape[axis]]]
            key = (*[slice(None)] * axis, self.pick(parts))
            self.add(lambda x: x[key], at)
        elif choice == 9:
            reduction = np.mean if shape[axis] and self.rng.random() < 0.5 else np.sum
            self.add(lambda x: reduction(x, axis, keepdims=keepdims), at)
        elif choice == 10:
            other = self.pick([other for other, value in enumerate(self.values) if value.shape == shape])
            self.add(lambda *parts: np.concatenate(parts, axis), at, other)
        else:
            order = self.rng.permutation(len(shape)).tolist()
            self.add(self.pick([lambda x: x.transpose(order), lambda x: softmax(x, axis)]), at)

    def __call__(self, *inputs, **parameters):
        values = list(inputs)
        for function, operands in self.steps:
            given = [values[at] for at in operands]
            values.append(parameters[function] if isinstance(function, str) else function(*given))
        return tuple(values[at] for at in self.results)

    def in_numpy(self, arrays):
        arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
        return self(*[arrays.pop(name) for name in self.input_names], **arrays)


def broadcasts(first, second):
    return all(one == other or 1 in (one, other) for one, other in zip(first[::-1], second[::-1], strict=False))


@pytest.mark.parametrize("seed", range(150))
def test_values_and_gradients(seed):
    rng = np.random.default_rng(seed)
    program = Program(rng)
    parameters = dict(program.arrays)
    inputs = [parameters.pop(name) for name in program.input_names]
    model, expected = Function(program, **parameters), program.in_numpy(program.arrays)
    y, backward = model.vjp(*inputs)
    for results in (pdlib.compile(model, *inputs, fuse=False)(*inputs), model(*inputs), y):
        for index, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            assert actual.shape == np.shape(wanted)
            np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max(initial=1))
            assert not any(np.shares_memory(actual, other) for other in (*inputs, *results[:index]))
    dy = tuple(normal(rng, *result.shape) for result in y)
    dx, grads = backward(dy)
    grads |= zip(program.input_names, dx if len(inputs) > 1 else [dx], strict=True)
    assert_gradients(rng, program.in_numpy, program.arrays, dy, grads)
