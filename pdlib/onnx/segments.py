"""Cuts a graph that cannot be one plan into several.

Where tracing a segment meets a `Boundary`, it is cut for good. Integers that decide sizes enter the next segment as the
sizes of empty arrays, so that they are symbolic there and a new value needs no new trace.
"""

from __future__ import annotations

import threading
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.onnx.between_plans import IN_NUMPY
from pdlib.onnx.graph import Graph, OnnxNode
from pdlib.onnx.tensor import HELD, SMALL, Boundary, Tensor
from pdlib.onnx.walk import Values, walk_nodes
from pdlib.tracing.size import size_of
from pdlib.tracing.traced import Traced

Packed = dict[str, tuple[Any, ...]]  # the argument of a segment's plan
ResultKey = tuple[str, str, bool]  # an output's name, its type, and whether it follows from sizes

SEGMENT = ""  # the keyword that gives `Model.forward` a segment's number. No input has this name

_TYPES = {str(dtype): dtype for dtype in HELD}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}  # `str` of a type takes microseconds
_LARGEST_SIZE = 2**31 - 1


class Segment:
    """Nodes that are one plan, which is told the values of the inputs in `wanted`; or else its `parts`, once cut."""

    def __init__(
        self, number: int, graph: Graph, positions: range, fixed: Container[str], wanted: frozenset[str]
    ) -> None:
        self.number, self.graph, self.positions, self.wanted = number, graph, positions, wanted
        self.parts: list[Part] | None = None
        self._nodes = graph.nodes[positions.start : positions.stop]
        self._makers = {name: at for at in positions for name in graph.nodes[at].outputs if name}
        self._floats = set[str]()  # of what it reads and makes, known once it has been traced
        read = dict.fromkeys(name for node in self._nodes for name in node.reads if name not in self._makers)
        self.inputs = [name for name in read if name not in fixed or name in wanted]
        self.outputs = [name for name in self._makers if graph.last_reads.get(name, -1) >= positions.stop]

    def packed(self, values: Values) -> Packed:
        """Its real inputs, as its plan takes them."""
        return {name: _packed(values[name], name in self.wanted) for name in self.inputs}

    def trace(self, values: Values, packed: Packed) -> dict[ResultKey, Traced]:
        """Its outputs for traced inputs."""
        values.update({name: _unpacked(*parts) for name, parts in packed.items()})
        walk_nodes(values, self.graph.nodes, self.positions)
        tensors = {name: values[name] for name in self.outputs}
        for name, tensor in tensors.items():
            if tensor.dtype not in HELD:
                raise Boundary(position=self._makers[name])
        self._floats |= {name for name, tensor in values.items() if tensor.is_float}
        return {(name, _TYPE_NAMES[at.dtype], at.is_known): Traced(at.value) for name, at in tensors.items()}

    def float_sources(self, output: str) -> set[str]:
        """The inputs and weights from which a chain of floats leads to an output."""
        found = {output}
        for node in reversed(self._nodes):
            if not found.isdisjoint(node.outputs):
                found |= self._floats.intersection(node.reads)
        return found - self._makers.keys()


Part = Segment | OnnxNode


class Segments:
    """The segments of a model's graphs. `fixed` names the weights and constants that no call replaces."""

    def __init__(self, fixed: Container[str]) -> None:
        self.numbered: list[Segment] = []
        self._fixed, self._parts = fixed, dict[tuple[Graph, bool], list[Part]]()
        self._lock = threading.Lock()

    def parts_of(self, graph: Graph, has_gradients: bool) -> list[Part]:
        """The first cuts, which need no trace. Training has segments of its own, since it cuts in more places."""
        if (key := (graph, has_gradients)) not in self._parts:
            parts, start = list[Part](), 0
            for position, node in enumerate(graph.nodes):
                if node.name in IN_NUMPY:
                    parts += self._segment(graph, range(start, position)), node
                    start = position + 1
            self._parts.setdefault(key, [*parts, self._segment(graph, range(start, len(graph.nodes)))])
        return self._parts[key]

    def cut(self, segment: Segment, boundary: Boundary) -> list[Part]:
        """The parts that take the place of a segment whose trace met `boundary`."""
        graph, start, at, stop = segment.graph, segment.positions.start, boundary.position, segment.positions.stop
        if boundary.name in segment.inputs and boundary.name not in segment.wanted:
            return [self._segment(graph, segment.positions, segment.wanted | {boundary.name})]
        before = self._segment(graph, range(start, at), segment.wanted)
        if boundary.name and boundary.name not in segment.wanted:
            return [before, self._segment(graph, range(at, stop), segment.wanted | {boundary.name})]
        return [before, graph.nodes[at], self._segment(graph, range(at + 1, stop), segment.wanted)]

    def _segment(self, graph: Graph, positions: range, wanted: Iterable[str] = ()) -> Segment:
        with self._lock:
            self.numbered.append(Segment(len(self.numbered), graph, positions, self._fixed, frozenset(wanted)))
            return self.numbered[-1]


def is_surely_cut(graph: Graph, inputs: Iterable[str]) -> bool:
    """Whether a node that no plan can hold depends on the values of `inputs`, and not just on their sizes."""
    data = set(inputs)
    for node in graph.nodes:
        if node.name not in ("Shape", "Size") and not data.isdisjoint(node.inputs):
            if node.name in IN_NUMPY:
                return True
            data.update(filter(None, node.outputs))
    return False


def result_tensors(results: Mapping[ResultKey, Array]) -> dict[str, Tensor]:
    """What a segment's plan gave, by name and in the declared types."""
    return {
        name: Tensor(_TYPES[type_name], array.astype(_TYPES[type_name], copy=False), is_size=is_size)
        for (name, type_name, is_size), array in results.items()
    }


def _packed(tensor: Tensor, is_wanted: bool) -> tuple[Any, ...]:
    """Its type's name and its array. Where a trace needs the values, its shape and each element follow."""
    if tensor.dtype not in HELD:
        return "", None
    type_name, array, is_integer = _TYPE_NAMES[tensor.dtype], tensor.array, HELD[tensor.dtype] == "s64"
    if array.size > SMALL or not (is_wanted or (tensor.is_size and is_integer)):
        return type_name, array
    if tensor.is_float:  # it stays an array too, since a gradient may pass through its other uses
        return type_name, array, array.shape, tuple(array.astype(np.float32).ravel().tolist())
    items = array.ravel().tolist()
    sizes = [np.empty((at, 0), np.float32) if is_integer and 0 <= at <= _LARGEST_SIZE else at for at in items]
    return type_name, None, array.shape, tuple(sizes)


def _unpacked(type_name: str, array: Traced | None, shape: Any = None, items: Iterable[Any] = ()) -> Tensor:
    if not type_name:
        return Tensor(None)
    dtype = _TYPES[type_name]
    if array is None:
        sizes = [size_of(item.shape[0]) if isinstance(item, Traced) else item for item in items]
        return Tensor.of_sizes(np.array(sizes, object).reshape(shape), dtype)
    return Tensor(dtype, held=array.value, told=None if shape is None else np.array(items, dtype).reshape(shape))
