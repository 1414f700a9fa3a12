"""Ufuncs, and the other functions that work element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pdlib.desc.array_ops.terms import Term, call, where
from pdlib.desc.dtypes import DTYPES, FLOATS
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.arithmetic import common_type
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.traced import operand_of, value_of

_TYPES_BY_KIND = {"b": "bool", "i": "s64", "u": "s64", "f": "f32"}
_SAME_NAMES = ("add", "floor_divide", "sign", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
_FUNCTIONS = {getattr(np, name): name for name in _SAME_NAMES} | {
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.remainder: "mod",
    np.negative: "neg",
    np.absolute: "abs",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.invert: "not",
}


def _log_add_exp(first: Term, second: Term) -> Term:
    gap = where(call("eq", first, second), 0, -call("abs", first - second))  # inf - inf would be NaN
    return call("maximum", first, second) + call("log1p", call("exp", gap))


_OF_FLOATS: dict[np.ufunc, Callable[..., Term]] = {
    np.fabs: lambda x: call("abs", x),
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: call("pow", 2.0, x),
    np.tan: lambda x: call("sin", x) / call("cos", x),
    np.sinh: lambda x: (call("expm1", x) - call("expm1", -x)) * 0.5,
    np.cosh: lambda x: (call("exp", x) + call("exp", -x)) * 0.5,
    np.logaddexp: _log_add_exp,
    np.isnan: lambda x: call("ne", x, x),
    np.isinf: lambda x: call("eq", call("abs", x), math.inf),
    np.isfinite: lambda x: call("abs", x) < math.inf,
}


def _function(name: str, *operands: Any) -> Value:
    return ops.elementwise(name, *map(operand_of, operands))


def _of_floats(formula: Callable[..., Term], *operands: Any) -> Value:
    return ops.compute(formula, *(ops.as_float(value_of(operand)) for operand in operands))


def _logarithm(base: float, x: Any) -> Value:
    """Exact at the powers of `base`, where an error in the last bit would move a `floor` or a `ceil` by one."""
    value = ops.as_float(value_of(x))
    estimate = ops.compute(lambda term: call("log", term) * (1 / math.log(base)), value)

    def error(term: Term, exponent: Term) -> Term:
        whole = call("rint", exponent)
        # `pow` may be a bit off itself. Near 1 the estimate is better than this test.
        is_power = call("abs", call("pow", base, whole) / term - 1) < 2**-22
        return where(is_power & call("ne", whole, 0), exponent - whole, 0)

    return ops.elementwise("sub", estimate, ops.detach(ops.compute(error, value, estimate)))


def _logical(name: str, *operands: Any) -> Value:
    return ops.elementwise(name, *(ops.cast(value_of(operand), "bool") for operand in operands))


def _rounded(name: str, x: Any) -> Value:
    return _function(name, x) if value_of(x).data_type in FLOATS else value_of(x)


def _round(a: Any, decimals: int = 0) -> Value:
    value = value_of(a)
    if value.data_type not in FLOATS:
        return value if decimals >= 0 else _nearest_multiple(ops.cast(value, "s64"), 10**-decimals)
    scale = 10.0**decimals
    return _of_floats(lambda x: call("rint", x * scale) / scale, a) if decimals else _function("rint", a)


def _nearest_multiple(integers: Value, step: int) -> Value:
    """Of two that are equally near, the even multiple. `step` is even."""

    def formula(number: Term) -> Term:
        count, rest = call("floor_divide", number, step), call("mod", number, step)
        return where(rest + (count & 1) > step // 2, count + 1, count) * step

    return ops.compute(formula, integers)


def _power(base: Any, exponent: Any) -> Value:
    """A negative integer exponent gives floats, where NumPy refuses it."""
    exponent = operand_of(exponent)
    return ops.elementwise(
        "pow", operand_of(base), float(exponent) if type(exponent) is int and exponent < 0 else exponent
    )


def _extreme(name: str, first: Any, second: Any) -> Value:
    """Against a number it is a clip, whose gradient is 0 at the bound."""
    array, bound = operand_of(first), operand_of(second)
    if not isinstance(array, Value):
        array, bound = bound, array
    if type(bound) not in (int, float) or common_type(array, bound) != "f32":
        return ops.elementwise(name, array, bound)
    return _clipped(array, *((bound, None) if name == "maximum" else (None, bound)))


def _clipped(value: Any, low: Any, high: Any) -> Value:
    if low is not None and high is not None:
        return ops.elementwise("clip", value, low, high)
    if common_type(value, *(bound for bound in (low, high) if bound is not None)) != "f32":
        return ops.elementwise("minimum", value, high) if low is None else ops.elementwise("maximum", value, low)
    if type(low) in (int, float) and low == 0:
        return ops.elementwise("relu", value)
    return ops.elementwise("clip", value, -math.inf if low is None else low, math.inf if high is None else high)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if low is None and high is None:
        return value_of(a)
    return _clipped(value_of(a), *(None if bound is None else operand_of(bound) for bound in (low, high)))


def graph_type(dtype: Any) -> str:
    """The type in which a graph holds NumPy's `dtype`."""
    found = np.dtype(dtype)
    if found == np.float16:
        return "f16"
    if found.kind in _TYPES_BY_KIND:
        return _TYPES_BY_KIND[found.kind]
    if found == DTYPES["bf16"]:
        return "bf16"
    raise untraceable(f"a conversion to {found}")


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Value:
    """Integers narrower than int64 wrap as NumPy's do, and are then held as int64 again."""
    value, found = ops.cast(value_of(x), graph_type(dtype)), np.dtype(dtype)
    if found.kind not in "iu" or found.itemsize == 8:
        return value
    low, count = int(np.iinfo(found).min), 2 ** (8 * found.itemsize)
    return ops.compute(lambda number: ((number - low) & (count - 1)) + low, value)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    largest = float(np.finfo(np.float32).max)

    def formula(term: Term) -> Term:
        finite = where(term < -largest, -largest if neginf is None else neginf, term)
        return where(call("ne", term, term), nan, where(term > largest, largest if posinf is None else posinf, finite))

    return _of_floats(formula, x) if value_of(x).data_type in FLOATS else value_of(x)


RULES: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(_function, name) for ufunc, name in _FUNCTIONS.items()},
    **{ufunc: partial(_of_floats, formula) for ufunc, formula in _OF_FLOATS.items()},
    **{getattr(np, f"logical_{name}"): partial(_logical, name) for name in ("and", "or", "xor", "not")},
    **{getattr(np, name): partial(_rounded, name) for name in ("floor", "ceil", "rint", "trunc")},
    **{getattr(np, name): partial(_extreme, name) for name in ("maximum", "minimum")},
    np.log2: partial(_logarithm, 2.0),
    np.log10: partial(_logarithm, 10.0),
    np.positive: lambda x: value_of(x),
    np.square: lambda x: _function("mul", x, x),
    np.power: _power,
    np.round: _round,
    np.clip: _clip,
    np.where: lambda condition, x, y: ops.select(*map(operand_of, (condition, x, y))),
    np.astype: astype,
    np.copy: lambda a: value_of(a),
    np.nan_to_num: _nan_to_num,
}
