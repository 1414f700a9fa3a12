"""The random numbers of initial weights."""

import math

import numpy as np

from pdlib.desc.array_ops.random import generator, seed_generator
from pdlib.desc.checks import Shape, integer
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import ArgumentError
from pdlib.tracing.parameter import Parameter


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout, `F.randn_like` and `F.rand_like` repeatable."""
    seed_generator(integer("seed", seed, 0, 2**64, ArgumentError))


def uniform(shape: Shape, fan_in: int) -> Parameter:
    """PyTorch's default for weights and biases: uniform within `1 / sqrt(fan_in)` of zero."""
    values = generator().random(MemoryDesc(shape).shape, np.float32)
    values -= 0.5
    values *= 2 / math.sqrt(fan_in) if fan_in else 0
    return Parameter(values)
