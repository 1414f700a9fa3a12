"""Matches formulas against the expressions that make a value, however those are split into nodes."""

import math
from collections.abc import Iterator

from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import Term
from pdlib.graph.node import Node, Value

Operand = Value | float
_Bound = dict[int, Operand]

_COMMUTATIVE = ("add", "mul")
_ROUNDING = 3e-7  # by which two ways to compute one f32 constant may differ


def matches(pattern: Term, value: Value) -> Iterator[list[Operand]]:
    """What its sources stand for, in each way that `pattern` gives `value`. It reduces along the last axis."""
    for bound in _of_value(pattern, value, {}):
        yield [bound[position] for position in sorted(bound)]


def matched_values(pattern: Term, value: Value) -> list[Value] | None:
    """The first match that has a value for every source."""
    for operands in matches(pattern, value):
        if len(values := [operand for operand in operands if isinstance(operand, Value)]) == len(operands):
            return values
    return None


def _of_value(pattern: Term, value: Value, bound: _Bound) -> Iterator[_Bound]:
    op = value.node.op
    if pattern.function == "source":
        yield from _with(pattern, value, bound)
    elif type(op) is Expression and op.axes in ((), (value.ndim - 1,)) and _may_match(pattern, op.results):
        yield from _of_term(pattern, op.results[0], value.node, bound)


def _may_match(pattern: Term, results: tuple[Term, ...]) -> bool:
    """This refuses a mere broadcast too, behind which a pattern would bind values of other shapes."""
    return len(results) == 1 and results[0].function == pattern.function


def _of_term(pattern: Term, term: Term, node: Node, bound: _Bound) -> Iterator[_Bound]:
    if term.function == "source":
        yield from _of_value(pattern, node.inputs[f"src_{term.value}"], bound)
    elif term.function == "number" and term.data_type == "f32":
        if pattern.function == "source":
            yield from _with(pattern, term.value, bound)
        elif pattern.function == "number" and math.isclose(pattern.value, term.value, rel_tol=_ROUNDING):
            yield bound
    elif term.function == pattern.function and term.data_type == pattern.data_type:
        yield from _of_all(pattern.arguments, term.arguments, node, bound)
        if term.function in _COMMUTATIVE:
            yield from _of_all(pattern.arguments, term.arguments[::-1], node, bound)


def _of_all(patterns: tuple[Term, ...], given: tuple[Term, ...], node: Node, bound: _Bound) -> Iterator[_Bound]:
    if not patterns:
        yield bound
        return
    for more in _of_term(patterns[0], given[0], node, bound):
        yield from _of_all(patterns[1:], given[1:], node, more)


def _with(wildcard: Term, operand: Operand, bound: _Bound) -> Iterator[_Bound]:
    if bound.get(wildcard.value, operand) == operand:
        yield bound | {wildcard.value: operand}
