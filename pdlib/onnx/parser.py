"""Turns a ModelProto into a `Graph` and its arrays. Model-local functions are written out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper

from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, UnimplementedError
from pdlib.onnx.file import ModelFile, numpy_type, read_sparse, read_tensor
from pdlib.onnx.graph import Graph, OnnxNode, TensorType, printable

OLDEST_OPSET = 7
MAX_DEPTH = 24  # of graphs and functions inside each other
MAX_NODES = 1_000_000  # with the functions written out

_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


class _Scope(NamedTuple):
    """What the names, the attribute references and the operators of some nodes mean."""

    names: ChainMap[str, str]
    attributes: Mapping[str, AttributeProto]
    opsets: Mapping[str, int]
    depth: int


class Parser:
    """`graph` is the model's. `arrays` has its initializers, whose names are in `initializers`, and its constants."""

    def __init__(self, file: ModelFile) -> None:
        model, self._folder, self._raw_data = file
        self.arrays: dict[str, Array] = {}
        self.initializers: set[str] = set()
        self.nodes: list[OnnxNode] = []  # of every graph
        self._taken = {""}
        self._functions = {(at.domain, at.name, at.overload): at for at in model.functions}
        self._node_counts: dict[tuple[str, str, str], int] = {}
        if self._count(model.graph.node, 0) > MAX_NODES:
            raise ArgumentError(f"model: expected at most {MAX_NODES} nodes with its functions written out, got more")
        self.graph = self._graph(model.graph, _Scope(ChainMap({"": ""}), {}, _opsets(model.opset_import), 0))

    def _count(self, nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        _expect_depth(depth)
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self._functions and key not in self._node_counts:
                self._node_counts[key] = self._count(self._functions[key].node, depth + 1)
            total += 1 + self._node_counts.get(key, 0)
            total += sum(self._count(at.g.node, depth + 1) for at in node.attribute if at.type == at.GRAPH)
        return total

    def _declare(self, names: MutableMapping[str, str], name: str) -> str:
        if name and name in names:
            raise ArgumentError(f"model: expected each value to be made once, got {name!r} twice")
        unique = name
        while name and unique in self._taken:
            unique = f"{unique}#{len(self._taken)}"
        self._taken.add(unique)
        names[name] = unique
        return unique

    def _graph(self, graph: onnx.GraphProto, outer: _Scope) -> Graph:
        scope = outer._replace(names=outer.names.new_child())
        own = scope.names.maps[0]
        inputs = tuple(self._declare(own, info.name) for info in graph.input)
        raw_data = {} if scope.depth else self._raw_data
        arrays = {
            tensor.name: read_tensor(tensor, self._folder, raw_data.get(position))
            for position, tensor in enumerate(graph.initializer)
        }
        arrays |= {sparse.values.name: read_sparse(sparse, self._folder) for sparse in graph.sparse_initializer}
        for name, array in arrays.items():
            unique = own.get(name) or self._declare(own, name)
            self.arrays[unique] = array
            self.initializers.add(unique)
        nodes = _in_order(list(self._nodes(graph.node, scope)))
        outputs = tuple(_look_up(scope, info.name) for info in graph.output)
        return Graph(inputs, nodes, outputs, tuple(declared_type(info.type) for info in graph.output))

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: _Scope) -> Iterator[OnnxNode]:
        _expect_depth(scope.depth)
        for node in nodes:
            for name in node.output:
                self._declare(scope.names.maps[0], name)
        for node in nodes:
            inputs, outputs = (tuple(_look_up(scope, name) for name in names) for names in (node.input, node.output))
            attributes = {
                at.name: scope.attributes[at.ref_attr_name] if at.ref_attr_name else at
                for at in node.attribute
                if not at.ref_attr_name or at.ref_attr_name in scope.attributes
            }
            if (function := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
                yield from self._written_out(function, inputs, outputs, attributes, scope)
            elif node.op_type == "Constant" and not _domain(node.domain) and len(attributes) == len(outputs) == 1:
                ((key, attribute),) = attributes.items()
                dtype = _CONSTANT_TYPES.get(key.removeprefix("value_").removesuffix("s"))
                self.arrays[outputs[0]] = np.asarray(self._attribute(attribute, scope), dtype)
            else:
                self.nodes.append(self._node(node, inputs, outputs, attributes, scope))
                yield self.nodes[-1]

    def _node(
        self,
        node: onnx.NodeProto,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        attributes: Mapping[str, AttributeProto],
        scope: _Scope,
    ) -> OnnxNode:
        values = {name: self._attribute(attribute, scope) for name, attribute in attributes.items()}
        captured = tuple(name for value in values.values() if isinstance(value, Graph) for name in value.captured)
        is_own = node.op_type in ("If", "Loop", "Scan")  # their graphs may hold weights, which are kept once
        encoded = tuple(_encoded(name, attribute) for name, attribute in attributes.items() if not is_own)
        label = printable(node.name or node.op_type)
        inputs, outputs = _without_trailing_gaps(inputs), outputs if is_own else _without_trailing_gaps(outputs)
        return OnnxNode(
            node.op_type, _domain(node.domain), scope.opsets, label, inputs, outputs, values, encoded, captured
        )

    def _written_out(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, AttributeProto],
        outer: _Scope,
    ) -> Iterator[OnnxNode]:
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, inputs, strict=False))
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = _Scope(ChainMap(names), {**defaults, **attributes}, opsets, outer.depth + 1)
        yield from self._nodes(function.node, scope)
        for inner, name in zip(function.output, outputs, strict=False):
            if name:
                yield OnnxNode("Identity", "", {"": OLDEST_OPSET, **opsets}, "", (_look_up(scope, inner),), (name,), {})

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self._graph(attribute.g, scope._replace(depth=scope.depth + 1))
            case AttributeProto.TENSOR:
                return read_tensor(attribute.t, self._folder)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse(attribute.sparse_tensor, self._folder)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return helper.get_attribute_value(attribute)


