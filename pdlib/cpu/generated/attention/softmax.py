"""The arithmetic of a softmax whose keys come block by block."""

import math

from pdlib.cpu.codegen.values import Value, select
from pdlib.cpu.generated.vector_math import exp_of_negative


def weight(score: Value, shift: Value) -> Value:
    """The weight of a score that is no larger than `shift`, before it is normalised."""
    return exp_of_negative(score - shift)


def shift_for(largest: Value) -> Value:
    """What to take from the scores: the largest, or 0 while no key is open."""
    return select(largest.eq(-math.inf), 0.0, largest)


def reciprocal(total: Value) -> Value:
    """What makes the weights add up to 1, or 0 if no key is open."""
    return select(total.eq(0.0), 0.0, 1.0 / total)


def normalised(sums: Value, factor: Value) -> Value:
    """`sums` times a `reciprocal`. With no open key that is 0, whatever the values hold."""
    return select(factor.eq(0.0), 0.0, sums * factor)
