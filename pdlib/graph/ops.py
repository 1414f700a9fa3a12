"""Builds the nodes of a trace. Each function checks its shapes at once, so that errors point at the caller's line."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pdlib.desc import post_ops
from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, axis_index, broadcast, integer
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.reduction import Reduction, axis_tuple
from pdlib.desc.kinds.variadic import MAX_SOURCES, Concat
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Op
from pdlib.desc.request import Request, forward_request
from pdlib.errors import ShapeError
from pdlib.graph import host
from pdlib.graph.constants import Source, Stored, stored_copy
from pdlib.graph.node import Constant, Host, Node, Reshape, Slice, Transpose, Value, View
from pdlib.graph.trace import active
from pdlib.graph.tree import as_f32

COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")


def from_source(source: Source, shape: Shape, data_type: str = "f32") -> Value:
    """A constant value."""
    return Node(Constant(source), {}).output(shape, data_type=data_type)


def constant(values: Any, name: str = "constant") -> Value:
    """A stored array, or a copy of anything that NumPy can turn into floats."""
    if isinstance(values, Stored):
        return active().stored.setdefault(values, from_source(values, values.state.array.shape))
    array = as_f32(name, values)
    value = from_source(stored_copy(array), array.shape)
    value.is_bool = np.asarray(values).dtype == np.bool_
    return value


def request_for(op: Op, prop_kind: str, inputs: dict[str, Value], attr: Attr | None = None, **outputs: Any) -> Request:
    """The checked request of a node, with every format open."""
    mds = {name: MemoryDesc(value.shape or (1,), value.data_type) for name, value in inputs.items() if op.tensor(name)}
    return forward_request(op, prop_kind, mds | outputs, attr)


def primitive(op: Op, inputs: dict[str, Value | None], **outputs: Any) -> dict[str, Value]:
    """A node that runs a oneDNN kind. `outputs` describes those that cannot be inferred or are optional."""
    trace, given = active(), {name: value for name, value in inputs.items() if value is not None}
    prop_kind = "forward_training" if trace.training and "forward" in op.passes else "forward_inference"
    request = request_for(op, prop_kind, given, **outputs)
    shaped = {name: reshape(value, request.mds[name].shape) for name, value in given.items()}
    node = Node(op, shaped, trace.label, request)
    return {name: node.output(request.mds[name].shape, name, request.mds[name].data_type) for name in request.writes}


def on_host(function: Callable[..., None], shape: Shape, *inputs: Value, **options: Any) -> Value:
    """A node that runs in NumPy. See `Host`."""
    named = {f"src_{index}": value for index, value in enumerate(inputs)}
    return Node(Host(function, shape, **options), named, active().label).output(shape)


def mended(function: Callable[..., None], result: Value, *inputs: Value, scalars: tuple[Any, ...] = ()) -> Value:
    """`result` after `function` has put back the NaNs that oneDNN's kernel dropped."""
    return on_host(function, result.shape, result, *inputs, scalars=scalars, in_place=True, gradient=unchanged)


def unchanged(node: Node, gradient: Value) -> dict[str, Value]:
    """The gradient rule of a NumPy step that passes its first input on."""
    return {"src_0": gradient}


def _view(op: View, value: Value, shape: Shape) -> Value:
    return Node(op, {"src": value}, active().label).output(shape, data_type=value.data_type, is_bool=value.is_bool)


def reshape(value: Value, shape: Sequence[int]) -> Value:
    """`np.reshape`."""
    sizes, size = [integer("shape", item, -1) for item in shape], math.prod(value.shape)
    known = math.prod(item for item in sizes if item != -1)
    if sizes.count(-1) == 1 and known:
        sizes[sizes.index(-1)] = size // known
    if -1 in sizes or math.prod(sizes) != size:
        raise ShapeError(f"shape: expected {size} elements as in {value.shape}, got {tuple(shape)}")
    return value if tuple(sizes) == value.shape else _view(Reshape(tuple(sizes)), value, tuple(sizes))


def transpose(value: Value, axes: Sequence[int]) -> Value:
    """`np.transpose`."""
    order = tuple(axis_index("axes", axis, value.ndim) for axis in axes)
    if sorted(order) != list(range(value.ndim)):
        raise ShapeError(f"axes: expected each of the {value.ndim} axes of {value.shape} once, got {tuple(axes)}")
    if order == tuple(range(value.ndim)):
        return value
    return _view(Transpose(order), value, tuple(value.shape[axis] for axis in order))


def swap_axes(value: Value, first: int = -1, second: int = -2) -> Value:
    """`np.swapaxes`."""
    axes = list(range(value.ndim))
    first, second = (axis_index("axis", axis, value.ndim) for axis in (first, second))
    axes[first], axes[second] = second, first
    return transpose(value, axes)


def narrow(value: Value, axis: int, start: int, stop: int) -> Value:
    """The part of `value` from `start` to `stop` along `axis`."""
    shape = (*value.shape[:axis], max(stop - start, 0), *value.shape[axis + 1 :])
    starts = tuple(start if other == axis else 0 for other in range(value.ndim))
    return value if shape == value.shape else _view(Slice(starts, shape), value, shape)


