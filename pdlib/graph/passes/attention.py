"""Finds attention where a model spells it out as two products around a softmax."""

import math

from attrs import evolve

from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.terms import call, source, where
from pdlib.desc.array_ops.views import Reshape, Transpose
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.softmax import Softmax
from pdlib.graph import ops
from pdlib.graph.node import Node, Value
from pdlib.graph.passes.heads import in_own_heads, ungrouped, without_broadcast
from pdlib.graph.passes.masks import Masking, combined, is_causal
from pdlib.graph.passes.patterns import matched_values, matches
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same
from pdlib.graph.trace import active

_A, _B, _C = map(source, range(3))
_GUARDED = where(call("ne", _A, _A), 0, _A)
_SHIFTED = call("exp", _A - call("max", _A))
_SOFTMAX = _SHIFTED / call("sum", _SHIFTED)
_PRODUCT, _QUOTIENT, _SUM, _CHOICE = _A * _B, _A / _B, _A + _B, where(_A, _B, _C)

_HIGHEST_FILL = -1e9  # a score of this or less stands for a closed key
_MOST_MASKINGS = 4


def find_attention(node: Node, uses: Uses) -> Replacement:
    """`softmax(mask(scale(query @ key.T))) @ value`, perhaps with zeros in place of weights that are NaN."""
    if not isinstance(node.op, Matmul) or uses[weights := node.inputs["src"]] != 1:
        return None
    weights = _before_regrouping(weights, uses)
    guarded = matched_values(_GUARDED, weights)
    if guarded and not (same(guarded[0].shape, weights.shape) and uses[guarded[0]] <= 3):
        return None
    scores = _before_softmax(guarded[0] if guarded else weights, uses)
    found = scores and _before_masks(scores, uses, _MOST_MASKINGS)
    if not found or not same(node.inputs["src"].shape[:-2], node.output.shape[:-2]):
        return None
    product, scale, maskings = found
    (query, of_query), (key, of_key) = (_without_scale(product.inputs[name], uses) for name in ("src", "weights"))
    if not 1e-30 < abs(scale := scale * of_query * of_key) < 1e30 or not _can_combine([m for m, _ in maskings]):
        return None
    query, key = _with_factor_on_query(query, key, uses)
    operands = in_own_heads([query, _transposed(key), node.inputs["weights"]], product.output.shape, node.output.shape)
    if operands is None:
        return None
    leading, (query, key, value) = operands
    key, value = ungrouped(key, value)
    causal = len(maskings) == 1 and is_causal(*maskings[0])
    masks = [evolve(masking, mask=_for_heads(masking.mask, shape, leading)) for masking, shape in maskings]
    zeroes_closed_rows = bool(guarded) and active().has_gradients  # or their NaN would reach the gradients
    mask = None if causal else combined(masks, zeroes_closed_rows)
    op = Attention(scale, causal, nan_if_closed=not zeroes_closed_rows)
    result = ops.attention(op, query, key, value, mask, leading)
    return ops.reshape(_without_nan_weights(result, value) if guarded else result, node.output.shape)


def _before_regrouping(matrices: Value, uses: Uses) -> Value:
    """What `matrices` were before reshapes of the axes that count them."""
    while isinstance(matrices.node.op, Reshape):
        src = matrices.node.inputs["src"]
        if uses[src] != 1 or not same(src.shape[-2:], matrices.shape[-2:]):
            break
        matrices = src
    return matrices


def _before_softmax(weights: Value, uses: Uses) -> Value | None:
    if isinstance(op := weights.node.op, Softmax) and op == Softmax("accurate", weights.ndim - 1):
        scores, readers = weights.node.inputs["src"], 1
    elif found := matched_values(_SOFTMAX, weights):
        scores, readers = found[0], 2
    else:
        return None
    return scores if uses[scores] == readers and same(scores.shape, weights.shape) else None


