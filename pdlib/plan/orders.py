"""Which order of axes each tensor of a step has in memory. A plan decides this once, for every size."""

import math
from collections.abc import Mapping, Sequence

from pdlib.desc.array_ops.views import Reshape, Transpose
from pdlib.desc.op import Op
from pdlib.graph.node import Node, Value
from pdlib.graph.sizes import hint, same
from pdlib.plan.layout import Layout, Order, c_order, channels_last

# A network that stays channels-last through these needs no reorders.
_WINDOWED = ("convolution", "deconvolution", "pooling", "lrn")
_IN_C_ORDER = ("inner_product", "matmul", "rnn", "random")
_WRITE_IN_C_ORDER = ("gather", "scatter", "running_sum")
_RNN_MATRICES = {"weights_layer": (0, 1, 3, 4, 2), "weights_iter": (0, 1, 3, 4, 2)}


def role(op: Op, name: str) -> str:
    """ "data", "weights" or "vector". An epilogue's operand is data."""
    declared = op.tensor(name)
    return declared.role if declared else "data"


def required_order(node: Node, name: str, ndim: int) -> Order | None:
    """The order in which the node's kernel must get a tensor, without gaps. None if any strides will do."""
    op = node.op
    assert isinstance(op, Op)
    if op.kind == "rnn" and node.forward and name in _RNN_MATRICES:
        return _RNN_MATRICES[name]  # going backward oneDNN reads weights in PyTorch's own order
    if op.kind in _WINDOWED and role(op, name) == "data":
        return channels_last(ndim)
    is_plain = op.kind in _IN_C_ORDER or role(op, name) != "data" or (op.kind in _WRITE_IN_C_ORDER and name == "dst")
    return c_order(ndim) if is_plain else None


def input_order(node: Node, name: str, layout: Layout) -> Order | None:
    """The order into which an input that lies in `layout` has to be brought, or None if it serves as it is."""
    op, ndim = node.op, len(layout.shape)
    assert isinstance(op, Op)
    is_dense = layout.is_dense_in(layout.order)
    is_factor = (name == "weights" and op.kind == "inner_product") or (
        op.kind == "matmul" and name in ("src", "weights")
    )
    is_batch_first = name == "src_layer" and node.prop_kind == "forward_inference" and layout.order == (1, 0, 2)
    is_read_by_a_reorder = role(op, name) == "weights" and not (op.kind == "rnn" and node.forward)
    if is_dense and (is_factor or is_batch_first or is_read_by_a_reorder):
        return layout.order
    if op.kind == "attention" and not same(layout.strides[-1], 1) and not same(layout.shape[-1], 1):
        return c_order(ndim)  # its kernel reads rows without gaps
    return required_order(node, name, ndim) or (layout.order if op.kind == "reorder" else None)


def output_order(node: Node, name: str, inputs: Mapping[str, Layout], wanted: Order | None) -> Order:
    """The required order, or else the one that a reader wants, or else that of the largest input."""
    ndim = node.outputs[name].ndim
    if isinstance(node.op, Op) and node.op.kind == "attention" and name != "statistics":
        order = wanted or inputs["query" if name == "dst" else name.removeprefix("diff_")].order
        return order if order[-1] == 3 else c_order(4)
    alike = (layout for layout in inputs.values() if len(layout.shape) == ndim)
    leader = max(alike, key=lambda layout: (len(layout.long_axes), hint(math.prod(layout.shape))), default=None)
    return required_order(node, name, ndim) or wanted or (leader.order if leader else c_order(ndim))


def wanted_orders(nodes: Sequence[Node], results: Sequence[Value]) -> dict[Value, Order]:
    """For each value the order that its first demanding reader wants, so that it can be written that way at once."""
    wanted = {value: c_order(value.ndim) for value in results}
    for node in reversed(nodes):
        order = wanted.get(node.output)
        if isinstance(node.op, Transpose) and order:
            wanted[node.inputs["src"]] = tuple(node.op.axes[axis] for axis in order)
        elif isinstance(node.op, Reshape) and order == c_order(node.output.ndim):
            wanted[node.inputs["src"]] = c_order(node.inputs["src"].ndim)
        elif isinstance(node.op, Op):
            orders = {value: required_order(node, name, value.ndim) for name, value in node.inputs.items()}
            wanted |= {value: order for value, order in orders.items() if order}
            if node.op.kind == "attention" and "mask" in node.inputs:
                wanted[node.inputs["mask"]] = c_order(4)  # a bias looked up by position comes with its heads innermost
    return wanted
