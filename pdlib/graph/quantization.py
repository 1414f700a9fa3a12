"""Rewrites the products of a fused graph to int8: u8 sources, s8 weights with a scale for each output channel."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from pdlib.cpu.onednn import faults
from pdlib.desc import post_ops
from pdlib.desc.attr import MAX_POST_OPS, Attr
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.product import Product
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError, UnimplementedError
from pdlib.graph import host, ops
from pdlib.graph.constants import Derived, Stored, leaves, stored_copy
from pdlib.graph.node import Host, Node, Value, ordered
from pdlib.graph.parameter import Parameter
from pdlib.graph.selection import select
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
        return np.asarray(bias - self.source.zero * self.scales(weights) * self.codes(weights).sum(1, np.float64))


def weights_of(node: Node) -> Stored | None:
    """The parameter by which a linear or convolution layer is known, or None for any other node."""
    if node.request is None or node.request.kind not in ("inner_product", "convolution"):
        return None
    source = node.inputs["weights"].source
    key = source and leaves(source)[0]
    return key if isinstance(key, Parameter) else None


def to_int8(roots: Sequence[Value], ranges: Ranges) -> None:
    """Quantise each product whose weights are in `ranges`. Between two of them, values stay u8."""
    if ranges:
        _Rewriter(roots, ranges).run()


class _Rewriter:
    def __init__(self, roots: Sequence[Value], ranges: Ranges) -> None:
        nodes = ordered(roots)
        grids = {node: Grid.over(*ranges[key]) for node in nodes if (key := weights_of(node)) and key in ranges}
        self._products = {node: found for node, grid in grids.items() if (found := _rounding(node, grid))}
        self._users: dict[Value, list[tuple[Node | None, str]]] = defaultdict(list, {at: [(None, "")] for at in roots})
        for node in nodes:
            for name, value in node.inputs.items():
                self._users[value].append((node, name))
        self._made_as_u8: dict[Value, tuple[Value, Grid]] = {}
        self._converted: dict[tuple[Value, Grid], Value] = {}

    def run(self) -> None:
        """Sources come first, since they decide which results and operands are u8."""
        sources = {node: self._as_u8(node.inputs["src"], at.source) for node, at in self._products.items()}
        for node, rounding in self._products.items():
            self._rewrite(node, sources[node], rounding)

    def _as_u8(self, value: Value, grid: Grid) -> Value:
        if (value, grid) not in self._converted:
            is_wanted_as_u8 = all(self._takes_u8(user, name, grid) for user, name in self._users[value])
            made = self._make_as_u8(value, grid) if is_wanted_as_u8 and not grid.zero else None
            self._converted[value, grid] = made or _quantised(value, grid)
        return self._converted[value, grid]

    def _takes_u8(self, user: Node | None, name: str, grid: Grid) -> bool:
        if user not in self._products or user is None or user.request is None:
            return False
        addends = [post_op.name for post_op in user.request.attr.operands if post_op.algorithm == "add"]
        return name in addends or (name == "src" and self._products[user].source == grid)

    def _make_as_u8(self, value: Value, grid: Grid) -> Value | None:
        """Have `value` written as u8 in the first place, where its maker can do that."""
        maker, made = value.node, None
        if maker in self._products:
            made, value.data_type = value, "u8"
        elif isinstance(maker.op, Host) and maker.op.function is host.max_pool_nan:
            # Rounding keeps the order of values, so it may come before a maximum.
            pool, source = maker.inputs["src_0"].node, maker.inputs["src_1"]
            if pool.request and len(self._users[source]) == 2 and (codes := self._make_as_u8(source, grid)):
                made = ops.primitive(pool.request.op, {"src": codes})["dst"]
                made.node.label = pool.label
        if made:
            self._made_as_u8[value] = made, grid
        return made

    def _rewrite(self, node: Node, source: Value, rounding: _Weights) -> None:
        assert node.request is not None
        chain: list[post_ops.PostOp] = []
        for post_op in node.request.attr.post_ops:
            if isinstance(post_op, post_ops.Binary) and node.inputs[post_op.name] in self._made_as_u8:
                node.inputs[post_op.name], grid = self._made_as_u8[node.inputs[post_op.name]]
                codes = post_ops.Binary("add", MemoryDesc(post_op.operand.shape, "u8"), post_op.name)
                chain += [post_ops.Eltwise("linear", 1 / grid.scale), codes, post_ops.Eltwise("linear", grid.scale)]
            else:
                chain.append(post_ops.Eltwise("relu") if post_op == post_ops.NAN_KEEPING_RELU else post_op)
        if (result := node.outputs["dst"]) in self._made_as_u8:
            chain.append(post_ops.Eltwise("linear", 1 / self._made_as_u8[result][1].scale))
        node.inputs, node.request = _int8_product(node, source, rounding, chain)
        node.notes.append(f"int8 with {rounding.largest.bit_length() + 1}-bit weights")


def _rounding(node: Node, grid: Grid) -> _Weights | None:
    """How to round the node's weights so that its kernel cannot saturate, or None if it has no fast int8 kernel."""
    assert node.request is not None
    source, chain = node.inputs["src"], node.request.attr.post_ops
    rounding = _Weights(node.inputs["weights"].ndim - source.ndim + 1, 127, grid)
    has_room = 3 * len(chain) < MAX_POST_OPS and ("bias" not in node.inputs or node.inputs["bias"].source)
    try:
        pd = select(_int8_product(node, evolve(source, data_type="u8"), rounding, chain)[1], {})
    except UnimplementedError:
        pd = None
    if pd is None or pd.choice.is_slow or not has_room or pd.has_zero_dim_memory:
        node.notes.append("stays f32: it has no fast int8 kernel")
        return None
    return evolve(rounding, largest=63) if faults.int8_weights_check(pd.request, pd.impl) else rounding


