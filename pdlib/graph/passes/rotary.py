"""Finds rotary embeddings. With the two halves of a row on an axis of their own, they are one expression."""

import numpy as np

from pdlib.desc.array_ops.terms import source, where
from pdlib.desc.checks import MAX_NDIM
from pdlib.desc.kinds.variadic import Concat
from pdlib.graph import ops
from pdlib.graph.node import Node, Value
from pdlib.graph.passes.patterns import matched_values, matches
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same

_A, _B, _C, _D = map(source, range(4))
_DIFFERENCE, _SUM, _NEGATED = _A * _B - _C * _D, _A * _B + _C * _D, -_A


def find_rotary(node: Node, uses: Uses) -> Replacement:
    """`x * cos + concat(-second, first) * sin`, or `concat(first * cos - second * sin, second * cos + first * sin)`."""
    if node.output.data_type != "f32" or node.output.ndim >= MAX_NDIM:
        return None
    return _of_whole_rows(node.output, uses) or _of_halves(node.output, uses)


def _of_whole_rows(result: Value, uses: Uses) -> Value | None:
    for operands in matches(_SUM, result):
        values = [operand for operand in operands if isinstance(operand, Value)]
        if len(values) < 4 or not all(same(value.shape[-1:], result.shape[-1:]) for value in values):
            return None
        x, cos, turned, sin = values
        if (halves := _halves(turned)) and uses[turned] == 1 and (second := matched_values(_NEGATED, halves[0])):
            half = halves[0].shape[-1]
            if not same(second[0].shape, halves[0].shape):
                return None
            x, cos, sin = (ops.reshape(value, (*value.shape[:-1], 2, half)) for value in (x, cos, sin))
            pairs = ops.compute(
                lambda is_first, first, second, x, cos, sin: x * cos + where(is_first, -second, first) * sin,
                *(_is_first(), _for_both(halves[1]), _for_both(second[0]), x, cos, sin),
                shape=(*result.shape[:-1], 2, half),
            )
            return ops.reshape(pairs, result.shape)
    return None


def _of_halves(result: Value, uses: Uses) -> Value | None:
    halves = _halves(result)
    if not halves or any(uses[half] != 1 for half in halves):
        return None
    first, second = matched_values(_DIFFERENCE, halves[0]), matched_values(_SUM, halves[1])
    if not first or not second:
        return None
    pairs = ops.compute(
        lambda is_first, a, b, c, d, e, f, g, h: where(is_first, a * b - c * d, e * f + g * h),
        *(_is_first(), *map(_for_both, first + second)),
        shape=(*result.shape[:-1], 2, halves[0].shape[-1]),
    )
    return ops.reshape(pairs, result.shape)


def _halves(value: Value) -> list[Value] | None:
    """The two equal parts that are joined along the last axis."""
    parts = list(value.node.inputs.values())
    is_joined = isinstance(op := value.node.op, Concat) and len(parts) == 2 and op.axis == value.ndim - 1
    return parts if is_joined and same(parts[0].shape, parts[1].shape) else None


def _for_both(half: Value) -> Value:
    return ops.reshape(half, (*half.shape[:-1], 1, half.shape[-1]))


def _is_first() -> Value:
    return ops.constant(np.array([[True], [False]]))
