"""The passes in their order."""

from collections.abc import Container, Sequence

from pdlib.cpu.implementations import registered_kinds
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value
from pdlib.graph.passes.attention import find_attention
from pdlib.graph.passes.expressions import fuse_expressions
from pdlib.graph.passes.fold import fold_constants
from pdlib.graph.passes.products import add_as_bias, fold_batch_norm, fuse_epilogues
from pdlib.graph.passes.simplify import common_subexpressions, drop_copies, merge_views, settle_sizes
from pdlib.graph.rewriter import rewrite


def simplified(roots: Sequence[Value], changing: Container[Stored] = ()) -> list[Value]:
    """The graph without idle, repeated or constant work. What is `changing` at every step counts as no constant."""
    roots = rewrite(rewrite(roots, settle_sizes), merge_views, drop_copies)
    return rewrite(rewrite(roots, fold_constants(changing)), common_subexpressions())


def with_attention(roots: Sequence[Value]) -> list[Value]:
    """The graph with attention as one op wherever it is spelled out. This comes before gradients."""
    return rewrite(roots, find_attention)


def fused(roots: Sequence[Value], forward_count: int = 0) -> list[Value]:
    """The graph in as few steps as it can have. The first `forward_count` roots are those of a forward pass."""
    roots = fuse_expressions(rewrite(roots, add_as_bias, fold_batch_norm), forward_count)
    # A user's implementation takes no epilogue, and would be passed over.
    return rewrite(rewrite(roots, fuse_epilogues(registered_kinds())), merge_views)
