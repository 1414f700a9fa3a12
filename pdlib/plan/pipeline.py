"""The passes in their order."""

from collections.abc import Container, Sequence

from pdlib.cpu.registration import registered_kinds
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value
from pdlib.graph.passes.bf16 import spare_angles, to_bf16
from pdlib.graph.passes.dense import dense_to_int8, tables_to_int8
from pdlib.graph.passes.expressions import fuse_expressions
from pdlib.graph.passes.fold import fold_constants
from pdlib.graph.passes.gradients import gradients
from pdlib.graph.passes.int8 import to_int8
from pdlib.graph.passes.lossless import halved
from pdlib.graph.passes.products import add_as_bias, fold_batch_norm, fuse_epilogues
from pdlib.graph.passes.schemes import Schemes
from pdlib.graph.passes.simplify import common_subexpressions, drop_copies, merge_views, settle_sizes
from pdlib.graph.passes.spellings import recognised
from pdlib.graph.rewriter import rewrite
from pdlib.graph.trace import active


def simplified(roots: Sequence[Value], changing: Container[Stored] = ()) -> list[Value]:
    """The graph without idle, repeated or constant work. What is `changing` at every step counts as no constant."""
    roots = rewrite(roots, settle_sizes, merge_views, drop_copies)  # first, or views that cancel would be folded
    return rewrite(roots, fold_constants(changing), common_subexpressions())


def _fused(roots: Sequence[Value], forward_count: int = 0) -> list[Value]:
    roots = fuse_expressions(rewrite(roots, add_as_bias, fold_batch_norm), forward_count)
    # A user's implementation takes no epilogue, and would be passed over.
    return rewrite(roots, fuse_epilogues(registered_kinds()), merge_views)


def with_folded_weights(outputs: Sequence[Value]) -> list[Value]:
    """The graph with the weights that its products will have, and with nothing fused after them."""
    return rewrite(simplified(recognised(simplified(outputs))), add_as_bias, fold_batch_norm)


def quantised(roots: Sequence[Value], schemes: Schemes, fuse: bool = False) -> list[Value]:
    """The graph with the layers of `schemes` in int8. Tables come before fusion, so that their scaling is fused."""
    roots = tables_to_int8(roots, schemes)
    return dense_to_int8(to_int8(_fused(roots) if fuse else roots, schemes), schemes)


def for_inference(outputs: Sequence[Value], fuse: bool = True) -> list[Value]:
    """The graph of a traced function, ready to be lowered."""
    roots, schemes = simplified(outputs), active().ranges
    if fuse and (plainer := recognised(roots)) != roots:
        roots = simplified(plainer)
    roots = to_bf16(quantised(spare_angles(roots), schemes, fuse), schemes)
    # A user's implementation of a product would be passed over.
    return halved(roots) if fuse and not registered_kinds() else roots


def for_training(
    results: Sequence[Value], seeds: Sequence[Value], targets: Sequence[Value], changing: Container[Stored]
) -> list[Value]:
    """The `results`, of which the first have `seeds`, and then the gradient of each of `targets`."""
    results = spare_angles(recognised(results))
    roots = [*results, *gradients(results[: len(seeds)], seeds, targets)]
    return to_bf16(_fused(simplified(roots, changing), len(results)), {}, changing)
