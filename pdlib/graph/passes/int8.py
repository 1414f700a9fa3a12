"""Rewrites the products of a fused graph to int8: u8 sources, s8 weights with a scale for each output channel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from pdlib.cpu.engine import fastest
from pdlib.cpu.onednn import faults
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.checks import RefuseNan
from pdlib.desc.attr import Attr
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.product import Product
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError, UnimplementedError
from pdlib.graph import ops
from pdlib.graph.constants import Stored, derived, leaves
from pdlib.graph.node import Node, Value
from pdlib.graph.rewriter import Replacement, Uses, rewrite
from pdlib.graph.sizes import hint
from pdlib.graph.trace import Ranges


class Grid(NamedTuple):
    """The values that u8 stands for: `scale * (code - zero)`."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        """The finest grid that covers a range around zero."""
        scale = float(np.float32(max((high - low) / 255, 1e-30)))
        return cls(scale, round(-low / scale))


@frozen
class _Weights:
    """How one product's weights are rounded. The first `leading` axes count output channels."""

    leading: int
    largest: int
    source: Grid

    def steps(self, weights: Array) -> Array:
        peaks = np.abs(weights).max(tuple(range(self.leading, weights.ndim)), keepdims=True, initial=0)
        if not np.isfinite(peaks).all():
            raise ArgumentError("weights: expected finite values in a quantised model, got NaN or inf")
        return np.asarray(np.maximum(peaks / self.largest, 1e-30))

    def codes(self, weights: Array) -> Array:
        return np.rint(weights / self.steps(weights))

    def scales(self, weights: Array) -> Array:
        return self.steps(weights).ravel() * self.source.scale

    def bias_less_zero(self, weights: Array, bias: Array) -> Array:
        """An inner product has no padding, so its source's zero point is a constant term."""
        return np.asarray(
            bias - self.source.zero * self.scales(weights) * self.codes(weights).sum(1, np.float64), np.float32
        )


def weights_of(node: Node) -> Stored | None:
    """The parameter by which a linear or convolution layer is known, or None for any other node."""
    if not isinstance(node.op, Product) or node.op.kind not in ("inner_product", "convolution"):
        return None
    source = node.inputs["weights"].source
    key = leaves(source)[0] if source else None
    return key if type(key) is not Stored else None


def to_int8(roots: Sequence[Value], ranges: Ranges) -> list[Value]:
    """The graph with each product in int8 whose weights are in `ranges`."""

    def quantise(node: Node, uses: Uses) -> Replacement:
        key = weights_of(node)
        if key is None or key not in ranges:
            return None
        rounding = _Weights(node.inputs["weights"].ndim - node.inputs["src"].ndim + 1, 127, Grid.over(*ranges[key]))
        largest = _largest_code(_int8_product(node, rounding))
        if not largest:
            return node.but("stays f32: it has no fast int8 kernel").outputs
        return _int8_product(node, evolve(rounding, largest=largest)).outputs

    return rewrite(roots, quantise) if ranges else list(roots)


def _largest_code(node: Node) -> int:
    """How large the weights may be so that the node's kernel cannot saturate, or 0 if it has no fast int8 kernel."""
    assert isinstance(node.op, Product)
    tensors = {**node.inputs, **node.outputs}
    mds = {
        name: MemoryDesc.from_layout(tuple(max(hint(size), 1) for size in value.shape), value.data_type)
        for name, value in tensors.items()
    }
    request = Request(node.op, node.prop_kind, mds, node.attr, epilogue=node.epilogue)
    try:
        kernel = fastest(request)
    except UnimplementedError:
        return 0
    return 0 if kernel.is_slow else 63 if faults.int8_weights_check(request, kernel.name) else 127


def _int8_product(node: Node, rounding: _Weights) -> Node:
    weights, op, channels = node.inputs["weights"], node.op, node.output.shape[1:2]
    assert weights.source is not None and isinstance(op, Product)
    inputs = {
        **node.inputs,
        "src": _quantised(node.inputs["src"], rounding.source),
        "weights": ops.from_source(derived(rounding.codes, weights.source), weights.shape, "s8"),
        "weights_scale": ops.from_source(derived(rounding.scales, weights.source), channels),
    }
    bias, zero_points = (inputs.get("bias") or ops.constant(np.zeros(channels, np.float32))).source, {}
    if rounding.source.zero and op.kind == "inner_product" and bias:
        inputs["bias"] = ops.from_source(derived(rounding.bias_less_zero, weights.source, bias), channels)
    elif rounding.source.zero:
        inputs["src_zero_point"], zero_points = ops.constant(np.array([rounding.source.zero], np.int32)), {"src": 0}
    attr = Attr(scales={"weights": op.output_channel_mask({})}, zero_points=zero_points)
    return node.but(f"int8 with {rounding.largest.bit_length() + 1}-bit weights", inputs=inputs, attr=attr)


def _quantised(value: Value, grid: Grid) -> Value:
    """`value`, rounded to the grid."""
    nans = ops.compute(lambda x: terms.where(terms.call("eq", x, x), 0, x), value)
    zero = ops.add(RefuseNan(), ops.reduce("sum", nans, None, keepdims=True))

    def codes(x: terms.Term, zero: terms.Term) -> terms.Term:
        return terms.cast(terms.call("clip", terms.call("rint", x / grid.scale) + (zero + grid.zero), 0, 255), "u8")

    return ops.compute(codes, value, zero)
