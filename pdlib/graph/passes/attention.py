"""Finds attention where a model spells it out as two products around a softmax."""

import math

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.softmax import Softmax
from pdlib.graph import ops
from pdlib.graph.node import Node, Value
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same


def find_attention(node: Node, uses: Uses) -> Replacement:
    """`softmax(mask(scale(query @ key.T))) @ value`, where the mask is added or closes keys with -inf."""
    if not isinstance(node.op, Matmul):
        return None
    weights, value = node.inputs["src"], node.inputs["weights"]
    if weights.node.op != Softmax("accurate", weights.ndim - 1) or uses[weights] != 1:
        return None
    scores, mask = _without_mask(weights.node.inputs["src"], uses)
    scores, scale = _without_scale(scores, uses)
    leading = node.output.shape[:-2]
    if (
        not isinstance(scores.node.op, Matmul)
        or uses[scores] != 1
        or not same(scores.shape, (*leading, *weights.shape[-2:]))
    ):
        return None
    query, key = scores.node.inputs["src"], ops.swap_axes(scores.node.inputs["weights"])
    result = ops.attention(Attention(scale), query, key, value, mask, leading)
    return result if mask is None else _with_nan_where_closed(result, mask)


def _single_call(value: Value, uses: Uses) -> tuple[str, list[Value | float]]:
    """The function and the operands of a value that one function makes for one reader."""
    op = value.node.op
    if not isinstance(op, Expression) or uses[value] != 1:
        return "", []
    (term,), inputs = op.results, list(value.node.inputs.values())
    if any(argument.function not in ("source", "number") for argument in term.arguments):
        return "", []
    return term.function, [inputs[leaf.value] if leaf.function == "source" else leaf.value for leaf in term.arguments]


def _without_scale(scores: Value, uses: Uses) -> tuple[Value, float]:
    match _single_call(scores, uses):
        case ("mul", [Value() as inner, float(scale)] | [float(scale), Value() as inner]) if math.isfinite(scale):
            return inner, scale
        case ("div", [Value() as inner, float(divisor)]) if abs(divisor) > 1e-30:
            return inner, 1 / divisor
    return scores, 1.0


def _without_mask(scores: Value, uses: Uses) -> tuple[Value, Value | None]:
    match _single_call(scores, uses):
        case ("add", [Value() as first, Value() as second]):
            is_first = isinstance(_without_scale(first, uses)[0].node.op, Matmul)
            return (first, second) if is_first else (second, first)
        case ("where", [Value() as is_open, Value() as inner, float(closed)]) if closed == -math.inf:
            return inner, is_open
        case ("where", [Value() as is_closed, float(closed), Value() as inner]) if closed == -math.inf:
            return inner, ops.elementwise("not", is_closed)
    return scores, None


def _with_nan_where_closed(result: Value, mask: Value) -> Value:
    """The softmax of a row that is closed everywhere is NaN, where attention gives zeros."""
    is_open = mask if mask.data_type == "bool" else ops.elementwise("ne", mask, -math.inf)
    count = ops.reduce("sum", ops.as_float(is_open), -1, keepdims=True)
    return ops.compute(lambda y, count: terms.where(count > 0, y, math.nan), result, count)
