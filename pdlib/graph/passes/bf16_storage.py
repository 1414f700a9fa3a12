"""Values between steps in bf16, where their readers take them so."""

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.kinds.convolution import Convolution
from pdlib.graph import ops
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.simplify import common_subexpressions
from pdlib.graph.rewriter import rewrite, use_counts, with_inputs
from pdlib.graph.sizes import same

_CAST = Expression(1, (terms.cast(terms.source(0), "bf16"),))


def stored_narrow(roots: Sequence[Value]) -> list[Value]:
    """The graph with each value rounded once, by the step that makes it if that can, and no f32 copy left unread."""
    roots = rewrite(_signs_from_copies(roots), common_subexpressions())
    return _written_by_expressions(_written_by_products(roots))


def _is_dense_layer(node: Node) -> bool:
    return isinstance(node.op, NarrowProduct) and node.op.arithmetic == "bf16"


def _can_write_bf16(node: Node) -> bool:
    is_inference = isinstance(node.op, Convolution) and node.prop_kind == "forward_inference"
    return _is_dense_layer(node) or (is_inference and node.inputs["src"].data_type == "bf16")


def _written_by_products(roots: Sequence[Value]) -> list[Value]:
    """A product writes bf16 if all its readers round.

    So that a residual block moves half the bytes, an image that joins the epilogue of such a product is rounded too.
    """
    nodes, rounding = ordered(roots), Counter[Value]()
    uses, new = use_counts(nodes, roots), dict[Value, Value]()

    def is_only_rounded(value: Value) -> bool:
        return rounding[value] == uses[value]

    for node in reversed(nodes):
        if _is_dense_layer(node) or node.op == _CAST or (isinstance(node.op, Reshape) and is_only_rounded(node.output)):
            rounding[next(iter(node.inputs.values()))] += 1
        if node.epilogue and _can_write_bf16(node) and node.output.ndim > 3:
            rounding.update(node.inputs[name] for name in node.epilogue.operands)
    for old in nodes:
        node = with_inputs(old, new)
        first = next(iter(node.inputs.values()), None)
        is_fed_bf16 = first is not None and first.data_type == "bf16"
        if first and is_fed_bf16 and node.op == _CAST:
            new[old.output] = first
            continue
        if node is not old and node.epilogue:
            node = node.but(epilogue=_widening(node.epilogue, old, node))
        if (is_fed_bf16 and isinstance(node.op, Reshape)) or (_can_write_bf16(node) and is_only_rounded(old.output)):
            node = node.but(types={"dst": (node.output.shape, "bf16")})
        if node is not old:
            new |= zip(old.outputs.values(), node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]


def _widening(epilogue: Epilogue, old: Node, new: Node) -> Epilogue:
    """`epilogue`, for operands that have become bf16."""
    widened = {
        terms.source(position): terms.cast(terms.source(position, "bf16"), "f32")
        for position, name in enumerate(epilogue.operands, 1)
        if new.inputs[name].data_type != old.inputs[name].data_type
    }
    return evolve(epilogue, term=terms.rewritten([epilogue.term], lambda term: widened.get(term, term))[0])


def _copies(nodes: Sequence[Node]) -> dict[Value, Value]:
    """The bf16 copy of each value that has one."""
    casts = ((node.inputs["src_0"], node.output) for node in nodes if node.op == _CAST)
    return {value: copy for value, copy in casts if same(value.shape, copy.shape)}


def _signs_from_copies(roots: Sequence[Value]) -> list[Value]:
    """The gradient of a relu finds its signs in the copy, so that training need not keep the f32 result as well."""
    nodes = ordered(roots)
    copies, new = _copies(nodes), dict[Value, Value]()
    for old in nodes:
        node = with_inputs(old, new)
        for position, value in enumerate(old.inputs.values()):
            if value in copies and _reads_only_sign(node, position):
                node = _with_rounded_source(node, position)
        if node is not old:
            new |= zip(old.outputs.values(), node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]


def _reads_only_sign(node: Node, position: int) -> bool:
    source = terms.source(position)
    if not isinstance(node.op, Expression) or source in node.op.results:
        return False
    return [term for term in terms.in_order(node.op.results) if source in term.arguments] == [source <= 0]


def _with_rounded_source(node: Node, position: int) -> Node:
    assert isinstance(node.op, Expression)
    name, widened = node.op.sources[position], terms.cast(terms.source(position, "bf16"), "f32")
    results = terms.rewritten(node.op.results, lambda term: widened if term is terms.source(position) else term)
    inputs = {**node.inputs, name: ops.cast(node.inputs[name], "bf16")}
    return node.but(op=evolve(node.op, results=results), inputs=inputs)


def _written_by_expressions(roots: Sequence[Value]) -> list[Value]:
    """An expression writes the bf16 copy of its own result, and the f32 one only if something else reads that."""
    nodes = ordered(roots)
    copies, uses, new = _copies(nodes), use_counts(nodes, roots), dict[Value, Value]()
    for old in nodes:
        if old.output in new:
            continue
        node, made = with_inputs(old, new), list(old.outputs.values())
        if isinstance(old.op, Expression) and any(value in copies for value in made):
            own = dict(zip(made, old.op.results, strict=True))
            results = {value: term for value, term in own.items() if uses[value] > (value in copies)}
            results |= {copies[value]: terms.cast(term, "bf16") for value, term in own.items() if value in copies}
            op, made = evolve(old.op, results=tuple(results.values())), list(results)
            node = node.but(op=op, types={name: value.type for name, value in zip(op.targets, made, strict=True)})
        if node is not old:
            new |= zip(made, node.outputs.values(), strict=True)
    return [new.get(root, root) for root in roots]
