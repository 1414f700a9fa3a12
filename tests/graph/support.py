"""What the tests of plans and layers share."""

import gc
import sys
from collections import Counter

import numpy as np
import pytest

from pdlib import nn


class Function(nn.Module):
    """`function(*arguments, **parameters)` as a model."""

    def __init__(self, function, **parameters):
        self.function = function
        for name, values in parameters.items():
            setattr(self, name, nn.Parameter(values))

    def forward(self, *arguments):
        return self.function(*arguments, **dict(self.named_parameters()))


def kinds(plan):
    """The kinds of a plan's steps, without the reorders, whose number depends on the CPU."""
    return [step.kind for step in plan.steps if step.kind != "reorder"]


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple | list) else [tree]


def mapped(function, tree):
    return tuple(mapped(function, item) for item in tree) if isinstance(tree, tuple | list) else function(tree)


def calls_in(function):
    """How often `function` enters each Python function or resumes each generator: work, counted and not timed."""
    counts = Counter()

    def count(frame, event, argument):
        if event == "call":
            counts[frame.f_code.co_qualname] += 1

    gc.disable()  # or the finalisers of other tests' garbage would count
    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return counts


def assert_gradients(rng, reference, arrays, dy, gradients):
    """Each of `gradients` gives the finite difference of `sum(reference(arrays) * dy)` in a random direction."""
    arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}

    def loss(name, move):
        results = leaves(reference(arrays | {name: arrays[name] + move}))
        return sum(np.sum(result * weight) for result, weight in zip(results, leaves(dy), strict=True))

    for name, gradient in gradients.items():
        assert gradient.shape == arrays[name].shape, name
        direction = rng.standard_normal(gradient.shape)
        terms, slope = gradient * direction, (loss(name, 1e-7 * direction) - loss(name, -1e-7 * direction)) / 2e-7
        assert terms.sum() == pytest.approx(slope, abs=1e-4 * np.abs(terms).sum() + 1e-4), name
