"""The one way in which passes change a graph: by building another, node by node."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.trace import active

Uses = Mapping[Value, int]
Replacement = Value | Mapping[str, Value] | None
Rule = Callable[[Node, Uses], Replacement]


def use_counts(nodes: Sequence[Node], roots: Sequence[Value]) -> Counter[Value]:
    """How many inputs of nodes, and how many roots, each value is."""
    return Counter([*roots, *(value for node in nodes for value in node.inputs.values())])


def rewrite(roots: Sequence[Value], *rules: Rule) -> list[Value]:
    """`roots` after each node, inputs first, has been offered to the rules. The first that answers replaces it."""
    nodes, trace = ordered(roots), active()
    uses, new = use_counts(nodes, roots), dict[Value, Value]()
    for old in nodes:
        node = with_inputs(old, new)
        trace.label, trace.precision = node.label, node.precision
        answer = next((found for rule in rules if (found := rule(node, uses)) is not None), node.outputs)
        outputs = {next(iter(node.outputs)): answer} if isinstance(answer, Value) else answer
        for name, value in old.outputs.items():
            if name in outputs and outputs[name] is not value:
                new[value] = outputs[name]
                uses[outputs[name]] += uses[value]
    return [new.get(root, root) for root in roots]


def with_inputs(node: Node, new: Mapping[Value, Value]) -> Node:
    """`node` on the values that have replaced its inputs."""
    if not any(value in new for value in node.inputs.values()):
        return node
    return node.but(inputs={name: new.get(value, value) for name, value in node.inputs.items()})
