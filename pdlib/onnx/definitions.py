"""Operators that ONNX defines as functions of simpler ones."""

from collections.abc import Sequence

import onnx
from onnx import helper

from pdlib.onnx.file import ModelFile
from pdlib.onnx.graph import OnnxNode
from pdlib.onnx.parser import Parser
from pdlib.onnx.reference import as_proto, is_defined
from pdlib.onnx.tensor import Tensor


def definition(node: OnnxNode, inputs: Sequence[Tensor | None]) -> Parser | None:
    """The node as a model of its own, whose inputs are those that the node is given, if ONNX has a definition."""
    if not is_defined(node) or not (function := _function(node, inputs)):
        return None
    call = as_proto(node)
    call.domain = function.domain = "definition"
    defaults = onnx.defs.get_schema(node.operator, node.opset, node.domain).attributes
    call.attribute.extend(
        at.default_value for name, at in defaults.items() if at.default_value.type and name not in node.attributes
    )
    ends = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (call.input, call.output))
    opsets = [helper.make_opsetid(*opset) for opset in node.opsets.items()]
    graph = helper.make_graph([call], "", next(ends), next(ends))
    return Parser(ModelFile(helper.make_model(graph, functions=[function], opset_imports=opsets)))


def _function(node: OnnxNode, inputs: Sequence[Tensor | None]) -> onnx.FunctionProto | None:
    schema = onnx.defs.get_schema(node.operator, node.opset, node.domain)
    if not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return schema.function_body if schema.has_function else None  # type: ignore[attr-defined]
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(at.dtype), [None] * at.ndim)
        if at
        else onnx.TypeProto()
        for at in inputs
    ]
    try:
        encoded = schema.get_context_dependent_function(  # type: ignore[attr-defined]
            as_proto(node).SerializeToString(), [declared.SerializeToString() for declared in types]
        )
    except (ValueError, RuntimeError):  # it has none for these types, or none without fixed sizes
        return None
    return onnx.FunctionProto.FromString(encoded) if encoded else None
