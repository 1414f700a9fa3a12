"""Runs a graph that cannot be one plan as several, with Python between them.

A graph starts as one segment. Where tracing it meets a `Boundary`, it is cut for good. Integers that decide sizes enter
the next segment as the sizes of empty arrays, so that they are symbolic there and a new value needs no new trace.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pdlib.errors import UnimplementedError
from pdlib.onnx import reference
from pdlib.onnx.control import CONTROL
from pdlib.onnx.graph import Graph, Node
from pdlib.onnx.tensor import HELD, SMALL, Boundary, Tensor
from pdlib.onnx.walk import Values, walk_nodes
from pdlib.tracing.size import size_of
from pdlib.tracing.traced import Traced

_TYPES = {str(dtype): dtype for dtype in HELD}
_LARGEST_SIZE = 2**31 - 1


class Runner(NamedTuple):
    """What computes a numbered segment, and what a single node."""

    run_plan: Callable[[int, list[Any]], Any]
    run_node: Callable[[Node, list[Any]], list[Any]] = reference.evaluate


class Segment:
    """Nodes that are one plan, which is told the values of the inputs in `wanted`; or else its `parts`, once cut."""

    def __init__(self, graph: Graph, positions: range, fixed: Container[str], wanted: frozenset[str]) -> None:
        self.graph, self.positions, self.wanted = graph, positions, wanted
        self.parts: list[Segment | Node] | None = None
        nodes = graph.nodes[positions.start : positions.stop]
        self.makers = {name: at for at in positions for name in graph.nodes[at].outputs if name}
        read = dict.fromkeys(name for node in nodes for name in node.reads if name not in self.makers)
        self.inputs = [name for name in read if name not in fixed or name in wanted]
        later = {*graph.outputs, *(name for node in graph.nodes[positions.stop :] for name in node.reads)}
        self.outputs = [name for name in self.makers if name in later]

    def trace(self, values: Values, arguments: Sequence[Any]) -> dict[tuple[str, str, bool], Traced]:
        """Its outputs, under their names, their types and whether they follow from sizes."""
        values.bind(self.inputs, list(map(_unpacked, arguments)))
        walk_nodes(values, self.graph.nodes, self.positions)
        for name in self.outputs:
            if values[name].dtype not in HELD:
                boundary = Boundary()
                boundary.position = self.makers[name]
                raise boundary
        tensors = {name: values[name] for name in self.outputs}
        return {(name, str(at.dtype), at.is_known): Traced(at.value) for name, at in tensors.items()}


class Segments:
    """The segments of a model's graphs. `fixed` names the weights and constants that no call replaces."""

    def __init__(self, fixed: Container[str]) -> None:
        self.numbered: list[Segment] = []
        self._fixed, self._numbers, self._whole = fixed, dict[Segment, int](), dict[Graph, Segment]()
        self._lock = threading.Lock()

    def run(self, runner: Runner, values: Values, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a graph for real inputs."""
        values.bind(graph.inputs, inputs)
        if graph not in self._whole:
            self._whole[graph] = self._segment(graph, range(len(graph.nodes)))
        waiting: list[Segment | Node] = [self._whole[graph]]
        while waiting:
            part = waiting.pop()
            if isinstance(part, Node):
                values.bind(part.outputs, self._run_node(runner, values, part))
            elif part.parts is not None:
                waiting += reversed(part.parts)
            elif part.outputs:
                try:
                    self._run_segment(runner, values, part)
                except Boundary as boundary:
                    part.parts = self._cut(part, boundary)
                    waiting.append(part)
        return [values[name] for name in graph.outputs]

    def _segment(self, graph: Graph, positions: range, wanted: frozenset[str] = frozenset()) -> Segment:
        segment = Segment(graph, positions, self._fixed, wanted)
        with self._lock:
            self._numbers[segment] = len(self.numbered)
            self.numbered.append(segment)
        return segment

    def _cut(self, segment: Segment, boundary: Boundary) -> list[Segment | Node]:
        graph, start, at, stop = segment.graph, segment.positions.start, boundary.position, segment.positions.stop
        if boundary.name in segment.inputs and boundary.name not in segment.wanted:
            return [self._segment(graph, segment.positions, segment.wanted | {boundary.name})]
        before = self._segment(graph, range(start, at), segment.wanted)
        if boundary.name and boundary.name not in segment.wanted:
            return [before, self._segment(graph, range(at, stop), segment.wanted | {boundary.name})]
        return [before, graph.nodes[at], self._segment(graph, range(at + 1, stop), segment.wanted)]

    def _run_segment(self, runner: Runner, values: Values, segment: Segment) -> None:
        arguments = [_packed(values[name], name in segment.wanted) for name in segment.inputs]
        for (name, dtype, is_size), array in runner.run_plan(self._numbers[segment], arguments).items():
            values[name] = Tensor(_TYPES[dtype], array.astype(_TYPES[dtype], copy=False), is_size=is_size)

    def _run_node(self, runner: Runner, values: Values, node: Node) -> list[Tensor]:
        inputs = values.inputs_of(node)
        if node.name in CONTROL:
            return CONTROL[node.name](node, inputs, partial(self.run, runner, values))
        if not reference.is_defined(node):
            raise UnimplementedError(f"{node.name}: this form of it is not supported, in the node {node.label!r}")
        return list(map(Tensor.of, runner.run_node(node, [tensor and tensor.array for tensor in inputs])))


def _packed(tensor: Tensor, is_wanted: bool) -> tuple[Any, ...]:
    """A tensor as the argument of a plan: its type, and then its array, or its shape and each of its elements."""
    if tensor.dtype not in HELD:
        return ("",)
    array, is_integer = tensor.array, HELD[tensor.dtype] == "s64"
    if array.size > SMALL or not (is_wanted or (tensor.is_size and is_integer)):
        return str(tensor.dtype), array
    items = (array.astype(np.float32) if tensor.is_float else array).ravel().tolist()
    sizes = [np.empty((at, 0), np.float32) if is_integer and 0 <= at <= _LARGEST_SIZE else at for at in items]
    return str(tensor.dtype), array.shape, tuple(sizes)


def _unpacked(argument: tuple[Any, ...]) -> Tensor:
    name, *parts = argument
    if len(parts) < 2:
        return Tensor(_TYPES[name], held=parts[0].value) if parts else Tensor(None)
    items = [size_of(item.shape[0]) if isinstance(item, Traced) else item for item in parts[1]]
    return Tensor.of_sizes(np.array(items, object).reshape(parts[0]), _TYPES[name])
