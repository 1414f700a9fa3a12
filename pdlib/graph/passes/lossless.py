"""Stores f32 weights in bf16 where that loses no bit, as with a checkpoint that was saved in bf16.

The arithmetic stays f32. A large model then takes half the memory, and a few rows wait half as long for its weights.
"""

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.indexing import Gather
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.attr import NO_ATTR
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.graph import ops
from pdlib.graph.constants import Source, Stored, derived, fits_bf16
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.dense import as_narrow_product, is_shared, looked_up, without_views
from pdlib.graph.passes.fold import only_rearranges
from pdlib.graph.passes.schemes import is_dense
from pdlib.graph.rewriter import Replacement, Uses, rewrite

FEWEST_WEIGHTS = 2**22  # in all; fewer stay in the caches anyway
SMALLEST_MATRIX = 2**16


class Outdated(Exception):
    """Weights were replaced by ones that need all their bits. Whoever holds the plan makes a new one."""


@frozen
class Halved:
    """Weights in `shape`, without the lower halves of their bits, which are zero."""

    shape: Shape

    def __call__(self, weights: Array) -> Array:
        if not fits_bf16(weights):
            raise Outdated
        return np.asarray(weights, DTYPES["bf16"], order="C").reshape(self.shape)


def halved(roots: Sequence[Value]) -> list[Value]:
    """The graph with bf16 weights in each dense layer and table whose present values are exactly that."""
    nodes = ordered(roots)
    found = [value for value in map(_weights, nodes) if value is not None and _fits(value)]
    if sum(math.prod(value.shape) for value in found) < FEWEST_WEIGHTS:
        return list(roots)
    tables = looked_up(nodes)

    def narrow(node: Node, uses: Uses) -> Replacement:
        if (weights := _weights(node)) is None or not _fits(weights):
            return None
        matrix = (
            (math.prod(weights.shape[:-1]), weights.shape[-1]) if isinstance(node.op, Gather) else weights.shape[:2]
        )
        source = derived(Halved(matrix), without_views(weights.source))
        if isinstance(node.op, Gather):
            rows = ops.add(node.op, ops.from_source(source, weights.shape, "bf16"), node.inputs["indices"])
            return ops.cast(rows, "f32")
        op, inputs = NarrowProduct("f32", is_shared(node, tables)), {"weights": ops.from_source(source, matrix, "bf16")}
        return as_narrow_product(node, op, inputs, "its weights fit bf16 exactly; f32 arithmetic").outputs

    return rewrite(roots, narrow)


def _weights(node: Node) -> Value | None:
    if isinstance(node.op, Gather):
        return node.inputs["src"]
    is_plain_f32 = node.attr == NO_ATTR and node.output.data_type == "f32"
    return node.inputs["weights"] if is_plain_f32 and "weights" in node.inputs and is_dense(node) else None


def _fits(weights: Value) -> bool:
    stored = _rearranged(weights.source) if weights.source else None
    if stored is None or weights.data_type != "f32" or math.prod(weights.shape) < SMALLEST_MATRIX:
        return False
    return stored.state.fits_bf16


def _rearranged(source: Source) -> Stored | None:
    """The stored array whose values `source` has in another order, if there is one."""
    if isinstance(source, Stored):
        return source
    return _rearranged(source.sources[0]) if only_rearranges(source.function) else None
