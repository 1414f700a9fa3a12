"""A graph as equations."""

from collections.abc import Mapping, Sequence

from attrs import fields

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.views import Reshape
from pdlib.graph.node import Constant, Extent, Input, Node, Value, ordered
from pdlib.graph.sizes import map_sizes, spelled


def equations(inputs: Sequence[Value], roots: Sequence[Value]) -> str:
    """One line for each node. Inputs are x0, x1 and so on, constants c0 and so on, and sizes s0 and so on."""
    nodes, names = ordered(roots), {value: f"x{position}" for position, value in enumerate(inputs)}
    for letter, is_constant in (("c", True), ("v", False)):
        values = [
            value for node in nodes if isinstance(node.op, Constant) == is_constant for value in node.outputs.values()
        ]
        names |= {value: f"{letter}{at}" for at, value in enumerate(value for value in values if value not in names)}

    def declared(values: Sequence[Value]) -> str:
        return ", ".join(
            f"{names[value]}: {value.data_type}[{','.join(map(spelled, value.shape))}]" for value in values
        )

    lines = [
        f"  {declared(list(node.outputs.values()))} = {_right_side(node, names)}"
        + f"  # {node.label}" * bool(node.label)
        for node in nodes
        if not isinstance(node.op, Input)
    ]
    return "\n".join([f"graph({declared(inputs)})", *lines, f"  return {', '.join(names[root] for root in roots)}"])


def _right_side(node: Node, names: Mapping[Value, str]) -> str:
    op, operands = node.op, [names[value] for value in node.inputs.values()]
    if isinstance(op, Input | Constant):
        return "constant"
    if isinstance(op, Extent):
        return spelled(op.size)
    if isinstance(op, Expression):
        return terms.spelled(op.results, operands.__getitem__) + f" over axes {op.axes}" * bool(op.axes)
    after = [names[node.inputs[name]] for name in node.epilogue.operands] if node.epilogue else []
    settings = {} if isinstance(op, Reshape) else {item.name: getattr(op, item.name) for item in fields(type(op))}  # type: ignore[arg-type]
    arguments = operands[: len(operands) - len(after)]
    arguments += [f"{name}={map_sizes(spelled, value)}".replace("'", "") for name, value in settings.items() if value]
    call = f"{op.kind}{f'.{node.prop_kind}' * bool(node.forward)}({', '.join(arguments)})"
    return terms.spelled([node.epilogue.term], [call, *after].__getitem__) if node.epilogue else call
