"""Rules that move a bias, a batch norm or an element-wise expression into the product before it."""

import math
from collections.abc import Container

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.checks import Shape, with_ndim
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.kinds.product import Product
from pdlib.graph import ops
from pdlib.graph.constants import derived
from pdlib.graph.node import Node, Value
from pdlib.graph.passes.fold import folded
from pdlib.graph.rewriter import Replacement, Rule, Uses
from pdlib.graph.sizes import same

_SUMS = (terms.source(0) + terms.source(1),), (terms.source(1) + terms.source(0),)


def _product_behind(value: Value, uses: Uses) -> Node | None:
    """The product that makes `value` for one reader alone, perhaps through a reshape."""
    if isinstance(value.node.op, Reshape) and uses[value] == 1:
        value = value.node.inputs["src"]
    node = value.node
    return (
        node if isinstance(node.op, Product) and uses[value] == 1 and not node.forward and not node.epilogue else None
    )


def _for_product(operand: Value, seen: Shape, product: Node) -> Value | None:
    """`operand`, which broadcasts to the product's result in the shape `seen`, for the result's own shape."""
    made, size = product.output.shape, math.prod(operand.shape)
    if same(made, seen):
        return operand
    if same(operand.shape, seen):
        return _reshaped(operand, made)
    is_row = same(size, 1) or (same(size, operand.shape[-1]) and same(size, made[-1]))
    return _reshaped(operand, with_ndim((size,), len(made))) if is_row else None


def _reshaped(value: Value, shape: Shape) -> Value:
    reshaped = ops.add(Reshape(shape), value)
    return (reshaped is not value and folded(reshaped.node)) or reshaped


def add_as_bias(node: Node, uses: Uses) -> Replacement:
    """A constant that is added to each channel becomes the bias."""
    if not isinstance(node.op, Expression) or node.op.results not in _SUMS:
        return None
    seen, values = node.output.shape, list(node.inputs.values())
    for result, addend in (values, values[::-1]):
        product = _product_behind(result, uses)
        if not product or not isinstance(product.op, InnerProduct | Convolution) or "bias" in product.inputs:
            continue
        bias, channels = addend.source and _for_product(addend, seen, product), product.output.shape[1]
        if bias and same(result.shape, seen) and same((bias.shape[1], math.prod(bias.shape)), (channels, channels)):
            inputs = {**product.inputs, "bias": _reshaped(bias, (channels,))}
            return ops.add(Reshape(seen), product.but("fused the addition as its bias", inputs=inputs).output)
    return None


@frozen
class _FoldedNorm:
    """The weights, or with `is_bias` the bias, of a product with the batch norm after it folded in."""

    epsilon: float
    channel_shape: Shape
    is_bias: bool

    def __call__(self, values: Array, scale: Array, shift: Array, mean: Array, variance: Array) -> Array:
        factor = (scale / np.sqrt(variance.astype(np.float64) + self.epsilon)).astype(np.float32)
        return (values - mean) * factor + shift if self.is_bias else values * factor.reshape(self.channel_shape)


def fold_batch_norm(node: Node, uses: Uses) -> Replacement:
    """A batch norm with fixed statistics moves into the weights and the bias."""
    if not isinstance(node.op, BatchNorm) or not node.op.use_global_stats or node.prop_kind != "forward_inference":
        return None
    product = _product_behind(node.inputs["src"], uses)
    if not product or product is not node.inputs["src"].node or not isinstance(product.op, InnerProduct | Convolution):
        return None
    given = {name: value for name, value in {**product.inputs, **node.inputs}.items() if name != "src"}
    if not all(value.source for value in given.values()):
        return None
    weights, channels = given["weights"], given["mean"].shape
    ones, zeros = (ops.constant(np.full(channels, number, np.float32)) for number in (1, 0))
    values = {"scale": ones, "shift": zeros, "bias": zeros} | given
    sources = {name: value.source for name, value in values.items() if value.source}
    leading = weights.ndim - product.inputs["src"].ndim + 1  # two axes count the channels where there are groups
    channel_shape = weights.shape[:leading] + (1,) * (weights.ndim - leading)
    norm, inputs = [sources[name] for name in ("scale", "shift", "mean", "variance")], dict(product.inputs)
    for name in ("weights", "bias"):
        function = _FoldedNorm(node.op.epsilon, channel_shape, name == "bias")
        inputs[name] = ops.from_source(derived(function, sources[name], *norm), values[name].shape)
    return product.but("fused batch norm, folded into the weights", inputs=inputs).output


def fuse_epilogues(spared_kinds: Container[str] = ()) -> Rule:
    """A rule that makes an element-wise expression the epilogue of a product that only it reads."""

    def fuse(node: Node, uses: Uses) -> Replacement:
        op = node.op
        if not isinstance(op, Expression) or op.axes or len(op.results) > 1 or node.output.data_type != "f32":
            return None
        if any(term.function == "index" for term in terms.in_order(op.results)):
            return None
        for result in node.inputs.values():
            product = _product_behind(result, uses)
            is_candidate = product and isinstance(product.op, Product) and product.op.kind not in spared_kinds
            if product and is_candidate and (fused := _with_epilogue(product, result, node, op)):
                return fused
        return None

    return fuse


def _with_epilogue(product: Node, result: Value, node: Node, op: Expression) -> Value | None:
    seen = node.output.shape
    if result.data_type != "f32" or not same(result.shape, seen):  # an epilogue's result has the product's type
        return None
    others = [value for value in node.inputs.values() if value is not result]
    operands = {
        f"operand_{at}": found for at, value in enumerate(others) if (found := _for_product(value, seen, product))
    }
    if len(operands) < len(others):
        return None
    order = [result, *others]
    sources = {at: terms.source(order.index(value), value.data_type) for at, value in enumerate(node.inputs.values())}
    (term,) = terms.substituted(op.results, sources)
    note = f"fused {terms.spelled([term], ['y', *operands].__getitem__)}"
    fused = product.but(note, inputs={**product.inputs, **operands}, epilogue=Epilogue(term, tuple(operands)))
    return ops.add(Reshape(seen), fused.output)
