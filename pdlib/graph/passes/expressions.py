"""Fuses neighbouring expressions, so that a chain of them passes over memory once."""

from collections.abc import Sequence

from attrs import define, field

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.checks import Shape
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.rewriter import use_counts, with_inputs
from pdlib.graph.sizes import same

_MOST_NODES = 64
_MOST_SOURCES = 24


@define(eq=False)
class _Group:
    """Nodes that run as one. It stays open to further nodes until one outside it reads a result, so no cycle arises."""

    space: Shape
    axes: tuple[int, ...]
    nodes: list[Node] = field(factory=list)
    is_open: bool = True

    @property
    def sources(self) -> list[Value]:
        return list(dict.fromkeys(v for node in self.nodes for v in node.inputs.values() if v.node not in self.nodes))

    @property
    def rows(self) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.space))


def fuse_expressions(roots: Sequence[Value], first_part: int = 0) -> list[Value]:
    """`roots` with each group of expressions as one node. What the first `first_part` roots need stays apart."""
    early, groups = ordered(roots[:first_part]), dict[Node, _Group]()
    nodes = early + ordered(roots, set(early))
    for position, node in enumerate(nodes):
        if position == len(early):
            for group in groups.values():
                group.is_open = False
        _place(node, groups)
    uses, new = use_counts(nodes, roots), dict[Value, Value]()
    for node in nodes:
        members = groups[node].nodes if node in groups else [node]
        if len(members) == 1:
            new |= zip(node.outputs.values(), with_inputs(node, new).outputs.values(), strict=True)
        elif node is members[-1]:
            inner = use_counts(members, [])
            results = [member.output for member in members if uses[member.output] > inner[member.output]]
            new |= zip(results, with_inputs(_fused(groups[node], results), new).outputs.values(), strict=True)
    return [new[root] for root in roots]


def _place(node: Node, groups: dict[Node, _Group]) -> None:
    before = dict.fromkeys(groups[value.node] for value in node.inputs.values() if value.node in groups)
    if isinstance(node.op, Expression):
        own = _Group(node.inputs["src_0"].shape if node.op.axes else node.output.shape, node.op.axes, [node])
        for group in before:
            own = (group.is_open and _joined(group, own)) or own
        groups |= dict.fromkeys(own.nodes, own)
    for group in before:
        group.is_open = False


def _joined(group: _Group, later: _Group) -> _Group | None:
    """One group of both, if they can run over one space."""
    on_rows = not later.axes and same(later.space, group.rows) and not any(map(_has_index, later.nodes))
    if not on_rows and not (
        same(later.space, group.space) and (group.axes == later.axes or not group.axes or not later.axes)
    ):
        return None
    both = _Group(group.space, group.axes or later.axes, group.nodes + later.nodes)
    if len(both.nodes) > _MOST_NODES or len(sources := both.sources) > _MOST_SOURCES:
        return None
    # A kernel learns its space from its tensors, and the output of a reduction does not span it.
    is_spanned = all(any(same(source.shape[axis], both.space[axis]) for source in sources) for axis in both.axes)
    return both if is_spanned else None


def _has_index(node: Node) -> bool:
    return isinstance(node.op, Expression) and any(term.function == "index" for term in terms.in_order(node.op.results))


def _fused(group: _Group, results: Sequence[Value]) -> Node:
    sources = group.sources
    known = {value: terms.source(position, value.data_type) for position, value in enumerate(sources)}
    for node in group.nodes:
        assert isinstance(node.op, Expression)
        (known[node.output],) = terms.substituted(
            node.op.results, dict(enumerate(map(known.__getitem__, node.inputs.values())))
        )
    op = Expression(len(sources), tuple(known[value] for value in results), group.axes)
    types = {name: value.type for name, value in zip(op.targets, results, strict=True)}
    label = next((node.label for node in reversed(group.nodes) if node.label), "")
    return Node(op, dict(zip(op.sources, sources, strict=True)), types, label)
