"""Keeps whole tensors of s64, as quantised models spell them, out of memory."""

import math

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.checks import Shape, with_ndim
from pdlib.graph import ops
from pdlib.graph.node import Node, Value
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same

_DEEPEST = 32  # nodes that one reshape passes


def reshape_before_integers(node: Node, uses: Uses) -> Replacement:
    """A reshape of computed integers moves to their sources, so that the expressions on both sides of it fuse."""
    if not isinstance(node.op, Reshape) or node.output.data_type != "s64" or not node.output.ndim:
        return None
    return _computed_in(node.output.shape, node.inputs["src"], uses, _DEEPEST)


def _computed_in(shape: Shape, value: Value, uses: Uses, depth: int) -> Value | None:
    op, inputs = value.node.op, list(value.node.inputs.values())
    if not depth or uses[value] != 1 or not isinstance(op, Expression) or op.axes:
        return None
    if any(term.function == "index" for term in terms.in_order(op.results)):
        return None
    moved = []
    for operand in inputs:
        size = math.prod(operand.shape)
        if same(operand.shape, value.shape):
            moved.append(_computed_in(shape, operand, uses, depth - 1) or ops.add(Reshape(shape), operand))
        elif same(size, 1) or same((size, size), (operand.shape[-1], shape[-1])):
            moved.append(ops.add(Reshape(with_ndim((size,), len(shape))), operand))
        else:
            return None
    return ops.add(op, *moved, shape=shape)
