"""Traces a file's nodes, one after the other."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pdlib.errors import ArgumentError, Error
from pdlib.graph.trace import active
from pdlib.onnx import between_plans, reference
from pdlib.onnx.control import CONTROL, Flow
from pdlib.onnx.definitions import definition
from pdlib.onnx.graph import Graph, OnnxNode
from pdlib.onnx.operators import RULES, Declined
from pdlib.onnx.tensor import HELD, Boundary, Tensor

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")  # the starts of operators' names


class Values(dict[str, Tensor]):
    """The tensors made so far. Weights and constants come from `fixed` when they are first read.

    Without `allows_reference`, a node that would become a step of `onnx.reference` is a boundary.
    """

    def __init__(self, fixed: Callable[[str], Tensor], allows_reference: bool = True) -> None:
        self.fixed, self.allows_reference = fixed, allows_reference

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, self.fixed(name))

    def inputs_of(self, node: OnnxNode) -> list[Any]:
        """A tensor for each input, or None where it is left out."""
        return [self[name] if name else None for name in node.inputs]

    def bind(self, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
        """Give `names` their tensors."""
        if len(tensors) < len(names):
            raise ArgumentError(f"model: expected a value for each of {list(names)}, got {len(tensors)}")
        self.update(zip(names, tensors, strict=False))


class _Unrolling(Flow):
    """Traces whole graphs. With a `label`, all of their steps have that."""

    def __init__(self, values: Values, label: str = "") -> None:
        self._values, self._label = values, label

    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._values.bind(graph.inputs, inputs)
        walk_nodes(self._values, graph.nodes, range(len(graph.nodes)), self._label)
        return [self._values[name] for name in graph.outputs]


@np.errstate(all="ignore")
def walk_nodes(values: Values, nodes: Sequence[OnnxNode], positions: range, label: str = "") -> None:
    """Add the outputs of some nodes to `values`."""
    trace = active()
    outer = trace.label
    for position in positions:
        node, inputs = nodes[position], values.inputs_of(nodes[position])
        trace.label = label or node.label
        try:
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


def _outputs(node: OnnxNode, inputs: list[Any], values: Values) -> Sequence[Tensor]:
    if node.name in CONTROL:
        return CONTROL[node.name](node, inputs, _Unrolling(values))
    if all(tensor is None or tensor.dtype in HELD for tensor in inputs):
        if node.name in RULES:
            with suppress(Declined):
                return RULES[node.name](node, inputs)
        if all(node.outputs) and (parser := definition(node, inputs)):
            inner = Values(lambda name: Tensor.of(parser.arrays[name]), values.allows_reference)
            return _Unrolling(inner, node.label).run(parser.graph, list(filter(None, inputs)))
    if node.operator.startswith(_RANDOM):
        raise Boundary
    if all(tensor is None or tensor.is_known for tensor in inputs):
        results = between_plans.evaluate(node, [tensor and tensor.contents() for tensor in inputs])
        if any(result is None for result in results):
            raise Boundary
        return list(map(Tensor.of, results))
    if not values.allows_reference:
        raise Boundary
    return reference.traced(node, inputs)
