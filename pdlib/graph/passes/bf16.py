"""Runs the products that ask for it in bf16, with f32 sums. Whatever lies between products computes in f32."""

import math
from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from pdlib.cpu.codegen.target import target
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.attr import Attr
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.product import Product
from pdlib.graph import ops
from pdlib.graph.constants import Stored, derived, leaves
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.dense import bf16_product, looked_up
from pdlib.graph.passes.int8 import likely_kernel
from pdlib.graph.passes.schemes import BF16, Schemes, is_dense, name_of, weights_of
from pdlib.graph.passes.simplify import common_subexpressions
from pdlib.graph.rewriter import Replacement, Uses, rewrite, use_counts, with_inputs
from pdlib.graph.sizes import hint

SHALLOWEST = 16  # sums of fewer terms gain nothing, and they are how coordinates are transformed
SHALLOWEST_WINDOW = 256  # for a convolution of fewer than SHALLOWEST channels
FEWEST_WINOGRAD_PIXELS = 512  # with fewer, Winograd in f32 gains less than bf16

_CAST = Expression(1, (terms.cast(terms.source(0), "bf16"),))


def spare_angles(roots: Sequence[Value]) -> list[Value]:
    """The graph with f32 asked of each product that leads to a sine or a cosine, which needs all its digits."""
    nodes, spared = ordered(roots), set[Node]()
    if all(node.precision == "f32" for node in nodes):
        return list(roots)
    for node in reversed(nodes):
        parts = terms.in_order(node.op.results) if isinstance(node.op, Expression) else []
        is_periodic = any(part.function in ("sin", "cos", "tan") for part in parts)
        if is_periodic or (node in spared and not isinstance(node.op, Product)):
            spared.update(value.node for value in node.inputs.values())
    new: dict[Value, Value] = {}
    for old in nodes:
        node = with_inputs(old, new)
        if old in spared and isinstance(old.op, Product) and old.precision != "f32":
            node = node.but("stays f32: it makes angles", precision="f32")
        if node is not old:
            new |= zip(old.outputs.values(), node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]


def to_bf16(roots: Sequence[Value], schemes: Schemes, changing: Container[Stored] = ()) -> list[Value]:
    """The graph with products in bf16. Weights that are `changing` at every step are rounded as they are read."""

    def is_asked(node: Node) -> bool:
        key = weights_of(node) if schemes else None
        return node.precision == "bf16" or (key is not None and name_of(schemes.get(key)) == BF16)

    nodes = ordered(roots)
    if not any(map(is_asked, nodes)):
        return list(roots)
    tables = looked_up(nodes)

    def narrow(node: Node, uses: Uses) -> Replacement:
        if not isinstance(node.op, Product | Attention) or not is_asked(node):
            return None
        if any(value.data_type == "s8" for name, value in node.inputs.items() if name == "weights"):
            return None
        found = _in_bf16(node, tables, changing)
        return (node.but(f"stays f32: {found}") if isinstance(found, str) else found).outputs

    return _stored_narrow(rewrite(rewrite(roots, narrow), common_subexpressions()))


def _in_bf16(node: Node, tables: Container[Stored], changing: Container[Stored]) -> Node | str:
    """The node in bf16, or the reason why not."""
    op = node.op
    if not target().has_bf16:
        return "this CPU has no bf16 arithmetic"
    if isinstance(op, Attention):
        if node.forward or "statistics" in node.outputs:
            return "attention takes bf16 only in inference"
        return node.but("bf16 unless it decodes a few queries", attr=Attr(fpmath_mode="bf16"))
    if not isinstance(op, Product) or op.kind == "deconvolution":
        return "it has no bf16 kernel"
    weights = node.inputs.get("weights")
    source = None if node.forward or not weights else weights.source
    is_constant = source is not None and not any(leaf in changing for leaf in leaves(source))
    if is_constant and is_dense(node):
        return bf16_product(node, tables) if node.inputs["weights"].shape[1] >= SHALLOWEST else "its sums are short"
    if not isinstance(op, Convolution):
        return node.but("bf16 where the matrices are large enough", attr=Attr(fpmath_mode="bf16"))
    if not is_constant or not weights or not source:
        return "a convolution takes bf16 only with fixed weights"
    channels = hint(node.inputs["src"].shape[1]) // op.groups
    if channels < SHALLOWEST and channels * math.prod(op.window.kernel) < SHALLOWEST_WINDOW:
        return "it has few input channels"
    pixels = hint(math.prod(node.output.shape)) // hint(node.output.shape[1])
    if pixels >= FEWEST_WINOGRAD_PIXELS and (kernel := likely_kernel(node)[1]) and "winograd" in kernel.name:
        return "Winograd is faster"
    rounded = ops.from_source(derived(_rounded, source), weights.shape, "bf16")
    narrow = node.but("bf16", inputs={**node.inputs, "src": ops.cast(node.inputs["src"], "bf16"), "weights": rounded})
    return narrow if likely_kernel(narrow)[1] else "it has no fast bf16 kernel"


def _rounded(weights: Array) -> Array:
    return np.asarray(weights, DTYPES["bf16"])


def _is_bf16_product(node: Node) -> bool:
    return isinstance(node.op, NarrowProduct) and node.op.arithmetic == "bf16"


def _stored_narrow(roots: Sequence[Value]) -> list[Value]:
    """A dense layer writes bf16 if all its readers would round anyway, which changes no result."""
    nodes, rounding = ordered(roots), Counter[Value]()
    uses, new = use_counts(nodes, roots), dict[Value, Value]()

    def is_only_rounded(value: Value) -> bool:
        return rounding[value] == uses[value]

    for node in reversed(nodes):
        if (
            _is_bf16_product(node)
            or node.op == _CAST
            or (isinstance(node.op, Reshape) and is_only_rounded(node.output))
        ):
            rounding[next(iter(node.inputs.values()))] += 1
    for old in nodes:
        node = with_inputs(old, new)
        first = next(iter(node.inputs.values()), None)
        is_fed_bf16 = first is not None and first.data_type == "bf16"
        if first and is_fed_bf16 and node.op == _CAST:
            new[old.output] = first
            continue
        if (is_fed_bf16 and isinstance(node.op, Reshape)) or (_is_bf16_product(node) and is_only_rounded(old.output)):
            node = node.but(types={"dst": (node.output.shape, "bf16")})
        if node is not old:
            new |= zip(old.outputs.values(), node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]
