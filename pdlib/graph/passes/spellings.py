"""Finds the ops that models spell out in smaller ones. This comes before gradients, which those ops give cheaply.

Layer norm, RMS norm and softmax need no rule: their expressions fuse into one pass as they are.
"""

from collections.abc import Sequence

from pdlib.graph.node import Value
from pdlib.graph.passes.activations import find_activation
from pdlib.graph.passes.attention import find_attention
from pdlib.graph.passes.integers import reshape_before_integers
from pdlib.graph.passes.literals import inline_numbers
from pdlib.graph.passes.rotary import find_rotary
from pdlib.graph.rewriter import rewrite


def recognised(roots: Sequence[Value]) -> list[Value]:
    """The graph with each spelling as its op."""
    return rewrite(roots, inline_numbers, find_activation, find_rotary, find_attention, reshape_before_integers)
