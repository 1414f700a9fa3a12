"""Reductions and running sums."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.terms import Term
from pdlib.desc.checks import axis_index
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.tracing.numpy.elementwise import graph_type
from pdlib.tracing.numpy.indexing import along
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.traced import Traced, value_of


def _in_type(a: Any, dtype: Any) -> Value:
    return value_of(a) if dtype is None else ops.cast(value_of(a), graph_type(dtype))


def _total(function: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return ops.reduce(function, _in_type(a, dtype), axis, keepdims)


def _extreme(function: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return ops.reduce(function, value_of(a), axis, keepdims)


def _any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return ops.elementwise("gt", ops.reduce("sum", ops.cast(value_of(a), "bool"), axis, keepdims), 0)


def _all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    is_false = ops.elementwise("not", ops.cast(value_of(a), "bool"))
    return ops.elementwise("eq", ops.reduce("sum", is_false, axis, keepdims), 0)


def _variance(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    value = ops.as_float(value_of(a))
    deviation = ops.elementwise("sub", value, ops.reduce("mean", value, axis, keepdims=True))
    squares = ops.compute(lambda x: x * x, deviation)
    if not ddof:
        return ops.reduce("mean", squares, axis, keepdims)
    count = math.prod(value.shape[item] for item in axis_tuple(axis, value.ndim))
    freedom = ops.elementwise("maximum", ops.elementwise("sub", ops.extent(count), ddof), 0)
    return ops.elementwise("div", ops.reduce("sum", squares, axis, keepdims), freedom)


def _deviation(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    return root_of_squares(_variance(a, axis, ddof=ddof, keepdims=keepdims))


def root_of_squares(squares: Value) -> Value:
    """The square root, with PyTorch's gradient of 0 where a norm is 0."""

    def formula(x: Term) -> Term:
        is_zero = terms.call("eq", x, 0)
        return terms.where(is_zero, 0, terms.call("sqrt", terms.where(is_zero, 1, x)))

    return ops.compute(formula, squares)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    value = ops.as_float(value_of(x))
    if ord is not None and (ord not in (1, 2, math.inf) or len(axis_tuple(axis, value.ndim)) != 1):
        raise untraceable(f"np.linalg.norm with ord={ord!r}. It takes 1, 2 or inf along one axis")
    if ord in (1, math.inf):
        return ops.reduce("sum" if ord == 1 else "max", ops.elementwise("abs", value), axis, keepdims)
    return root_of_squares(ops.reduce("sum", ops.compute(lambda term: term * term, value), axis, keepdims))


def _position_of(function: str, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """The first position of the extreme, or of a NaN."""
    value = ops.detach(value_of(a))
    if axis is None:
        position = _first(function, ops.reshape(value, (-1,)), 0, keepdims=False)
        return ops.reshape(position, (1,) * value.ndim if keepdims else ())
    return _first(function, value, axis_index("axis", axis, value.ndim), keepdims)


def _first(function: str, value: Value, axis: int, keepdims: bool) -> Value:
    def formula(x: Term, extreme: Term) -> Term:
        return terms.where(terms.call("eq", x, extreme) | terms.call("ne", x, x), terms.index(axis), 2**62)

    extreme = ops.reduce(function, value, axis, keepdims=True)
    return ops.reduce("min", ops.compute(formula, ops.cast(value, extreme.data_type), extreme), axis, keepdims)


def _cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Value:
    return ops.running_sum(*along(Traced(_in_type(a, dtype)), axis))


RULES: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): partial(_total, name) for name in ("sum", "mean", "prod")},
    **{getattr(np, prefix + name): partial(_extreme, name) for name in ("max", "min") for prefix in ("", "a")},
    **{getattr(np, f"arg{name}"): partial(_position_of, name) for name in ("max", "min")},
    np.any: _any,
    np.all: _all,
    np.var: _variance,
    np.std: _deviation,
    np.linalg.norm: _norm,
    np.cumsum: _cumsum,
}
