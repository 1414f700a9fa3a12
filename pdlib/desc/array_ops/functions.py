"""The element-wise functions: what each computes, and its gradient. All keep NaN, as NumPy's do."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.terms import Term, call, cast, in_order, rewritten, where
from pdlib.desc.dtypes import Array


@frozen
class Function:
    """A basic function has a NumPy `reference`, and any other a `formula` over basic ones.

    `gradient(dy, y, *arguments)` gives a term for each argument, or None. A function without one is flat.
    """

    reference: Callable[..., Array] | None = None
    formula: Callable[..., Term] | None = None
    gradient: Callable[..., tuple[Term | None, ...]] | None = None


def _erfc(x: Array) -> Array:
    values: Array = np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)
    return values


def _integer_power(base: Array, exponent: Array) -> Array:
    powers: Array = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (abs(base) != 1), 0, powers)


def _power(base: Array, exponent: Array) -> Array:
    return np.asarray((_integer_power if base.dtype.kind == "i" else np.power)(base, exponent))


def _power_gradient(dy: Term, y: Term, base: Term, exponent: Term) -> tuple[Term, Term]:
    of_base = where(call("eq", exponent, 0), 0, dy * exponent * call("pow", base, exponent - 1))
    return of_base, where(call("eq", base, 0) & (exponent >= 0), 0, dy * y * call("log", base))


def _shared_on_ties(dy: Term, y: Term, first: Term, second: Term) -> tuple[Term, Term]:
    share = where(call("eq", first, second), dy * 0.5, dy)
    return where(call("eq", y, first), share, 0), where(call("eq", y, second), share, 0)


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def sigmoid_slope(x: Term) -> Term:
    """From `x` and not from the sigmoid, which rounds to 1 long before the slope is 0."""
    small = call("exp", -call("abs", x))
    return small / ((1 + small) * (1 + small))


def _softplus(x: Term) -> Term:
    return call("maximum", x, 0) + call("log1p", call("exp", -call("abs", x)))


def _gelu_gradient(dy: Term, y: Term, x: Term) -> tuple[Term]:
    density = call("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (dy * (call("normal_cdf", x) + x * density),)


_CUBIC, _DOUBLE_ROOT = 0.044715, 2 * math.sqrt(2 / math.pi)


def _gelu_tanh_argument(x: Term) -> Term:
    """Twice the usual argument: (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel."""
    return x * (x * x * (_DOUBLE_ROOT * _CUBIC) + _DOUBLE_ROOT)


def _gelu_tanh_gradient(dy: Term, y: Term, x: Term) -> tuple[Term]:
    x = call("clip", x, -30, 30)  # the slope is 0 or 1 out there, and the cube would overflow further on
    inner, inner_slope = _gelu_tanh_argument(x), x * x * (3 * _DOUBLE_ROOT * _CUBIC) + _DOUBLE_ROOT
    return (dy * (call("sigmoid", inner) + x * sigmoid_slope(inner) * inner_slope),)


def _mish_gradient(dy: Term, y: Term, x: Term) -> tuple[Term]:
    soft = _softplus(x)
    return (dy * (call("tanh", soft) + x * call("sigmoid", x) * (4 * sigmoid_slope(2 * soft))),)


def _hardsigmoid(x: Term) -> Term:
    return call("clip", x + 3, 0, 6) * (1 / 6)


def _hardswish_gradient(dy: Term, y: Term, x: Term) -> tuple[Term]:
    return (where(x <= -3, 0, where(x >= 3, dy, dy * ((x + 1.5) * (1 / 3)))),)


def _basic(reference: Any, gradient: Callable[..., tuple[Term | None, ...]] | None = None) -> Function:
    return Function(reference=reference, gradient=gradient)


def _derived(formula: Callable[..., Term], gradient: Callable[..., tuple[Term | None, ...]]) -> Function:
    return Function(formula=formula, gradient=gradient)


FUNCTIONS: dict[str, Function] = {
    "add": _basic(np.add, lambda dy, y, a, b: (dy, dy)),
    "sub": _basic(np.subtract, lambda dy, y, a, b: (dy, -dy)),
    "mul": _basic(np.multiply, lambda dy, y, a, b: (dy * b, dy * a)),
    "div": _basic(np.divide, lambda dy, y, a, b: (dy / b, -(dy / b) * (a / b))),
    "floor_divide": _basic(np.floor_divide),
    "mod": _basic(np.mod, lambda dy, y, a, b: (dy, -dy * call("floor_divide", a, b))),
    "pow": _basic(_power, _power_gradient),
    "maximum": _basic(np.maximum, _shared_on_ties),
    "minimum": _basic(np.minimum, _shared_on_ties),
    "neg": _basic(np.negative, lambda dy, y, x: (-dy,)),
    "abs": _basic(np.abs, lambda dy, y, x: (dy * call("sign", x),)),
    "sqrt": _basic(np.sqrt, lambda dy, y, x: (dy / (2 * y),)),
    "exp": _basic(np.exp, lambda dy, y, x: (dy * y,)),
    "expm1": _basic(np.expm1, lambda dy, y, x: (dy * call("exp", x),)),
    "log": _basic(np.log, lambda dy, y, x: (dy / x,)),
    "log1p": _basic(np.log1p, lambda dy, y, x: (dy / (1 + x),)),
    "sin": _basic(np.sin, lambda dy, y, x: (dy * call("cos", x),)),
    "cos": _basic(np.cos, lambda dy, y, x: (-dy * call("sin", x),)),
    "tanh": _basic(np.tanh, lambda dy, y, x: (dy * (4 * sigmoid_slope(2 * x)),)),
    "sigmoid": _basic(_sigmoid, lambda dy, y, x: (dy * sigmoid_slope(x),)),
    "gated": _basic(
        lambda x, gate: x * _sigmoid(gate),
        lambda dy, y, x, gate: (call("gated", dy, gate), dy * x * sigmoid_slope(gate)),
    ),
    "normal_cdf": _basic(
        lambda x: _erfc(x / -math.sqrt(2)) / 2,
        lambda dy, y, x: (dy * call("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi)),),
    ),
    "where": _basic(np.where, lambda dy, y, condition, a, b: (None, where(condition, dy, 0), where(condition, 0, dy))),
    **{name: _basic(getattr(np, name)) for name in ("sign", "floor", "ceil", "rint", "trunc")},
    **{name: _basic(getattr(np, f"bitwise_{name}")) for name in ("and", "or", "xor", "not")},
    "lt": _basic(np.less),
    "le": _basic(np.less_equal),
    "gt": _basic(np.greater),
    "ge": _basic(np.greater_equal),
    "eq": _basic(np.equal),
    "ne": _basic(np.not_equal),
    # relu's gradient reads the result, so that training need not keep the argument as well.
    "relu": _derived(lambda x: where(x <= 0, 0, x), lambda dy, y, x: (where(y <= 0, 0, dy),)),
    "leaky_relu": _derived(
        lambda x, slope: where(x > 0, x, x * slope),
        lambda dy, y, x, slope: (where(x > 0, dy, dy * slope), where(x > 0, 0, dy * x)),
    ),
    "clip": _derived(
        lambda x, low, high: call("minimum", call("maximum", x, low), high),
        lambda dy, y, x, low, high: (
            where((x <= low) | (x >= high), 0, dy),
            where((x <= low) & (low < high), dy, 0),
            where((x >= high) | (low >= high), dy, 0),
        ),
    ),
    "elu": _derived(
        lambda x, alpha: where(x > 0, x, alpha * call("expm1", x)),
        lambda dy, y, x, alpha: (where(x > 0, dy, dy * alpha * call("exp", x)), None),
    ),
    "gelu": _derived(lambda x: x * call("normal_cdf", x), _gelu_gradient),
    "gelu_tanh": _derived(lambda x: call("gated", x, _gelu_tanh_argument(x)), _gelu_tanh_gradient),
    "silu": _derived(
        lambda x: call("gated", x, x), lambda dy, y, x: (dy * (call("sigmoid", x) + x * sigmoid_slope(x)),)
    ),
    "softplus": _derived(_softplus, lambda dy, y, x: (dy * call("sigmoid", x),)),
    "mish": _derived(lambda x: x * call("tanh", _softplus(x)), _mish_gradient),
    "hardsigmoid": _derived(_hardsigmoid, lambda dy, y, x: (where((x <= -3) | (x >= 3), 0, dy * (1 / 6)),)),
    "hardswish": _derived(lambda x: x * _hardsigmoid(x), _hardswish_gradient),
}


def expanded(results: Iterable[Term]) -> tuple[Term, ...]:
    """`results` in basic functions alone."""

    def expand(term: Term) -> Term:
        formula = FUNCTIONS[term.function].formula if term.function in FUNCTIONS else None
        return expanded([formula(*term.arguments)])[0] if formula else term

    return rewritten(results, expand)


def source_gradients(result: Term, dy: Term, y: Term) -> dict[int, Term]:
    """For each float source of the element-wise `result`, its gradient. `y` stands for the result's value."""
    parts: dict[Term, list[Term]] = defaultdict(list, {result: [dy]})
    found = {}
    for term in reversed(in_order([result])):
        if term not in parts or not term.data_type.startswith(("f", "bf")):
            continue
        gradient = reduce(Term.__add__, parts[term])
        if term.function == "source":
            found[term.value] = gradient
        elif term.function == "cast":
            parts[term.arguments[0]].append(cast(gradient, term.arguments[0].data_type))
        elif term.arguments and (rule := FUNCTIONS[term.function].gradient):
            slopes = rule(gradient, y if term is result else term, *term.arguments)
            for argument, part in zip(term.arguments, slopes, strict=True):
                if part is not None:
                    parts[argument].append(part)
    return found
