"""The backward graph. A kind with backward passes needs no rule here: its declaration says what they read and write."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from pdlib.desc.checks import Shape
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.reduction import Reduction
from pdlib.desc.kinds.variadic import Concat
from pdlib.graph import host, ops
from pdlib.graph.node import Host, Node, Reshape, Slice, Transpose, Value, ordered
from pdlib.graph.trace import active


def gradients(outputs: Sequence[Value], seeds: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
    """The gradient of each of `targets`, given those of `outputs` as `seeds`."""
    nodes, varying = ordered(outputs), {target for target in targets if not target.is_bool}
    for node in nodes:
        if not varying.isdisjoint(node.inputs.values()):
            varying.update(value for value in node.outputs.values() if not value.is_bool)
    terms: dict[Value, list[Value]] = defaultdict(list)
    # Kept apart and added in one step: a loop over T slices would otherwise fill T whole arrays.
    slices: dict[Value, list[tuple[Slice, Value]]] = defaultdict(list)

    def total(value: Value) -> Value | None:
        if value in slices:
            parts, pieces = zip(*slices.pop(value), strict=True)
            terms[value].append(ops.on_host(host.add_slices, value.shape, *pieces, scalars=(parts,)))
        if terms[value]:
            terms[value] = [reduce(partial(ops.binary, "add"), terms[value])]
        return next(iter(terms[value]), None)

    for output, seed in zip(outputs, seeds, strict=True):
        if output in varying:
            terms[output].append(seed)
    for node in reversed(nodes):
        active().label = node.label
        incoming = {name: found for name, value in node.outputs.items() if value in varying and (found := total(value))}
        if incoming and isinstance(node.op, Slice):
            slices[node.inputs["src"]].append((node.op, incoming["dst"]))
        elif incoming and node.inputs:
            for name, gradient in _input_gradients(node, incoming):
                if node.inputs[name] in varying:
                    terms[node.inputs[name]].append(gradient)
    return [total(target) or ops.zeros(target.shape) for target in targets]


def _input_gradients(node: Node, incoming: dict[str, Value]) -> Iterator[tuple[str, Value]]:
    """Gradients that nothing asks for cost nothing: no root leads to their nodes."""
    if node.request and "forward" in node.request.op.passes:
        yield from _from_declaration(node, incoming)
        return
    gradient, (first, *others) = incoming["dst"], node.inputs.values()
    match node.op:
        case Reshape():
            yield "src", ops.reshape(gradient, first.shape)
        case Transpose(axes):
            yield "src", ops.transpose(gradient, np.argsort(axes).tolist())
        case Host(gradient=rule) if rule:
            yield from rule(node, gradient).items()
        case Matmul():
            yield "src", _summed_to(first.shape, ops.matmul(gradient, ops.swap_axes(others[0])))
            yield "weights", _summed_to(others[0].shape, ops.matmul(ops.swap_axes(first), gradient))
        case Binary(algorithm):
            for name, part in zip(node.inputs, _binary(algorithm, gradient, first, others[0]), strict=False):
                yield name, _summed_to(node.inputs[name].shape, part)
        case Reduction(algorithm, axes):
            if algorithm == "mean":
                gradient = ops.linear_map(gradient, 1 / math.prod(first.shape[axis] for axis in axes))
            yield "src", ops.on_host(host.broadcast, first.shape, gradient)
        case Concat(axis=axis):
            start = 0
            for name, value in node.inputs.items():
                yield name, ops.narrow(gradient, axis, start, start := start + value.shape[axis])


def _from_declaration(node: Node, incoming: dict[str, Value]) -> Iterator[tuple[str, Value]]:
    assert node.request is not None
    op, forward = node.request.op, node.inputs | node.outputs
    for pass_name in filter(lambda name: name != "forward", op.passes):
        step, inputs = op.pass_for(pass_name), {}
        for name in step.reads.split():
            if (tensor := name.removeprefix("diff_")) in forward:
                inputs[name] = (
                    forward[name] if name == tensor else incoming.get(tensor) or ops.zeros(forward[tensor].shape)
                )
        backward = Node(op, inputs, node.label, node.request, node, pass_name)
        for name in step.writes.split():
            if (tensor := name.removeprefix("diff_")) in forward:
                yield tensor, backward.output(forward[tensor].shape, name)


def _binary(algorithm: str, gradient: Value, first: Value, second: Value) -> tuple[Value, ...]:
    match algorithm:
        case "add":
            return gradient, gradient
        case "sub":
            return gradient, ops.linear_map(gradient, -1)
        case "mul":
            return ops.binary("mul", gradient, second), ops.binary("mul", gradient, first)
        case "div":
            scaled = ops.binary("div", gradient, second)
            return scaled, ops.linear_map(ops.binary("mul", scaled, ops.binary("div", first, second)), -1)
    return ()


def _summed_to(shape: Shape, gradient: Value) -> Value:
    """Undo broadcasting."""
    axes = [axis for axis, size in enumerate(shape) if size != gradient.shape[axis]]
    return ops.reduce("sum", gradient, axes, keepdims=True)
