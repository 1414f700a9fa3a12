"""Reductions and running sums."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pdlib.desc.array_ops.indexing import RunningSum
from pdlib.desc.array_ops.terms import Term, call, index, where
from pdlib.desc.checks import axis_index
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.onnx.operators.casts import wrapped
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import S64, Tensor

Reducer = Callable[[Value, Sequence[int]], Value]


def _reduced(function: str, value: Value, axes: Sequence[int]) -> Value:
    return ops.reduce(function, value, axes, keepdims=True)


def _sum_of_squares(value: Value, axes: Sequence[int]) -> Value:
    return _reduced("sum", ops.compute(lambda x: x * x, value), axes)


def _log_sum_exp(value: Value, axes: Sequence[int]) -> Value:
    shift = ops.detach(ops.compute(lambda x: where(call("abs", x) < math.inf, x, 0), _reduced("max", value, axes)))
    total = _reduced("sum", ops.compute(lambda x, shift: call("exp", x - shift), value, shift), axes)
    return ops.compute(lambda total, shift: call("log", total) + shift, total, shift)


_EXACT: dict[str, Reducer] = {
    **{name: partial(_reduced, name.lower()) for name in ("Sum", "Prod", "Max", "Min")},
    "L1": lambda value, axes: _reduced("sum", ops.elementwise("abs", value), axes),
    "SumSquare": _sum_of_squares,
}
_OF_FLOATS: dict[str, Reducer] = {
    "Mean": partial(_reduced, "mean"),
    "L2": lambda value, axes: ops.elementwise("sqrt", _sum_of_squares(value, axes)),
    "LogSum": lambda value, axes: ops.elementwise("log", _reduced("sum", value, axes)),
    "LogSumExp": _log_sum_exp,
}
_OF_SIZES: dict[str, Callable[..., Array]] = {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min}


def _reduce(
    name: str,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    axes = given.ints() if given else axes
    axes = axis_tuple(axes, x.ndim) if axes or noop_with_empty_axes else tuple(range(x.ndim))
    require(x.is_float or name in _EXACT)
    require(name not in ("Max", "Min", "Mean", "LogSumExp") or all(x.shape[axis] != 0 for axis in axes))
    if x.is_known and x.dtype == S64 and name in _OF_SIZES:
        result = x.like(_OF_SIZES[name](x.array, axis=tuple(axes), keepdims=True))
    else:
        result = x.like(wrapped((_EXACT | _OF_FLOATS)[name](x.value, axes), x.dtype))
    return result if keepdims else result.reshaped([size for axis, size in enumerate(x.shape) if axis not in axes])


def _position(function: str, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis, value = axis_index("axis", axis, x.ndim), ops.detach(x.value)

    def candidates(x: Term, extreme: Term) -> Term:
        return where(call("eq", x, extreme) | call("ne", x, x), index(axis), -1 if select_last_index else 2**62)

    positions = ops.compute(candidates, value, _reduced(function, value, [axis]))
    return Tensor(S64, held=ops.reduce("max" if select_last_index else "min", positions, axis, bool(keepdims)))


for _name in _EXACT | _OF_FLOATS:
    rule(f"Reduce{_name}")(partial(_reduce, _name))
rule("ArgMax")(partial(_position, "max"))
rule("ArgMin")(partial(_position, "min"))


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Value:
    return _reduced("mean", x.value, tuple(range(2, x.ndim)))


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Value:
    return _reduced("max", x.value, tuple(range(2, x.ndim)))


@rule("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Value:
    norm = {1: _EXACT["L1"], 2: _OF_FLOATS["L2"]}[p](x.value, [axis])
    return ops.compute(lambda x, norm: where(call("eq", norm, 0), 0, x / norm), x.value, norm)


@rule("CumSum")
def running_sum(x: Tensor, along: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Value:
    axis = axis_index("axis", along.ints()[0], x.ndim)
    rows = ops.reshape(x.value, (math.prod(x.shape[:axis]), size := x.shape[axis], math.prod(x.shape[axis + 1 :])))
    if exclusive:
        rows = ops.narrow(ops.pad(rows, [(0, 0), (1, 1), (0, 0)]), 1, 2 if reverse else 0, size)
    return wrapped(ops.reshape(ops.add(RunningSum(bool(reverse)), rows), x.shape), x.dtype)
