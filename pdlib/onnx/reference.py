"""The long tail of operators and types, through `onnx.reference`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from pdlib.desc.array_ops.foreign import OnnxReference
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, UnimplementedError
from pdlib.graph import ops
from pdlib.onnx.graph import Node, TensorType
from pdlib.onnx.parser import declared_type
from pdlib.onnx.reference_faults import run_rightly
from pdlib.onnx.tensor import HELD, Boundary, Tensor

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def as_proto(node: Node) -> onnx.NodeProto:
    """The node, with inputs and outputs that are named by position."""
    inputs = [name and f"x{position}" for position, name in enumerate(node.inputs)]
    outputs = [f"y{position}" for position in range(len(node.outputs))]
    proto = helper.make_node(node.operator, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(onnx.AttributeProto.FromString, node.encoded))
    return proto


@lru_cache(256)
def _evaluator(encoded: bytes, opsets: tuple[tuple[str, int], ...], types: tuple[Any, ...]) -> Any:
    node = onnx.NodeProto.FromString(encoded)
    inputs = [
        helper.make_value_info(name, onnx.TypeProto())
        if dtype is None
        else helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, (dtype, shape) in zip(filter(None, node.input), types, strict=True)
    ]
    graph = helper.make_graph([node], "", inputs, [helper.make_value_info(at, onnx.TypeProto()) for at in node.output])
    # Imported on first use: it takes longer than loading most models, few of which need it.
    return import_module("onnx.reference").ReferenceEvaluator(graph, opsets=dict(opsets))


def is_defined(node: Node) -> bool:
    """Whether ONNX defines the operator at the node's opset."""
    return node.domain in node.opsets and onnx.defs.has(node.operator, node.opset, node.domain)


def is_implemented(node: Node) -> bool:
    """Whether `onnx.reference` has the operator."""
    try:
        _evaluator(as_proto(node).SerializeToString(), tuple(node.opsets.items()), ((None, None),) * len(node.reads))
    except NotImplementedError:
        return False
    except Exception:  # it has the operator, and wants to know the types
        return True
    return True


def evaluate(node: Node, inputs: Sequence[Any]) -> list[Any]:
    """The node's outputs for real inputs."""
    return run_rightly(_run, node, inputs)


def _run(node: Node, inputs: Sequence[Any]) -> list[Any]:
    feeds = {f"x{position}": array for position, array in enumerate(inputs) if node.inputs[position]}
    types = tuple((at.dtype, at.shape) if isinstance(at, np.ndarray) else (None, None) for at in feeds.values())
    try:
        with np.errstate(all="ignore"):
            results = _evaluator(as_proto(node).SerializeToString(), tuple(node.opsets.items()), types).run(None, feeds)
    except (NotImplementedError, ImportError) as error:
        raise UnimplementedError(f"{node.name}: onnx.reference lacks this form of it: {error}") from error
    except Exception as error:
        raise ArgumentError(f"{node.name}: onnx.reference refuses the node {node.label!r}: {error}") from error
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


def traced(node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """The node as a step of the graph, which binds that to the sizes of its inputs."""
    unknown = {position: tensor for position, tensor in enumerate(inputs) if tensor and not tensor.is_known}
    if node.operator.startswith(_RANDOM) or any(tensor.dtype not in HELD for tensor in unknown.values()):
        raise Boundary
    known = [tensor.contents() if tensor and tensor.is_known else None for tensor in inputs]
    if not unknown:
        results = evaluate(node, known)
        if any(result is None for result in results):
            raise Boundary
        return list(map(Tensor.of, results))
    types = _inferred(node, inputs)
    function = _with_known(node, known, {position: (at.dtype, at.ndim) for position, at in unknown.items()})
    op = OnnxReference(node.name, function, len(unknown), tuple(HELD[declared.dtype] for declared in types))
    sources = {name: tensor.value for name, tensor in zip(op.sources, unknown.values(), strict=True)}
    shapes: dict[str, Any] = {name: declared.shape for name, declared in zip(op.targets, types, strict=True)}
    values = ops.primitive(op, sources, **shapes).values()
    return [Tensor(declared.dtype, held=value) for declared, value in zip(types, values, strict=True)]


def _with_known(node: Node, known: list[Any], types: dict[int, Any]) -> Callable[..., list[Array]]:
    def function(*arrays: Array) -> list[Array]:
        inputs = list(known)
        for (position, (dtype, ndim)), array in zip(types.items(), arrays, strict=True):
            inputs[position] = array.astype(dtype).reshape(array.shape if ndim else ())  # a plan has no scalars
        return evaluate(node, inputs)

    return function


def _inferred(node: Node, inputs: Sequence[Tensor | None]) -> list[TensorType]:
    """The type of each output, if those follow from what is known and the graph holds them."""
    given = {f"x{position}": tensor for position, tensor in enumerate(inputs) if tensor}
    if any(tensor.dtype is None for tensor in given.values()):
        raise Boundary
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(at.dtype), list(map(int, at.shape)))
        for name, at in given.items()
    }
    data = {name: numpy_helper.from_array(at.contents()) for name, at in given.items() if at.is_known}
    opsets, proto = [helper.make_opsetid(*opset) for opset in node.opsets.items()], as_proto(node)
    try:
        schema = onnx.defs.get_schema(node.operator, node.opset, node.domain)
        found = shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        raise Boundary from None
    results = [declared_type(found.get(name, onnx.TypeProto())) for name in proto.output]
    if any(dtype not in HELD or shape is None or not all(type(at) is int for at in shape) for dtype, shape in results):
        raise Boundary
    return results