def declared_type(declared: onnx.TypeProto) -> TensorType:
    """The type of an input or an output."""
    tensor = declared.tensor_type
    if not tensor.elem_type:
        return TensorType(None, None)
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else printable(size.dim_param) or None
        for size in tensor.shape.dim
    )
    return TensorType(numpy_type(tensor.elem_type), sizes if tensor.HasField("shape") else None)


def _encoded(name: str, attribute: AttributeProto) -> bytes:
    """Of two encodings that are joined, the later one's name counts."""
    encoded: bytes = attribute.SerializeToString()
    return encoded if name == attribute.name else encoded + AttributeProto(name=name).SerializeToString()


def _without_trailing_gaps(names: tuple[str, ...]) -> tuple[str, ...]:
    while names and not names[-1]:
        names = names[:-1]
    return names


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets, newest = {_domain(at.domain): at.version for at in imports}, onnx.defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise UnimplementedError(f"model: expected an opset up to {newest}, got {opsets['']}. Upgrade onnx.")
    return opsets


def _expect_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ArgumentError(
            f"model: expected graphs and functions nested at most {MAX_DEPTH} deep, got more, or a cycle of functions"
        )


def _look_up(scope: _Scope, name: str) -> str:
    try:
        return scope.names[name]
    except KeyError:
        raise ArgumentError(f"model: expected an input, a weight or a node that gives {name!r}, found none") from None


def _in_order(nodes: list[OnnxNode]) -> tuple[OnnxNode, ...]:
    makers = {name: position for position, node in enumerate(nodes) for name in node.outputs}
    needs = {position: [makers[name] for name in node.reads if name in makers] for position, node in enumerate(nodes)}
    if all(maker < position for position, earlier in needs.items() for maker in earlier):
        return tuple(nodes)
    try:
        return tuple(nodes[position] for position in TopologicalSorter(needs).static_order())
    except CycleError as error:
        labels = [nodes[position].label for position in error.args[1][:8]]
        raise ArgumentError(f"model: expected a graph without cycles, got one through {labels}") from None
