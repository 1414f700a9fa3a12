"""The long tail of operators and types, through `onnx.reference`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from pdlib.desc.array_ops.foreign import OnnxReference
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, Error, UnimplementedError
from pdlib.graph import ops
from pdlib.onnx.graph import OnnxNode, TensorType
from pdlib.onnx.parser import declared_type
from pdlib.onnx.reference_faults import run_rightly
from pdlib.onnx.tensor import HELD, Boundary, Tensor


class _Form(NamedTuple):
    """What an evaluator depends on in a node. Inputs and outputs are named by position."""

    operator: str
    domain: str
    opsets: tuple[tuple[str, int], ...]
    are_given: tuple[bool, ...]
    output_count: int
    encoded: tuple[bytes, ...]

    def as_proto(self) -> onnx.NodeProto:
        inputs = [f"x{position}" if is_given else "" for position, is_given in enumerate(self.are_given)]
        outputs = [f"y{position}" for position in range(self.output_count)]
        proto = helper.make_node(self.operator, inputs, outputs, domain=self.domain)
        proto.attribute.extend(map(onnx.AttributeProto.FromString, self.encoded))
        return proto


def _form(node: OnnxNode) -> _Form:
    are_given = tuple(map(bool, node.inputs))
    return _Form(node.operator, node.domain, tuple(node.opsets.items()), are_given, len(node.outputs), node.encoded)


def as_proto(node: OnnxNode) -> onnx.NodeProto:
    """The node, with inputs and outputs that are named by position."""
    return _form(node).as_proto()


@lru_cache(1024)
def _evaluator(form: _Form, types: tuple[tuple[Any, int | None], ...]) -> Any:
    """`types` has each input's type and number of axes. One evaluator serves all sizes."""
    node = form.as_proto()
    inputs = [
        helper.make_value_info(name, onnx.TypeProto())
        if ndim is None
        else helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [None] * ndim)
        for name, (dtype, ndim) in zip(filter(None, node.input), types, strict=True)
    ]
    graph = helper.make_graph([node], "", inputs, [helper.make_value_info(at, onnx.TypeProto()) for at in node.output])
    # Imported on first use: it takes longer than loading most models, few of which need it.
    return import_module("onnx.reference").ReferenceEvaluator(graph, opsets=dict(form.opsets))


def is_defined(node: OnnxNode) -> bool:
    """Whether ONNX defines the operator at the node's opset."""
    return node.domain in node.opsets and onnx.defs.has(node.operator, node.opset, node.domain)


def is_implemented(node: OnnxNode) -> bool:
    """Whether `onnx.reference` has the operator."""
    try:
        _evaluator(_form(node), ((None, None),) * len(node.reads))
    except NotImplementedError:
        return False
    except Exception:  # it has the operator, and wants to know the types
        return True
    return True


def evaluate(node: OnnxNode, inputs: Sequence[Any]) -> list[Any]:
    """The node's outputs for real inputs."""
    try:
        with np.errstate(all="ignore"):
            return run_rightly(_run, node, inputs)
    except Error:
        raise
    except (NotImplementedError, ImportError) as error:
        raise UnimplementedError(f"{node.name}: onnx.reference lacks this form of it: {error}") from error
    except Exception as error:
        raise ArgumentError(f"{node.name}: onnx.reference refuses the node {node.label!r}: {error}") from error


def _run(node: OnnxNode, inputs: Sequence[Any]) -> list[Any]:
    feeds = {f"x{position}": array for position, array in enumerate(inputs) if node.inputs[position]}
    types = tuple((at.dtype, at.ndim) if isinstance(at, np.ndarray) else (None, None) for at in feeds.values())
    results = _evaluator(_form(node), types).run(None, feeds)
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


def traced(node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """The node as a step of the graph, which binds that to the sizes of its inputs."""
    unknown = {position: tensor for position, tensor in enumerate(inputs) if tensor and not tensor.is_known}
    if any(tensor.dtype not in HELD for tensor in unknown.values()):
        raise Boundary
    known = [tensor.contents() if tensor and tensor.is_known else None for tensor in inputs]
    types = _inferred(node, inputs)
    function = _with_known(node, known, {position: (at.dtype, at.ndim) for position, at in unknown.items()})
    op = OnnxReference(node.name, function, len(unknown), tuple(HELD[declared.dtype] for declared in types))
    sources = {name: tensor.value for name, tensor in zip(op.sources, unknown.values(), strict=True)}
    shapes: dict[str, Any] = {name: declared.shape for name, declared in zip(op.targets, types, strict=True)}
    values = ops.primitive(op, sources, **shapes).values()
    return [Tensor(declared.dtype, held=value) for declared, value in zip(types, values, strict=True)]


def _with_known(node: OnnxNode, known: list[Any], types: dict[int, Any]) -> Callable[..., list[Array]]:
    def function(*arrays: Array) -> list[Array]:
        inputs = list(known)
        for (position, (dtype, ndim)), array in zip(types.items(), arrays, strict=True):
            inputs[position] = array.astype(dtype).reshape(array.shape if ndim else ())  # a plan has no scalars
        return evaluate(node, inputs)

    return function


def _inferred(node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[TensorType]:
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
