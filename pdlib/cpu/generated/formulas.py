"""Computes element-wise terms in generated code."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from pdlib.cpu.codegen.control import as_long_as
from pdlib.cpu.codegen.memory import Variable
from pdlib.cpu.codegen.registers import Register, alike, any_lane, constant, intrinsic, maximum, minimum, select, vector
from pdlib.cpu.generated import vector_math
from pdlib.cpu.generated.casts import HALVES, converted
from pdlib.desc.array_ops.functions import expanded
from pdlib.desc.array_ops.terms import Term, in_order
from pdlib.desc.dtypes import DTYPES, FLOATS

_LARGEST_MULTIPLIED_POWER = 8


def evaluate(results: Sequence[Term], leaf: Callable[[Term], Register]) -> list[Register]:
    """The values of element-wise terms, each as wide as the widest leaf.

    `leaf` is asked once for each source and index, and gives a scalar or a vector of the term's `casts.stored_kind`.
    """
    results, known = expanded(results), dict[Term, Register]()
    for term in in_order(results):
        if term.function in ("source", "index"):
            known[term] = leaf(term).to("bool") if term.data_type == "bool" else leaf(term)
        else:
            known[term] = applied(term, [known[argument] for argument in term.arguments])
    lanes = max(value.lanes for value in known.values())
    return [vector(known[result], lanes) if lanes else known[result] for result in results]


def is_supported(term: Term) -> bool:
    """Whether `applied` computes this basic term. Its transcendental functions have the precision of f32."""
    if term.data_type == "f64":
        return term.function not in _TRANSCENDENTAL or _simple_exponent(term) is not None
    if term.function == "pow":
        return term.data_type != "bool"
    return term.data_type in FLOATS or term.function not in (*_TRANSCENDENTAL, "div", "sqrt")


def is_costly(term: Term) -> bool:
    """Whether this basic term takes a dozen instructions or more."""
    return term.function in (*_TRANSCENDENTAL, "floor_divide", "mod") and _simple_exponent(term) is None


def applied(term: Term, arguments: Sequence[Register]) -> Register:
    """A number, a cast or a basic function, given the values of its arguments."""
    if term.function == "number":
        if term.data_type in HALVES:
            return constant(int(np.array(term.value, DTYPES[term.data_type]).view(np.uint16)), "u16")
        return constant(term.value, term.data_type)
    given = term.arguments[-1].data_type
    if term.function == "cast":
        return converted(arguments[0], given, term.data_type)
    if term.function == "where":
        return select(arguments[0].to("bool"), *arguments[1:])
    if given in HALVES:
        result = _basic(term, [converted(argument, given, "f32") for argument in arguments])
        return converted(result, result.kind, term.data_type)
    return _basic(term, arguments)


def larger(first: Register, second: Register) -> Register:
    """`np.maximum`, which keeps NaN."""
    return select(second.ne(second), second, maximum(first, second))


def smaller(first: Register, second: Register) -> Register:
    """`np.minimum`, which keeps NaN."""
    return select(second.ne(second), second, minimum(first, second))


def _basic(term: Term, arguments: Sequence[Register]) -> Register:
    name, arguments = term.function, alike(*arguments)
    first = arguments[0]
    if name in ("floor", "ceil", "rint", "trunc", "sqrt"):
        return intrinsic(name, first) if first.is_float else first
    if name == "pow" and not first.is_float:
        return _integer_power(*arguments)
    if (exponent := _simple_exponent(term)) is not None:
        return _simple_power(first, exponent)
    if name in ("floor_divide", "mod"):
        return (_float_divmod if first.is_float else _integer_divmod)(*arguments)[name == "mod"]
    if name == "add" and first.kind == "bool":
        name = "or"
    return (_TRANSCENDENTAL.get(name) or _SIMPLE[name])(*arguments)


def _sign(x: Register) -> Register:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _simple_exponent(term: Term) -> float | None:
    if term.function != "pow" or term.arguments[1].function != "number":
        return None
    exponent = float(term.arguments[1].value)
    is_simple = abs(exponent) == 0.5 or (exponent.is_integer() and -2 <= exponent <= _LARGEST_MULTIPLIED_POWER)
    return exponent if is_simple else None


def _simple_power(base: Register, exponent: float) -> Register:
    if exponent == 0.5:  # NumPy takes the root too, which differs from C's pow at -0 and -inf
        return intrinsic("sqrt", base)
    if exponent == -0.5:
        return select(base.eq(-math.inf), 0.0, 1.0 / intrinsic("sqrt", base + 0.0))
    if exponent < 0:
        return _simple_power(1.0 / base, -exponent)
    if exponent < 2:
        return base if exponent else constant(1, base.kind, base.lanes)
    root = _simple_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _integer_power(base: Register, exponent: Register) -> Register:
    """A negative exponent gives the real power, rounded towards zero."""
    result, square = Variable(constant(1, base.kind, base.lanes)), Variable(base)
    bits = Variable(select(exponent < 0, exponent & 1, exponent))
    with as_long_as(lambda: any_lane(bits.value.ne(0))):
        result.value = select((bits.value & 1).eq(1), result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return select((exponent < 0) & abs(base).ne(1), 0, result.value)


def _integer_divmod(dividend: Register, divisor: Register) -> tuple[Register, Register]:
    negates = (divisor < 0) & divisor.eq(-1)
    safe = select(divisor.eq(0) | negates, 1, divisor)  # the processor traps on those two
    quotient, rest = dividend // safe, dividend % safe
    overshoots = rest.ne(0) & (rest < 0).ne(safe < 0)
    quotient = select(negates, -dividend, quotient - overshoots.to(quotient.kind))
    return select(divisor.eq(0), 0, quotient), select(overshoots, rest + safe, rest)


def _float_divmod(dividend: Register, divisor: Register) -> tuple[Register, Register]:
    rest = dividend % divisor
    overshoots = rest.ne(0) & (rest < 0).ne(divisor < 0)
    nearly_whole = (dividend - rest) / divisor - overshoots.to(rest.kind)
    whole = intrinsic("floor", nearly_whole)
    whole = select(nearly_whole - whole > 0.5, whole + 1, whole)
    quotient = select(divisor.eq(0), dividend / divisor, intrinsic("copysign", whole, dividend / divisor))
    return quotient, intrinsic("copysign", select(overshoots, rest + divisor, rest), divisor)


_TRANSCENDENTAL: dict[str, Callable[..., Register]] = {
    "pow": vector_math.power,
    **{
        name: getattr(vector_math, name)
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "gated", "normal_cdf")
    },
}
_SIMPLE: dict[str, Callable[..., Register]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "xor")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "eq": Register.eq,
    "ne": Register.ne,
    "maximum": larger,
    "minimum": smaller,
    "sign": _sign,
}
