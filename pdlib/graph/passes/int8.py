"""Rewrites products to int8 on a fixed grid: u8 sources, s8 weights with a scale for each output channel."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from pdlib.cpu.onednn import faults
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.checks import RefuseNan
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.attr import Attr
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.product import Product
from pdlib.graph import ops
from pdlib.graph.constants import derived
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.likely import likely_kernel
from pdlib.graph.passes.schemes import (
    GRID,
    LARGEST_CODE,
    Schemes,
    balanced_codes,
    channel_codes,
    channel_steps,
    name_of,
    weights_of,
)
from pdlib.graph.rewriter import use_counts, with_inputs
from pdlib.graph.sizes import same
from pdlib.graph.trace import active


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
        return channel_steps(weights, self.leading, self.largest)

    def codes(self, weights: Array) -> Array:
        # `quantize` has balanced the codes already, but dropping a bit undoes that.
        is_balanced = self.largest < LARGEST_CODE and weights.ndim > 2
        return (balanced_codes if is_balanced else channel_codes)(weights, self.leading, self.largest)

    def scales(self, weights: Array) -> Array:
        return self.steps(weights).ravel() * self.source.scale

    def bias_less_zero(self, weights: Array, bias: Array) -> Array:
        """An inner product has no padding, so its source's zero point is a constant term."""
        return np.asarray(
            bias - self.source.zero * self.scales(weights) * self.codes(weights).sum(1, np.float64), np.float32
        )


def to_int8(roots: Sequence[Value], schemes: Schemes) -> list[Value]:
    """The graph with each product in int8 whose scheme is a grid. Between two of them, values stay u8."""
    grids = {key: Grid.over(*scheme) for key, scheme in schemes.items() if name_of(scheme) == GRID}
    if not grids:
        return list(roots)
    nodes, trace = ordered(roots), active()
    asked = {node: grids[key] for node in nodes if (key := weights_of(node)) and key in grids}
    products = {node: found for node, grid in asked.items() if (found := _rounding(node, grid))}
    narrow, new = _made_as_u8(nodes, roots, products), dict[Value, Value]()
    quantised = cache(_quantised)
    for old in nodes:
        node, trace.label = with_inputs(old, new), old.label
        if old in products:
            source = node.inputs["src"]
            source = source if old.inputs["src"] in narrow else quantised(source, products[old].source)
            node = _int8_product(node, source, products[old]).but(epilogue=_epilogue(old, narrow))
        elif old in asked:
            node = node.but("stays f32: it has no fast int8 kernel")
        if old.output in narrow:
            node = node.but(types={"dst": (old.output.shape, "u8")})
        if node is not old:
            new |= zip(old.outputs.values(), node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]


def _made_as_u8(nodes: Sequence[Node], roots: Sequence[Value], products: Mapping[Node, _Weights]) -> dict[Value, Grid]:
    """The values that are written as u8 in the first place, because only int8 products read them."""
    uses, sources = use_counts(nodes, roots), {node.inputs["src"] for node in products}
    readers: dict[Value, list[Grid | None]] = defaultdict(list)  # an epilogue takes any grid
    for node, rounding in products.items():
        readers[node.inputs["src"]].append(rounding.source)
        for operand in _operands(node):
            readers[operand].append(None)

    def makers(value: Value) -> list[Value]:
        node = value.node
        if node in products:
            # u8 would hide a NaN from an operand that nothing else checks.
            is_safe = all(operand in sources or operand.node in products for operand in _operands(node))
            return [value] if is_safe else []
        # Rounding keeps the order of values, so it may come before a maximum.
        if isinstance(node.op, Pooling) and node.op.algorithm == "max" and uses[node.inputs["src"]] == 1:
            return [*before, value] if (before := makers(node.inputs["src"])) else []
        return []

    narrow: dict[Value, Grid] = {}
    for value, wanted in readers.items():
        grids = [grid for grid in set(wanted) if grid]
        if len(wanted) == uses[value] and len(grids) == 1 and not grids[0].zero:
            narrow |= dict.fromkeys(makers(value), grids[0])
    return narrow


def _operands(node: Node) -> list[Value]:
    return [node.inputs[name] for name in node.epilogue.operands] if node.epilogue else []


def _epilogue(node: Node, narrow: Mapping[Value, Grid]) -> Epilogue | None:
    """The node's epilogue, for the operands and the result that are u8. A store rounds and clamps by itself."""
    epilogue = node.epilogue or Epilogue(terms.source(0))
    sources = {0: terms.source(0)}
    for position, value in enumerate(_operands(node), 1):
        sources[position] = terms.source(position, value.data_type)
        if value in narrow:
            sources[position] = terms.cast(terms.source(position, "u8"), "f32") * narrow[value].scale
    (term,) = terms.substituted([epilogue.term], sources)
    if node.output in narrow:
        term = (term.arguments[0] if term.function == "relu" else term) * (1 / narrow[node.output].scale)
    return None if term is terms.source(0) else evolve(epilogue, term=term)


def _rounding(node: Node, grid: Grid) -> _Weights | None:
    """How to round the node's weights, or None if it has no fast int8 kernel."""
    source = node.inputs["src"]
    rounding = _Weights(node.inputs["weights"].ndim - source.ndim + 1, LARGEST_CODE, grid)
    if not (found := likely_kernel(_int8_product(node, ops.new_input(source.shape, "u8"), rounding))):
        return None
    request, kernel = found
    return evolve(rounding, largest=63) if faults.int8_weights_check(request, kernel.name) else rounding


def _int8_product(node: Node, source: Value, rounding: _Weights) -> Node:
    weights, op, channels = node.inputs["weights"], node.op, node.output.shape[1:2]
    assert weights.source is not None and isinstance(op, Product)
    inputs = {
        **node.inputs,
        "src": source,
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
    x, axes = terms.source(0), tuple(axis for axis, size in enumerate(value.shape) if not same(size, 1))
    nans = terms.where(terms.call("eq", x, x), 0, x)
    zero = ops.add(RefuseNan(), ops.add(Expression(1, (terms.call("sum", nans) if axes else nans,), axes), value))

    def codes(x: terms.Term, zero: terms.Term) -> terms.Term:
        return terms.cast(terms.call("clip", terms.call("rint", x / grid.scale) + (zero + grid.zero), 0, 255), "u8")

    return ops.compute(codes, value, zero)
