"""The backward graph. An array op has its own rule, and for a kind with backward passes its declaration is the rule."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce

from attrs import evolve

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import Term
from pdlib.desc.array_ops.views import Assemble
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import FLOATS
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.variadic import MAX_SOURCES, Concat
from pdlib.desc.op import Op
from pdlib.graph import ops
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.trace import active

Tensors = Mapping[str, Value]


def gradients(outputs: Sequence[Value], seeds: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
    """The f32 gradient of each of `targets`, given those of `outputs` as `seeds`.

    Gradients that nothing asks for cost nothing: no root leads to their nodes.
    """
    nodes, varying = ordered(outputs), {target for target in targets if target.data_type != "bool"}
    for node in nodes:
        if sources := [value.data_type for value in node.inputs.values() if value in varying]:
            # An integer varies with the integers that it is made from, and is flat in the floats.
            flat = ("bool",) if any(data_type not in FLOATS for data_type in sources) else ("bool", "s64")
            varying.update(
                value for name, value in node.outputs.items() if value.data_type not in flat and name != "workspace"
            )
    parts: dict[Value, list[Value]] = defaultdict(list)
    for output, seed in zip(outputs, seeds, strict=True):
        if output in varying:
            parts[output].append(seed)
    for node in reversed(nodes):
        active().label, active().precision = node.label, node.precision
        incoming = {f"diff_{name}": _total(parts[value]) for name, value in node.outputs.items() if parts.get(value)}
        for name, gradient in _input_gradients(node, incoming) if incoming else ():
            if (value := node.inputs[name]) in varying:
                parts[value].append(_summed_to(value.shape, gradient))
    return [_total(parts[target]) if parts.get(target) else ops.filled(target.shape) for target in targets]


def _total(parts: list[Value]) -> Value:
    """The sum. The gradients of slices are assembled in one step: T of them would otherwise fill T whole arrays."""
    pieces = [part for part in parts if isinstance(part.node.op, Assemble)]
    addends = [part for part in parts if not isinstance(part.node.op, Assemble)]
    for start in range(0, len(pieces), MAX_SOURCES):
        nodes = [piece.node for piece in pieces[start : start + MAX_SOURCES]]
        places = [
            place
            for node in nodes
            if isinstance(op := node.op, Assemble)
            for place in zip(op.starts, op.steps, strict=True)
        ]
        sources = [value for node in nodes for value in node.inputs.values()]
        addends.append(ops.add(Assemble(*zip(*places, strict=True)), *sources, shape=pieces[0].shape))
    return reduce(partial(ops.elementwise, "add"), addends)


def _input_gradients(node: Node, incoming: Tensors) -> Iterator[tuple[str, Value]]:
    op, tensors = node.op, {**node.inputs, **node.outputs, **incoming}
    if isinstance(op, Op) and "forward" in op.passes:
        yield from _from_declaration(node, op, tensors)
    if isinstance(op, Attention) and "mask" in tensors and tensors["mask"].data_type != "bool":
        yield "mask", _mask_gradient(op, tensors)
    elif isinstance(op, Expression):
        in_floats = evolve(op, results=terms.rewritten(op.results, _in_floats))
        floats = {name: value if value.data_type == "bool" else ops.as_float(value) for name, value in tensors.items()}
        yield from in_floats.gradients(ops.add, floats).items()
    elif isinstance(op, ArrayOp):
        yield from op.gradients(ops.add, tensors).items()
    elif isinstance(op, Matmul):
        yield "src", ops.matmul(tensors["diff_dst"], ops.swap_axes(tensors["weights"]))
        yield "weights", ops.matmul(ops.swap_axes(tensors["src"]), tensors["diff_dst"])
    elif isinstance(op, Concat):
        start = 0
        for name, value in node.inputs.items():
            yield name, ops.narrow(tensors["diff_dst"], op.axis, start, value.shape[op.axis])
            start += value.shape[op.axis]


def _in_floats(term: Term) -> Term:
    """The term, whose arguments are f32 or bool already, in f32. Integers have the gradients of the reals."""
    match term.function:
        case "source" | "number" if term.data_type != "bool":
            return terms.source(term.value) if term.function == "source" else terms.number(term.value)
        case "index":
            return terms.cast(term, "f32")
        case "cast":
            return terms.cast(term.arguments[0], "bool" if term.data_type == "bool" else "f32")
        case "where":
            return terms.where(*term.arguments)
    return terms.call(term.function, *term.arguments) if term.arguments else term


def _from_declaration(node: Node, op: Op, tensors: Tensors) -> Iterator[tuple[str, Value]]:
    forward = {name: value.type for name, value in {**node.inputs, **node.outputs}.items() if name != "workspace"}
    for pass_name in filter(lambda name: name != "forward", op.passes):
        step = op.pass_for(pass_name)
        reads, writes = (
            [name for name in names.split() if name.removeprefix("diff_") in forward]
            for names in (step.reads, step.writes)
        )
        inputs = {name: tensors.get(name) or ops.filled(forward[name.removeprefix("diff_")][0]) for name in reads}
        inputs |= {"workspace": tensors["workspace"]} if "workspace" in tensors else {}
        types = {name: forward[name.removeprefix("diff_")] for name in writes}
        backward = Node(op, inputs, types, node.label, pass_name, forward=forward, precision=node.precision)
        yield from ((name.removeprefix("diff_"), value) for name, value in backward.outputs.items())


def _mask_gradient(op: Attention, tensors: Tensors) -> Value:
    """That of the scores. Only a mask that is learned asks for it, and pays with memory for every pair."""
    query, dy = tensors["query"], tensors["diff_dst"]
    batch, heads, length, _ = query.shape

    def times_rows_of(rows: Value, other: Value) -> Value:
        groups, keys = other.shape[1:3]
        grouped = ops.reshape(rows, (batch, groups, heads // groups * length, rows.shape[3]))
        return ops.reshape(ops.matmul(grouped, ops.swap_axes(other)), (batch, heads, length, keys))

    def formula(scores: Term, mask: Term, largest: Term, total: Term, diff_weights: Term, mean: Term) -> Term:
        is_open = mask > -math.inf
        is_open = is_open & (terms.index(3) <= terms.index(2)) if op.is_causal else is_open
        return terms.where(
            is_open, terms.call("exp", scores * op.scale + mask - largest) / total * (diff_weights - mean), 0
        )

    statistics = (ops.narrow(tensors["statistics"], 3, position, 1) for position in (0, 1))
    mean = ops.reduce("sum", ops.elementwise("mul", dy, tensors["dst"]), -1, keepdims=True)
    scores, diff_weights = times_rows_of(query, tensors["key"]), times_rows_of(dy, tensors["value"])
    return ops.compute(formula, scores, tensors["mask"], *statistics, diff_weights, mean)


def _summed_to(shape: Shape, gradient: Value) -> Value:
    """Undo broadcasting."""
    axes = [axis for axis, size in enumerate(shape) if size != gradient.shape[axis] and size == 1]
    return ops.broadcast_to(ops.reduce("sum", gradient, axes, keepdims=True), shape)
