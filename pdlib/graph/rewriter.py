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
    return Counter([*roots] + [value for node in nodes for value in node.inputs.values()])


def rewrite(roots: Sequence[Value], *rules: Rule) -> list[Value]:
    """`roots` after each node, inputs first, has been offered to the rules in turn.

    A rule answers with the value that replaces the node's output, whose node goes on to the later rules, or with a
    value for each output by name, which is final. Use counts are estimates, so only speed may depend on them.
    """
    nodes, trace = ordered(roots), active()
    uses, new = use_counts(nodes, roots), dict[Value, Value]()
    for old in nodes:
        trace.label, trace.precision = old.label, old.precision
        outputs = _answer(with_inputs(old, new), rules, uses)
        if outputs is not old.outputs:
            for name, value in old.outputs.items():
                if name in outputs and (replacement := outputs[name]) is not value:
                    new[value], uses[replacement] = replacement, uses.get(replacement, 0) + uses[value]
    return [new.get(root, root) for root in roots]


def _answer(node: Node, rules: Sequence[Rule], uses: Uses) -> Mapping[str, Value]:
    for position, rule in enumerate(rules, 1):
        if (answer := rule(node, uses)) is None:
            continue
        if not isinstance(answer, Value):
            return answer
        name = next(name for name, value in answer.node.outputs.items() if value is answer)
        return {next(iter(node.outputs)): _answer(answer.node, rules[position:], uses).get(name, answer)}
    return node.outputs


def with_inputs(node: Node, new: Mapping[Value, Value]) -> Node:
    """`node` on the values that have replaced its inputs."""
    inputs = {name: new.get(value, value) for name, value in node.inputs.items()}
    return node if inputs == node.inputs else node.on(inputs)
