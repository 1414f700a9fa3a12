"""Matrix products and attention."""

import math

from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.checks import Shape, with_ndim
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.matmul import Matmul
from pdlib.errors import ShapeError
from pdlib.graph.node import Value
from pdlib.graph.ops.arithmetic import as_float, broadcast_to, common_type, elementwise, reduce
from pdlib.graph.ops.core import primitive
from pdlib.graph.ops.views import reshape, swap_axes, with_axes
from pdlib.graph.sizes import same


def linear(value: Value, weight: Value, bias: Value | None = None) -> Value:
    """`value @ weight.T + bias`, over the last axis."""
    if weight.ndim != 2 or value.shape[-1:] != weight.shape[1:]:
        raise ShapeError(f"input: expected a last axis that fits the weights {weight.shape}, got shape {value.shape}")
    rows = reshape(as_float(value), (math.prod(value.shape[:-1]), weight.shape[1]))
    result = primitive(InnerProduct(), {"src": rows, "weights": as_float(weight), "bias": bias})["dst"]
    return reshape(result, (*value.shape[:-1], weight.shape[0]))


def matmul(first: Value, second: Value) -> Value:
    """`np.matmul`. A constant matrix on the right makes it an inner product, whose weights are packed."""
    if not first.ndim or not second.ndim or first.shape[-1] != second.shape[-min(2, second.ndim)]:
        raise ShapeError(f"@: expected matching inner sizes, got shapes {first.shape} and {second.shape}")
    if second.ndim == 1:
        return reshape(matmul(first, reshape(second, (*second.shape, 1))), first.shape[:-1])
    data_type = common_type(first, second)
    if second.ndim == 2 and second.is_fixed and data_type == "f32":
        return linear(first, swap_axes(second))
    if first.ndim == 1:
        return reshape(matmul(with_axes(first, 2), second), (*second.shape[:-2], second.shape[-1]))
    if data_type == "f32":
        return primitive(Matmul(), {"src": as_float(first), "weights": as_float(second)})["dst"]
    # Exact, as one expression that never stores the products.
    rows, columns = reshape(first, (*first.shape, 1)), reshape(second, (*second.shape[:-2], 1, *second.shape[-2:]))
    return reduce("max" if data_type == "bool" else "sum", elementwise("mul", rows, columns), -2)


def attention(op: Attention, query: Value, key: Value, value: Value, mask: Value | None, leading: Shape) -> Value:
    """Attention over the last two axes. The axes before them broadcast to `leading`, whose last counts the heads.

    `key` and `value` may both have fewer heads, each of which serves a group of the query's.
    """
    outer, heads = with_ndim(leading, 1)[:-1], math.prod(leading[-1:])

    def in_four_axes(tensor: Value, may_broadcast: bool = False) -> Value:
        tensor = with_axes(tensor, len(outer) + 3)
        if may_broadcast and same(math.prod(tensor.shape[:-3]), 1):
            return reshape(tensor, (1, *tensor.shape[-3:]))
        return reshape(broadcast_to(tensor, (*outer, *tensor.shape[-3:])), (math.prod(outer), *tensor.shape[-3:]))

    query, key, value = (in_four_axes(tensor) for tensor in (query, key, value))
    groups = value.shape[1] if same(key.shape[1], 1) else key.shape[1]
    inputs = {
        name: broadcast_to(tensor, (tensor.shape[0], count, *tensor.shape[2:]), name)
        for name, tensor, count in [("query", query, heads), ("key", key, groups), ("value", value, groups)]
    }
    result = primitive(op, {**inputs, "mask": mask and in_four_axes(mask, may_broadcast=True)})["dst"]
    return reshape(result, (*leading, *result.shape[2:]))
