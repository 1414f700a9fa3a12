"""Finds the ops that models spell out in smaller ones. This comes before gradients, which those ops give cheaply."""

from collections.abc import Sequence

from pdlib.graph.node import Value
from pdlib.graph.passes.attention import find_attention
from pdlib.graph.rewriter import rewrite


def recognised(roots: Sequence[Value]) -> list[Value]:
    """The graph with each spelling as its op."""
    return rewrite(roots, find_attention)
