"""Traces a file's nodes, one after the other."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pdlib.errors import ArgumentError, Error
from pdlib.graph.trace import active
from pdlib.onnx import reference
from pdlib.onnx.control import CONTROL
from pdlib.onnx.definitions import definition
from pdlib.onnx.graph import Graph, Node
from pdlib.onnx.operators import RULES, Declined
from pdlib.onnx.tensor import HELD, Boundary, Tensor


class Values(dict[str, Tensor]):
    """The tensors made so far. Weights and constants come from `fixed` when they are first read."""

    def __init__(self, fixed: Callable[[str], Tensor]) -> None:
        self.fixed = fixed

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, self.fixed(name))

    def inputs_of(self, node: Node) -> list[Any]:
        """A tensor for each input, or None where it is left out."""
        return [self[name] if name else None for name in node.inputs]

    def bind(self, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
        """Give `names` their tensors."""
        if len(tensors) < len(names):
            raise ArgumentError(f"model: expected a value for each of {list(names)}, got {len(tensors)}")
        self.update(zip(names, tensors, strict=False))


def walk(values: Values, graph: Graph, inputs: Sequence[Tensor], label: str = "") -> list[Tensor]:
    """The outputs of a whole graph. With a `label`, all of its steps have that."""
    values.bind(graph.inputs, inputs)
    walk_nodes(values, graph.nodes, range(len(graph.nodes)), label)
    return [values[name] for name in graph.outputs]


def walk_nodes(values: Values, nodes: Sequence[Node], positions: range, label: str = "") -> None:
    """Add the outputs of some nodes to `values`."""
    trace = active()
    outer = trace.label
    for position in positions:
        node, inputs = nodes[position], values.inputs_of(nodes[position])
        trace.label = label or node.label
        try:
            with np.errstate(all="ignore"):
                values.bind(node.outputs, _outputs(node, inputs, values))
        except Boundary as boundary:
            wanted = [name for name in node.reads if values[name] is boundary.wanted]
            boundary.position, boundary.name = position, wanted[0] if wanted else ""
            vars(boundary)["__notes__"] = [f"at the node {node.label!r}, a {node.name}"]
            raise
        except Error as error:
            error.add_note(f"in the node {node.label!r}, a {node.name}")
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ArgumentError(f"the node {node.label!r}: expected a valid {node.name}, got: {error!r}") from error
        finally:
            trace.label = outer


def _outputs(node: Node, inputs: list[Any], values: Values) -> Sequence[Tensor]:
    if node.name in CONTROL:
        return CONTROL[node.name](node, inputs, partial(walk, values))
    if all(tensor is None or tensor.dtype in HELD for tensor in inputs):
        if node.name in RULES:
            with suppress(Declined):
                return RULES[node.name](node, inputs)
        if all(node.outputs) and (parser := definition(node, inputs)):
            inner = Values(lambda name: Tensor.of(parser.arrays[name]))
            return walk(inner, parser.graph, list(filter(None, inputs)), node.label)
    return reference.traced(node, inputs)
