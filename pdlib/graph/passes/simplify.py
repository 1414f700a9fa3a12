"""Rules that drop work which changes nothing, or which is done twice."""

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.random import Random
from pdlib.desc.array_ops.views import Detach, Reshape, Transpose
from pdlib.graph import ops
from pdlib.graph.node import Node, size_fields, with_sizes
from pdlib.graph.rewriter import Replacement, Rule, Uses
from pdlib.graph.sizes import is_settled, same, settled


def settle_sizes(node: Node, uses: Uses) -> Replacement:
    """Take the symbols that the trace went on to replace out of an op's fields."""
    names = size_fields(node.op)
    if not names or all(is_settled(getattr(node.op, name)) for name in names):
        return None
    return node.but(op=with_sizes(node.op, settled)).output


def merge_views(node: Node, uses: Uses) -> Replacement:
    """Two reshapes or two transposes are one, or none. A detach has done its work once the gradients are there."""
    if type(node.op) not in (Detach, Reshape, Transpose):
        return None
    src = node.inputs["src"]
    match node.op, src.node.op:
        case Detach(), _:
            return src
        case Reshape(), before if isinstance(before, Reshape) or same(node.output.shape, src.shape):
            return ops.add(Reshape(node.output.shape), src)
        case Transpose(second), Transpose(first):
            return ops.transpose(src.node.inputs["src"], [first[axis] for axis in second])
    return None


def drop_copies(node: Node, uses: Uses) -> Replacement:
    """An expression that only repeats its source is that source."""
    if not isinstance(node.op, Expression) or node.op.count != 1:
        return None
    src = node.inputs["src_0"]
    is_copy = node.op.results == (terms.source(0, src.data_type),) and same(node.output.shape, src.shape)
    return src if is_copy else None


def common_subexpressions() -> Rule:
    """A rule that gives a node the outputs of an earlier one with the same op and inputs."""
    seen: dict[object, Node] = {}

    def share(node: Node, uses: Uses) -> Replacement:
        # A backward pass may write to its workspace, which therefore serves one alone.
        if isinstance(node.op, Random) or "workspace" in node.outputs:
            return None
        types = [(name, value.shape, value.data_type) for name, value in node.outputs.items()]
        first = seen.setdefault(
            (node.op, node.prop_kind, node.precision, node.attr, node.epilogue, *node.inputs.items(), *types), node
        )
        return None if first is node else first.outputs

    return share
