"""The arithmetic of a softmax whose keys come block by block."""

import math

from pdlib.cpu.codegen.registers import Register, select
from pdlib.cpu.generated.vector_math import exp_of_negative


def weight(score: Register, shift: Register) -> Register:
    """The weight of a score that is no larger than `shift`, before it is normalised."""
    return exp_of_negative(score - shift)


def shift_for(largest: Register) -> Register:
    """What to take from the scores: the largest, or 0 while no key is open."""
    return select(largest.eq(-math.inf), 0.0, largest)


def final_total(total: Register, largest: Register, nan_up_to: Register) -> Register:
    """The sum of a query's weights, or NaN if its largest score is at most `nan_up_to`, which is NaN for never."""
    return select(largest <= nan_up_to, math.nan, total)


def reciprocal(total: Register) -> Register:
    """What makes the weights add up to 1, or 0 if no key is open."""
    return select(total.eq(0.0), 0.0, 1.0 / total)


def normalised(sums: Register, factor: Register) -> Register:
    """`sums` times a `reciprocal`. With no open key that is 0, whatever the values hold."""
    return select(factor.eq(0.0), 0.0, sums * factor)
