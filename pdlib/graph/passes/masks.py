"""Turns what a model does to its scores into the one mask that attention takes."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.attention import LOWEST
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import Term, call, where
from pdlib.desc.array_ops.views import Reshape, Slice
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.passes.literals import literal
from pdlib.graph.sizes import same

_NEXT_LOWEST = float(np.nextafter(np.float32(LOWEST), np.float32(0)))
_DEEPEST = 8  # nodes through which a causal mask is followed


@frozen
class Masking:
    """A bias that is added to the scores, or a bool that keeps them where it is `keeps` and else gives `fill`."""

    mask: Value
    keeps: bool = True
    fill: float = -math.inf

    @property
    def is_bias(self) -> bool:
        """Whether it is added."""
        return self.mask.data_type != "bool"


def combined(maskings: Sequence[Masking], zeroes_closed_rows: bool) -> Value | None:
    """One mask for `maskings`, of which the last acts first. Only the first may have a finite fill.

    Attention hides a NaN score under a bias of -inf, which the spelling does not, so such a bias becomes `LOWEST`.
    That is done once for all layers that share the mask.
    """
    bias: Value | None = None  # what the maskings make of scores of zero
    is_kept: Value | None = None
    for masking in reversed(maskings):
        if masking.is_bias:
            bias = ops.elementwise("add", bias, masking.mask) if bias else masking.mask
        else:
            kept = masking.mask if masking.keeps else ops.elementwise("not", masking.mask)
            bias = ops.select(kept, bias or 0.0, -math.inf)
            is_kept = ops.elementwise("and", is_kept, kept) if is_kept else kept
    if bias is None:
        return None
    mask = ops.compute(_finite, bias)
    mask = ops.select(is_kept, mask, bias) if is_kept else mask
    has_finite_fill = maskings[0].fill > -math.inf
    if not has_finite_fill and not zeroes_closed_rows:
        return mask
    open_keys = ops.reduce("sum", ops.as_float(ops.elementwise("ne", bias, -math.inf)), -1, keepdims=True)
    # So low a bias swallows every score, so that the keys weigh the same, as under a finite fill.
    return ops.select(ops.elementwise("gt", open_keys, 0.0), mask, _NEXT_LOWEST if has_finite_fill else -math.inf)


def _finite(bias: Term) -> Term:
    """In the same order, with the lowest number in place of -inf."""
    return where(call("eq", bias, -math.inf), LOWEST, where(call("eq", bias, LOWEST), _NEXT_LOWEST, bias))


def is_causal(masking: Masking, scores: Shape) -> bool:
    """Whether it keeps just the keys up to each query's position, at every size."""
    mask = masking.mask
    if masking.is_bias or not same(mask.shape[-2:], scores[-2:]):
        return False
    if (table := _table(mask)) is not None:
        return bool(np.all((table == masking.keeps) == np.tri(*table.shape[-2:], dtype=np.bool_)))
    term = _of_positions(mask, _DEEPEST)
    return term is not None and _margin(term, masking.keeps) == (1, -1, 0)


def _table(mask: Value) -> Array | None:
    """The literal that `mask` is, or is the first rows and columns of."""
    op = mask.node.op
    if isinstance(op, Reshape) and same((src := mask.node.inputs["src"]).shape[-2:], mask.shape[-2:]):
        return _table(src)
    if isinstance(op, Slice) and same(op.starts[-2:], (0, 0)) and op.steps[-2:] == (1, 1):
        return _table(mask.node.inputs["src"])
    return literal(mask)


def _of_positions(value: Value, depth: int) -> Term | None:
    """`value` as a term of indices, whose axes count from the end, if it depends on nothing else."""
    op, inputs = value.node.op, list(value.node.inputs.values())
    parts = [part for inner in inputs if depth and (part := _of_positions(inner, depth - 1))]
    if len(parts) < len(inputs):
        return None
    if isinstance(op, Expression) and not op.axes:
        own = _renumbered(op.results[0], value.shape, {axis: axis - value.ndim for axis in range(value.ndim)})
        return terms.substituted([own], dict(enumerate(parts)))[0]
    if isinstance(op, Reshape):
        before, after = _long_axes(inputs[0].shape), _long_axes(value.shape)
        if same(tuple(before.values()), tuple(after.values())):
            return _renumbered(parts[0], inputs[0].shape, dict(zip(before, after, strict=True)))
    return None


def _long_axes(shape: Shape) -> dict[int, int]:
    return {axis: size for axis, size in enumerate(shape, -len(shape)) if not same(size, 1)}


def _renumbered(term: Term, shape: Shape, axes: dict[int, int]) -> Term:
    def moved(leaf: Term) -> Term:
        if leaf.function != "index":
            return leaf
        return terms.number(0, "s64") if same(shape[leaf.value], 1) else terms.index(axes[leaf.value])

    return terms.rewritten([term], moved)[0]


def _margin(condition: Term, holds: bool) -> tuple[int, ...] | None:
    """`(a, b, c)` such that `condition == holds` just where `a * row + b * column + c >= 0`."""
    function, arguments = condition.function, condition.arguments
    if function == "not":
        return _margin(arguments[0], not holds)
    if function == "where" and arguments[1:] == (terms.number(True, "bool"), terms.number(False, "bool")):
        return _margin(arguments[0], holds)
    if function not in ("lt", "le", "gt", "ge"):
        return None
    smaller, larger = arguments if (function in ("lt", "le")) == holds else arguments[::-1]
    gap = larger - smaller
    return _linear(gap - 1 if (function in ("lt", "gt")) == holds else gap)


def _linear(term: Term) -> tuple[int, ...] | None:
    """The factors of the row and the column, and the constant."""
    if term.data_type != "s64":
        return None
    match term.function, [_linear(argument) for argument in term.arguments]:
        case "number", _:
            return 0, 0, term.value
        case "index", _:
            return {-2: (1, 0, 0), -1: (0, 1, 0)}.get(term.value)
        case (("add" | "sub") as function, [tuple(first), tuple(second)]):
            return tuple(a + b if function == "add" else a - b for a, b in zip(first, second, strict=True))
        case "mul", [tuple(first), (0, 0, factor)]:
            return tuple(a * factor for a in first)
    return None
