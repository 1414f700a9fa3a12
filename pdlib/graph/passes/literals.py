"""Constants that nothing can replace, whose values a rule may therefore rely on."""

import math

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression, compacted
from pdlib.desc.dtypes import Array
from pdlib.graph import ops
from pdlib.graph.constants import Stored, current_states, evaluate, leaves
from pdlib.graph.node import Node, Value
from pdlib.graph.passes.fold import folded
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same


def literal(value: Value) -> Array | None:
    """The elements of a constant that is made from no parameter and no buffer."""
    source = value.source
    if source is None or any(type(leaf) is not Stored for leaf in leaves(source)):
        return None
    return evaluate(source, current_states(leaves(source)))


def _number(value: Value) -> terms.Term | None:
    is_scalar = value.is_fixed and value.data_type in ("f32", "s64", "bool") and same(math.prod(value.shape), 1)
    array = literal(value) if is_scalar else None
    return None if array is None else terms.number(array.item(), value.data_type)


def inline_numbers(node: Node, uses: Uses) -> Replacement:
    """A literal of one element becomes a number in the terms that read it."""
    inputs = list(node.inputs.values())
    numbers = [_number(value) for value in inputs]
    if all(numbers):
        return folded(node)
    if not any(numbers) or not isinstance(node.op, Expression) or node.op.axes:
        return None
    sources = {at: numbers[at] or terms.source(at, value.data_type) for at, value in enumerate(inputs)}
    op, used = compacted(terms.substituted(node.op.results, sources))
    return ops.add(op, *(inputs[at] for at in used), shape=node.output.shape)