def take(value: Value, indices: Value, axis: int = 0, name: str = "indices") -> Value:
    """`np.take`, for indices from 0."""
    integer(f"the size that {name} picks from", value.shape[axis], high=host.MAX_INDEXED)
    shape = (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :])
    taken = on_host(host.take, shape, value, indices, scalars=(axis, name), gradient=_take_gradient)
    taken.is_bool = value.is_bool
    return taken


def _take_gradient(node: Node, gradient: Value) -> dict[str, Value]:
    assert isinstance(node.op, Host)
    value, indices = node.inputs.values()
    return {"src_0": on_host(host.add_at, value.shape, gradient, indices, scalars=node.op.scalars[:1])}


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    """`np.concatenate`."""
    if not values:
        raise ShapeError("arrays: expected at least one to join, got none")
    if len(values) > MAX_SOURCES:
        starts = range(0, len(values), MAX_SOURCES)
        return concatenate([concatenate(values[start : start + MAX_SOURCES], axis) for start in starts], axis)
    op = Concat(len(values), axis_index("axis", axis, values[0].ndim))
    joined = values[0] if len(values) == 1 else primitive(op, dict(zip(op.sources, values, strict=True)))["dst"]
    joined.is_bool = all(value.is_bool for value in values)
    return joined


def eltwise(algorithm: str, value: Value, alpha: float | None = None, beta: float | None = None) -> Value:
    """A oneDNN element-wise function, made to keep NaN."""
    if algorithm == "relu" and not alpha:
        algorithm, alpha = post_ops.NAN_KEEPING_RELU.algorithm, post_ops.NAN_KEEPING_RELU.alpha
    drops_nan = algorithm in ("exp", "clip_v2", "hardsigmoid")
    # Where the gradient follows from the result, the source need not be kept and the op can be fused.
    if active().training and algorithm + post_ops.USE_DST in post_ops.ELTWISE_DEFAULTS and (alpha or 0) >= 0:
        algorithm += post_ops.USE_DST
    result = reshape(primitive(Eltwise(post_ops.Eltwise(algorithm, alpha, beta)), {"src": value})["dst"], value.shape)
    return mended(host.keep_nan, result, value) if drops_nan else result


def linear_map(value: Value, scale: float, shift: float = 0.0) -> Value:
    """`scale * value + shift`."""
    with np.errstate(over="ignore"):
        return eltwise("linear", value, float(np.float32(scale)), float(np.float32(shift)))


def binary(algorithm: str, first: Value, second: Value) -> Value:
    """A oneDNN binary function, with NumPy's broadcasting."""
    shape = broadcast("the second operand", first.shape, second.shape)
    if algorithm in ("add", "mul") and math.prod(first.shape) < math.prod(second.shape):
        first, second = second, first  # oneDNN broadcasts only its second source quickly
    result = reshape(primitive(Binary(algorithm), {"src_0": first, "src_1": second})["dst"], shape)
    if algorithm in COMPARISONS:
        result = mended(host.compare_nan, result, first, second, scalars=(algorithm == "ne",))
        result.is_bool = True
    return result


def logical(function: np.ufunc, *masks: Value) -> Value:
    """One of NumPy's logical functions, of masks."""
    shape = broadcast("the second operand", masks[0].shape, masks[-1].shape)
    result = on_host(host.logical, shape, *masks, scalars=(function,))
    result.is_bool = True
    return result


def linear(value: Value, weight: Value, bias: Value | None = None) -> Value:
    """`value @ weight.T + bias`, over the last axis."""
    if weight.ndim != 2 or value.shape[-1:] != weight.shape[1:]:
        raise ShapeError(f"input: expected a last axis that fits the weights {weight.shape}, got shape {value.shape}")
    rows = reshape(value, (math.prod(value.shape[:-1]), value.shape[-1]))
    result = primitive(InnerProduct(), {"src": rows, "weights": weight, "bias": bias})["dst"]
    return reshape(result, (*value.shape[:-1], weight.shape[0]))


def matmul(first: Value, second: Value) -> Value:
    """`np.matmul`. A constant matrix on the right makes it an inner product, whose weights are packed."""
    if not first.ndim or not second.ndim or first.shape[-1] != second.shape[-min(2, second.ndim)]:
        raise ShapeError(f"@: expected matching inner sizes, got shapes {first.shape} and {second.shape}")
    if second.ndim == 1:
        return reshape(matmul(first, reshape(second, (*second.shape, 1))), first.shape[:-1])
    if second.ndim == 2 and second.is_fixed:
        return linear(first, swap_axes(second))
    if first.ndim == 1:
        return reshape(matmul(reshape(first, (1, *first.shape)), second), (*second.shape[:-2], second.shape[-1]))
    return primitive(Matmul(), {"src": first, "weights": second})["dst"]


def reduce(algorithm: str, value: Value, axis: int | Sequence[int] | None, keepdims: bool = False) -> Value:
    """`np.sum` or `np.mean`."""
    axes = axis_tuple(axis, value.ndim)
    if any(value.shape[item] != 1 for item in axes):
        value = primitive(Reduction(algorithm, axes), {"src": value})["dst"]
    elif value.is_bool:
        value = linear_map(value, 1)  # a count, and no longer a mask
    return value if keepdims else reshape(value, [size for item, size in enumerate(value.shape) if item not in axes])


def zeros(shape: Shape) -> Value:
    """A constant of zeros."""
    return constant(np.zeros(shape, np.float32))
