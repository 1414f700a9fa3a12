"""Leaves, and the one way in which an op becomes a node."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.checks import MAX_NDIM, Shape, expect_ndim
from pdlib.desc.dtypes import Array, array_type
from pdlib.desc.op import Op
from pdlib.desc.request import inferred_shapes, tensor_names
from pdlib.graph.constants import Source, Stored, stored_copy
from pdlib.graph.node import Constant, Extent, Input, Node, Value
from pdlib.graph.sizes import is_fixed, same, settled
from pdlib.graph.trace import active


def new_input(shape: Shape, data_type: str = "f32") -> Value:
    """An array of the call."""
    return Node(Input(), {}, {"dst": (shape, data_type)}).output


def from_source(source: Source, shape: Shape, data_type: str = "f32") -> Value:
    """A constant value."""
    return Node(Constant(source), {}, {"dst": (shape, data_type)}).output


def stored(array: Stored) -> Value:
    """The one value of a stored array in this trace. Plans follow the array when it is replaced."""
    known = active().stored
    if array not in known:
        known[array] = from_source(array, array.state.shape, array_type(array.state.dtype))
    return known[array]


def constant(array: Array) -> Value:
    """A copy of an array whose type a graph has."""
    return from_source(stored_copy(np.asarray(array, order="C")), array.shape, array_type(array.dtype))


def extent(size: int, ndim: int = 0) -> Value:
    """A size as an s64, with `ndim` axes of one element."""
    size, shape = settled(size), (1,) * ndim
    if is_fixed([size]):
        return constant(np.full(shape, size, np.int64))
    return Node(Extent(size), {}, {"dst": (shape, "s64")}).output


def primitive(op: Op, inputs: Mapping[str, Value | None], **outputs: Shape | bool) -> Mapping[str, Value]:
    """The outputs of a new node. `outputs` has the shapes that cannot be inferred, and True for optional tensors."""
    trace, given = active(), {name: value for name, value in inputs.items() if value is not None}
    prop_kind = "forward_training" if trace.has_gradients and "forward" in op.passes else "forward_inference"
    names = tensor_names(op, prop_kind, [*given, *(name for name, shape in outputs.items() if shape is not False)])
    known = {name: shape for name, shape in outputs.items() if not isinstance(shape, bool)}
    shapes = inferred_shapes(op, {name: value.shape for name, value in given.items()} | known)
    given = {name: _in_shape(value, shapes[name]) for name, value in given.items()}
    described: Any = given  # a value has the `data_type` that is asked of a descriptor here
    types = {name: (shapes[name], op.default_type(name, described)) for name in names if name not in given}
    for name, (shape, _) in types.items():
        expect_ndim(name, shape, 0, MAX_NDIM)
    if prop_kind == "forward_training" and op.may_have_workspace:
        types["workspace"] = (), "u8"  # its kernel knows its size
    return Node(op, given, types, trace.label, prop_kind, precision=trace.precision).outputs


def _in_shape(value: Value, shape: Shape) -> Value:
    return value if len(shape) == value.ndim else add(Reshape(shape), value)


def add(op: ArrayOp, *inputs: Value | int, shape: Shape | None = None) -> Value:
    """The first output of an array op. See `Apply`. A reshape takes the place of one before it."""
    names, ndim = list(op.tensors), max((value.ndim for value in inputs if isinstance(value, Value)), default=0)
    values = [value if isinstance(value, Value) else extent(value, ndim) for value in inputs]
    if isinstance(op, Reshape):
        if isinstance(values[0].node.op, Reshape) and not same(op.shape, values[0].shape):
            values[0] = values[0].node.inputs["src"]
        if same(op.shape, values[0].shape):
            return values[0]
    outputs = {} if shape is None else {names[len(values)]: shape}
    return next(iter(primitive(op, dict(zip(names, values, strict=False)), **outputs).values()))
