"""The random numbers of initial weights and of dropout."""

import math

import numpy as np

from pdlib.desc.checks import Shape, integer
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import ArgumentError
from pdlib.graph.parameter import Parameter

_generators: "list[np.random.Generator]" = []  # filled on first use, since importing np.random takes time


def manual_seed(seed: int) -> None:
    """Make initial weights and dropout repeatable."""
    _generators[:] = [np.random.default_rng(integer("seed", seed, 0, 2**64, ArgumentError))]


def generator() -> "np.random.Generator":
    """The process's generator."""
    if not _generators:
        _generators.append(np.random.default_rng())
    return _generators[0]


def uniform(shape: Shape, fan_in: int) -> Parameter:
    """PyTorch's default for weights and biases: uniform within `1 / sqrt(fan_in)` of zero."""
    values = generator().random(MemoryDesc(shape).shape, np.float32)
    values -= 0.5
    values *= 2 / math.sqrt(fan_in) if fan_in else 0
    return Parameter(values)


def dropout_mask(p: float, out: Array) -> None:
    """Fill `out` with 0 at the rate `p`, and elsewhere with the factor that keeps the mean."""
    generator().random(dtype=np.float32, out=out)
    np.multiply(out >= p, np.float32(1 / (1 - p) if p < 1 else 0), out=out)
