"""Runs the products that ask for it in bf16, with f32 sums. Whatever lies between products computes in f32."""

from collections.abc import Container, Sequence

from pdlib.cpu.codegen.target import target
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.array_ops.views import View
from pdlib.desc.attr import Attr
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.product import Product
from pdlib.desc.kinds.variadic import Concat
from pdlib.graph.constants import Stored
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.bf16_storage import stored_narrow
from pdlib.graph.passes.bf16_windows import convolution_in_bf16, fixed_source
from pdlib.graph.passes.dense import bf16_product, looked_up
from pdlib.graph.passes.schemes import BF16, Schemes, is_dense, name_of, weights_of
from pdlib.graph.rewriter import Replacement, Uses, rewrite, with_inputs
from pdlib.graph.sizes import hint

SHALLOWEST = 16  # sums of fewer terms gain nothing, and they are how coordinates are transformed
NARROWEST_TRAINING_HEAD = 32  # the backward pass of a narrower one takes longer to round than to multiply

_MAY_ROUND = Attr(fpmath_mode="bf16")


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
    if schemes and target().has_bf16:
        roots = _attention_after_int8(roots)
    nodes = ordered(roots)

    def is_asked(node: Node) -> bool:
        key = weights_of(node) if schemes else None
        return node.precision == "bf16" or (key is not None and name_of(schemes.get(key)) == BF16)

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

    return stored_narrow(rewrite(roots, narrow))


def _attention_after_int8(roots: Sequence[Value]) -> list[Value]:
    """The graph with bf16 asked of attention whose operands all come from int8 layers, which round more coarsely."""
    coarse: set[Value] = set()

    def ask(node: Node, uses: Uses) -> Replacement:
        op, inputs = node.op, node.inputs
        if isinstance(op, Attention) and coarse.issuperset(inputs[name] for name in ("query", "key", "value")):
            return node.but(precision="bf16").outputs
        is_passed_on = isinstance(op, View | Expression | Concat) and not coarse.isdisjoint(inputs.values())
        if is_passed_on or (isinstance(op, NarrowProduct) and op.arithmetic == "int8"):
            coarse.update(node.outputs.values())
        return None

    return rewrite(roots, ask)


def _in_bf16(node: Node, tables: Container[Stored], changing: Container[Stored]) -> Node | str:
    """The node in bf16, or the reason why not."""
    if not target().has_bf16:
        return "this CPU has no bf16 arithmetic"
    if isinstance(node.op, Attention):
        return _attention_in_bf16(node)
    if is_dense(node) and fixed_source(weights := node.inputs["weights"], changing):
        return bf16_product(node, tables) if weights.shape[1] >= SHALLOWEST else "its sums are short"
    if isinstance(node.op, Convolution):
        return convolution_in_bf16(node, changing)
    return node.but("bf16 where the matrices are large enough", attr=_MAY_ROUND)


def _attention_in_bf16(node: Node) -> Node | str:
    """Both passes of training get the same answer, as they must: the second works out the scores again."""
    if not node.forward and "statistics" not in node.outputs:
        return node.but("bf16 unless it decodes a few queries", attr=_MAY_ROUND)
    if hint(node.inputs["query"].shape[3]) < NARROWEST_TRAINING_HEAD:
        return "its heads are too narrow to gain in training"
    return node.but("bf16", attr=_MAY_ROUND)