def _before_masks(scores: Value, uses: Uses, most: int) -> tuple[Node, float, list[tuple[Masking, Shape]]] | None:
    """The product behind `scores`, its scale, and each masking from the last to the first with the shape it saw."""
    scores = _before_regrouping(scores, uses)
    product, scale = _without_scale(scores, uses)
    product = _before_regrouping(product, uses)
    if isinstance(product.node.op, Matmul):
        return product.node, scale, []
    for inner, masking in _maskings(scores) if most else ():
        if uses[inner] == 1 and same(inner.shape, scores.shape) and (found := _before_masks(inner, uses, most - 1)):
            return found[0], found[1], [(masking, scores.shape), *found[2]]
    return None


def _maskings(scores: Value) -> list[tuple[Value, Masking]]:
    """Each way to read `scores` as earlier scores under a mask."""
    found = []
    for operands in (*matches(_SUM, scores), *matches(_CHOICE, scores)):
        match operands:
            case [Value() as inner, Value() as bias]:
                found.append((inner, Masking(bias)))
            case [Value() as mask, Value() as inner, float(fill)] if fill <= _HIGHEST_FILL:
                found.append((inner, Masking(mask, True, fill)))
            case [Value() as mask, float(fill), Value() as inner] if fill <= _HIGHEST_FILL:
                found.append((inner, Masking(mask, False, fill)))
    return found


def _can_combine(maskings: list[Masking]) -> bool:
    """A finite fill competes with other masks' numbers, and lets no gradient through to a row that it fills."""
    has_finite_fill = any(masking.fill > -math.inf for masking in maskings)
    return not has_finite_fill or (len(maskings) == 1 and not active().has_gradients)


def _without_scale(value: Value, uses: Uses) -> tuple[Value, float]:
    for pattern in (_PRODUCT, _QUOTIENT):
        for operands in matches(pattern, value):
            match operands:
                case [Value() as inner, float(number)] if number and uses[inner] == 1 and same(inner.type, value.type):
                    return inner, number if pattern is _PRODUCT else 1 / number
    return value, 1.0


def _with_factor_on_query(query: Value, key: Value, uses: Uses) -> tuple[Value, Value]:
    """A factor of one element that is no literal. There are often far more keys than queries."""
    for operands in matches(_PRODUCT, key):
        match operands:
            case [Value() as inner, Value() as factor] if same(math.prod(factor.shape), 1) and uses[inner] == 1:
                return ops.elementwise("mul", query, factor), inner
    return query, key


def _transposed(columns: Value) -> Value:
    """`columns` with its last axes swapped, from before a transpose that exporters make on merged leading axes."""
    node, shape = columns.node, (*columns.shape[:-2], *columns.shape[:-3:-1])
    if isinstance(node.op, Reshape) and same((src := node.inputs["src"]).shape[-2:], columns.shape[-2:]):
        return ops.reshape(_transposed(src), shape)
    if isinstance(node.op, Transpose):
        return ops.transpose(node.inputs["src"], (*node.op.axes[:-2], *node.op.axes[:-3:-1]))
    return ops.swap_axes(columns)


def _for_heads(mask: Value, seen: Shape, leading: Shape) -> Value:
    """A mask for scores in the shape `seen`, for the same scores under `leading` axes."""
    mask = without_broadcast(mask)
    if same(seen[:-2], leading):
        return mask
    if same(math.prod(mask.shape[:-2]), 1):
        return ops.reshape(mask, mask.shape[-2:])
    return ops.reshape(ops.broadcast_to(mask, (*seen[:-2], *mask.shape[-2:])), (*leading, *mask.shape[-2:]))


def _without_nan_weights(result: Value, value: Value) -> Value:
    """The result for zeros in place of NaN weights: 0, unless a value that they multiply is not finite."""
    value, shape = ops.with_axes(value, 3), ops.with_axes(result, 3).shape
    zeros = ops.reduce("sum", ops.elementwise("mul", ops.detach(value), 0.0), -2, keepdims=True)
    if not same(groups := value.shape[-3], shape[-3]):
        result = ops.reshape(result, (*shape[:-3], groups, shape[-3] // groups, *shape[-2:]))
        zeros = ops.reshape(zeros, (*zeros.shape[:-1], 1, shape[-1]))
    return ops.compute(lambda y, zero: where(call("ne", y, y), zero, y), result, zeros)
