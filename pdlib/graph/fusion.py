"""Rewrites that make a graph cheaper and leave its results alone. Each looks at one node and the node before it."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from pdlib.desc import post_ops
from pdlib.desc.attr import MAX_POST_OPS, Attr
from pdlib.desc.checks import Shape, with_ndim
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.product import Product
from pdlib.desc.kinds.variadic import Concat
from pdlib.errors import UnimplementedError
from pdlib.graph import ops
from pdlib.graph.constants import Derived, Source
from pdlib.graph.node import Constant, Host, Node, Reshape, Value, View, ordered
from pdlib.graph.selection import select

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_LARGEST_FOLD = 100  # terms: constants are evaluated by recursion, a shared one as often as it is used


@frozen
class _Join:
    axis: int

    def __call__(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


@frozen
class _LinearMap:
    function: post_ops.Eltwise

    def __call__(self, array: Array) -> Array:
        return array * self.function.alpha + self.function.beta


@frozen
class _FoldedNorm:
    """The weights, or with `is_bias` the bias, of a product with the batch norm after it folded in."""

    epsilon: float
    channel_shape: Shape
    is_bias: bool

    def __call__(self, values: Array, scale: Array, shift: Array, mean: Array, variance: Array) -> Array:
        factor = (scale / np.sqrt(variance.astype(np.float64) + self.epsilon)).astype(np.float32)
        return (values - mean) * factor + shift if self.is_bias else values * factor.reshape(self.channel_shape)


def fold_constants(roots: Sequence[Value]) -> None:
    """Turn views and arithmetic of constants into constants, which are computed when the weights change."""
    terms: Counter[Node] = Counter()
    for node in ordered(roots):
        sources = tuple(value.source for value in node.inputs.values() if value.source)
        count = 1 + sum(terms[value.node] for value in node.inputs.values())
        if sources and len(sources) == len(node.inputs) and count < _LARGEST_FOLD and (function := _in_numpy(node)):
            node.op, node.inputs, node.request, terms[node] = Constant(Derived(function, sources)), {}, None, count


def _in_numpy(node: Node) -> Any:
    match node.op:
        case Binary(algorithm):
            return _ARITHMETIC.get(algorithm)
        case Eltwise(function) if function.algorithm == "linear" and not node.forward:
            return _LinearMap(function)
        case Concat(axis=axis):
            return _Join(axis)
    return node.op if isinstance(node.op, View | Host) else None


def fuse(roots: Sequence[Value]) -> None:
    """Merge biases, batch norms, activations and element-wise operands into the primitive before them."""
    nodes = ordered(roots)
    uses = Counter([*roots, *(value for node in nodes for value in node.inputs.values())])
    for node in nodes:
        if node.forward or not isinstance(node.op, Eltwise | Binary | BatchNorm):
            continue
        is_symmetric = isinstance(node.op, Binary) and node.op.algorithm in ("add", "mul")
        for name in ("src_0", "src_1") if is_symmetric else list(node.inputs)[:1]:
            if _merge(node, name, uses):
                break


def _merge(node: Node, name: str, uses: Counter[Value]) -> bool:
    """Merge `node` into the primitive that makes its input `name`, looking through reshapes."""
    value, result = node.inputs[name], node.outputs["dst"]
    made = value
    while isinstance(made.node.op, Reshape) and uses[made] == 1:
        made = made.node.inputs["src"]
    before = made.node
    if uses[made] != 1 or value.shape != result.shape or before.forward or not isinstance(before.op, Product | Binary):
        return False
    if isinstance(node.op, BatchNorm):
        merged = made is value and _fold_norm(before, node, node.op)
    else:
        other = next((operand for key, operand in node.inputs.items() if key != name), None)
        operand = other and _operand_for(made.shape, value.shape, other)
        merged = (other is None or operand is not None) and _absorb(before, node, operand)
    if merged:
        result.node, value.node.outputs["dst"] = value.node, result
    return merged


def _operand_for(made: Shape, seen: Shape, operand: Value) -> Value | None:
    """`operand`, which broadcasts to `seen`, for the same elements in the shape `made`."""
    size = math.prod(operand.shape)
    if made == seen:
        return operand
    if operand.shape == seen:
        shape = made
    elif size == 1 or size == operand.shape[-1] == made[-1]:
        shape = with_ndim((size,), len(made))
    else:
        return None
    reshaped = ops.reshape(operand, shape)
    fold_constants([reshaped] if operand.source else [])
    return reshaped


def _absorb(before: Node, node: Node, operand: Value | None) -> bool:
    assert before.request is not None
    chain = before.request.attr.post_ops
    if isinstance(node.op, Eltwise):
        return _rewrite(before, {}, (*chain, node.op.function), _activation_name(node.op.function))
    assert isinstance(node.op, Binary) and operand is not None
    if node.op.algorithm == "add" and not chain and "bias" not in before.inputs and _is_bias(before, operand):
        bias = ops.reshape(operand, (math.prod(operand.shape),))
        fold_constants([bias])
        return _rewrite(before, {"bias": bias}, (), "the addition as its bias")
    post_op = post_ops.Binary(node.op.algorithm, operand.shape, f"operand_{len(chain)}")
    return _rewrite(before, {post_op.name: operand}, (*chain, post_op), node.op.algorithm)


def _activation_name(function: post_ops.Eltwise) -> str:
    name = function.algorithm.removesuffix(post_ops.USE_DST)
    return "relu" if post_ops.Eltwise(name, function.alpha, function.beta) == post_ops.NAN_KEEPING_RELU else name


def _is_bias(before: Node, operand: Value) -> bool:
    if not isinstance(before.op, InnerProduct | Convolution) or operand.source is None:
        return False
    return operand.shape[1] == math.prod(operand.shape) == before.outputs["dst"].shape[1]


def _fold_norm(before: Node, norm: Node, op: BatchNorm) -> bool:
    assert before.request is not None
    if not isinstance(before.op, InnerProduct | Convolution) or not op.use_global_stats or before.request.attr.post_ops:
        return False
    weights, channels = before.inputs["weights"], norm.inputs["mean"].shape
    vectors = {"scale": ops.constant(np.ones(channels)), "shift": ops.zeros(channels), "bias": ops.zeros(channels)}
    values = vectors | before.inputs | norm.inputs
    sources: list[Source | None] = [
        values[name].source for name in ("weights", "bias", "scale", "shift", "mean", "variance")
    ]
    if any(source is None for source in sources):
        return False
    leading = weights.ndim - before.inputs["src"].ndim + 1  # two axes count the channels where there are groups
    folded = partial(_FoldedNorm, op.epsilon, weights.shape[:leading] + (1,) * (weights.ndim - leading))
    rest: Any = sources
    inputs = {
        "weights": ops.from_source(Derived(folded(False), (rest[0], *rest[2:])), weights.shape),
        "bias": ops.from_source(Derived(folded(True), tuple(rest[1:])), channels),
    }
    return _rewrite(before, inputs, (), "batch norm, folded into the weights")


def _rewrite(node: Node, inputs: dict[str, Value], chain: tuple[post_ops.PostOp, ...], what: str) -> bool:
    """Give `node` more inputs and the post-ops `chain`, unless that leaves it without a fast kernel."""
    assert node.request is not None
    if len(chain) > MAX_POST_OPS:
        return False
    attr: Attr = evolve(node.request.attr, post_ops=chain)
    request = ops.request_for(node.request.op, node.request.prop_kind, node.inputs | inputs, attr)
    try:
        is_fast = not chain or not select(request, {}).choice.is_slow
    except UnimplementedError:
        is_fast = False
    if is_fast:
        node.request, node.inputs = request, node.inputs | inputs
    node.notes.append(f"fused {what}" if is_fast else f"{what} not fused: it would reach a slow kernel")
    return is_fast