def _int8_product(
    node: Node, source: Value, rounding: _Weights, chain: Sequence[post_ops.PostOp]
) -> tuple[dict[str, Value], Request]:
    weights, result, op = node.inputs["weights"], node.outputs["dst"], node.op
    assert weights.source is not None and isinstance(op, Product) and node.request is not None
    channels, zero_points = result.shape[1:2], {}
    inputs = node.inputs | {
        "src": source,
        "weights": ops.from_source(Derived(rounding.codes, (weights.source,)), weights.shape, "s8"),
        "weights_scale": ops.from_source(Derived(rounding.scales, (weights.source,)), channels),
    }
    if rounding.source.zero and op.kind == "convolution":
        inputs["src_zero_point"], zero_points = _zero_point(rounding.source), {"src": 0}
    elif rounding.source.zero and (bias := (inputs.get("bias") or ops.zeros(channels)).source):
        inputs["bias"] = ops.from_source(Derived(rounding.bias_less_zero, (weights.source, bias)), channels)
    scales = {"weights": op.output_channel_mask(node.request.mds)}
    attr = Attr(post_ops=tuple(chain), scales=scales, zero_points=zero_points)
    return inputs, ops.request_for(
        op, "forward_inference", inputs, attr, dst=MemoryDesc(result.shape, result.data_type)
    )


def _quantised(value: Value, grid: Grid) -> Value:
    """A step that rounds `value` to the grid."""
    checked = ops.mended(_refuse_nan, value)
    inputs = {"src": checked, "dst_scale": ops.constant([grid.scale])}
    inputs |= {"dst_zero_point": _zero_point(grid)} if grid.zero else {}
    attr = Attr(scales={"dst": 0}, zero_points={"dst": 0} if grid.zero else {})
    request = ops.request_for(Reorder(), "forward_inference", inputs, attr, dst=MemoryDesc(value.shape, "u8"))
    return Node(Reorder(), inputs, "", request, notes=["to int8"]).output(value.shape, data_type="u8")


def _zero_point(grid: Grid) -> Value:
    return ops.from_source(stored_copy(np.array([grid.zero], np.int32)), (1,), "s32")


def _refuse_nan(values: Array) -> None:
    if np.isnan(values.min(initial=0)):
        raise ArgumentError("input: expected no NaN in a quantised model, since int8 cannot carry it, got one")
