"""Arithmetic, comparisons and activations. On small known integers, such as sizes, they are worked out at once."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pdlib.desc.array_ops.random import Random
from pdlib.desc.array_ops.terms import COMPARISONS, Term, call, where
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.sizes import Symbolic
from pdlib.onnx.file import numpy_type
from pdlib.onnx.operators.casts import converted, wrapped
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import BOOL, F32, HELD, Tensor, is_small

_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    "maximum": max,
    "minimum": min,
    "abs": lambda size: size if size >= 0 else -size,
    "mod": lambda first, second: first % second if second else 0,
}
_MAY_OVERFLOW = ("add", "sub", "mul", "neg", "abs", "not")


def _are_sizes(*tensors: Tensor) -> bool:
    are_known = all(tensor.is_known and not tensor.is_float for tensor in tensors)
    return are_known and is_small(np.broadcast_shapes(*(tensor.shape for tensor in tensors)))


def _of_sizes(function: Callable[..., Any], dtype: Any, *tensors: Tensor) -> Tensor:
    def in_range(*items: Any) -> Any:
        result = function(*items)
        if type(result) is Symbolic or dtype == BOOL:
            return result
        return (result - (low := int(np.iinfo(dtype).min))) % 2 ** (8 * dtype.itemsize) + low

    arrays = np.broadcast_arrays(*(tensor.array.astype(object) for tensor in tensors))
    items = [in_range(*items) for items in zip(*(array.flat for array in arrays), strict=True)]
    return Tensor.of_sizes(np.array(items, object).reshape(arrays[0].shape), dtype)


def apply(function: str, *tensors: Tensor) -> Tensor:
    """One of the graph's functions, on tensors of one type."""
    dtype = BOOL if function in COMPARISONS else tensors[0].dtype
    if function in _ON_SIZES and _are_sizes(*tensors):
        return _of_sizes(_ON_SIZES[function], dtype, *tensors)
    if dtype == BOOL and function in ("and", "or", "xor", "not") and _are_sizes(*tensors):
        return Tensor.of(getattr(np, f"logical_{function}")(*(tensor.array for tensor in tensors)))
    value = ops.elementwise(function, *(tensor.operand for tensor in tensors))
    return Tensor(dtype, held=wrapped(value, dtype) if function in _MAY_OVERFLOW else value)


def _function(name: str) -> Callable[..., Tensor]:
    return lambda *tensors: apply(name, *tensors)


def _folding(name: str) -> Callable[..., Tensor]:
    return lambda *tensors: reduce(partial(apply, name), tensors)


def _formula(formula: Callable[[Term], Term]) -> Callable[[Tensor], Value]:
    def function(x: Tensor) -> Value:
        require(x.is_float)
        return ops.compute(formula, x.value)

    return function


def _erf(x: Term) -> Term:
    return call("normal_cdf", x * math.sqrt(2)) * 2 - 1


def _sinh(x: Term) -> Term:
    return (call("expm1", x) - call("expm1", -x)) * 0.5


_SAME_NAMES = ("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid")
_FUNCTIONS = {
    **{name: name.lower() for name in (*_SAME_NAMES, "Floor", "Ceil", "Softplus", "Mish", "Log1p", "Expm1")},
    **{prefix + name: name.lower() for name in ("And", "Or", "Xor", "Not") for prefix in ("", "Bitwise")},
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Equal": "eq",
    "Round": "rint",
    "HardSwish": "hardswish",
}
_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "Erf": _erf,
    "Reciprocal": lambda x: 1 / x,
    "Tan": lambda x: call("sin", x) / call("cos", x),
    # From half the argument, since exp(x) overflows a little sooner than these do.
    "Sinh": lambda x: _sinh(x * 0.5) * (call("exp", x * 0.5) + call("exp", x * -0.5)),
    "Cosh": lambda x: _sinh(x * 0.5) * _sinh(x * 0.5) * 2 + 1,
    "Softsign": lambda x: x / (1 + call("abs", x)),
    "IsNaN": lambda x: call("ne", x, x),
}
for _operator, _name in _FUNCTIONS.items():
    rule(_operator)(_function(_name))
for _operator, _name in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    rule(_operator)(_folding(_name))
for _operator, _terms in _FORMULAS.items():
    rule(_operator)(_formula(_terms))


@rule("Mean")
def mean(*tensors: Tensor) -> Value:
    return ops.elementwise("div", reduce(partial(apply, "add"), tensors).value, float(len(tensors)))


def _quotient_of_sizes(first: int, second: int) -> int:
    """Rounded towards zero."""
    if not second:
        return 0
    return first // second if (first >= 0) == (second > 0) else -(-first // second)


def _quotient(first: Term, second: Term) -> Term:
    floor = call("floor_divide", first, second)
    return where((floor < 0) & call("ne", floor * second, first), floor + 1, floor)


@rule("Div")
def divide(first: Tensor, second: Tensor) -> Tensor | Value:
    if first.is_float:
        return apply("div", first, second)
    if _are_sizes(first, second):
        return _of_sizes(_quotient_of_sizes, first.dtype, first, second)
    return wrapped(ops.compute(_quotient, first.value, second.value), first.dtype)


@rule("Mod")
def modulo(first: Tensor, second: Tensor, *, fmod: int = 0) -> Tensor | Value:
    require(not first.is_float)
    if not fmod:
        return apply("mod", first, second)
    if _are_sizes(first, second):
        return _of_sizes(lambda a, b: a - b * _quotient_of_sizes(a, b), first.dtype, first, second)
    return ops.compute(lambda a, b: a - b * _quotient(a, b), first.value, second.value)


@rule("Pow")
def power(base: Tensor, exponent: Tensor) -> Value:
    require(base.is_float or not exponent.is_float)
    return wrapped(ops.elementwise("pow", base.operand, exponent.operand), base.dtype)


@rule("Where")
def select(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    if _are_sizes(condition, chosen, otherwise):
        return chosen.like(np.where(condition.array, chosen.array, otherwise.array))
    return chosen.like(ops.select(condition.operand, chosen.operand, otherwise.operand))


@rule("Clip")
def clip(
    x: Tensor, low: Tensor | None = None, high: Tensor | None = None, *, min: Any = None, max: Any = None
) -> Tensor | Value:
    if not x.is_float:
        x = apply("maximum", x, low) if low else x
        return apply("minimum", x, high) if high else x
    lowest = low.reshaped(()).operand if low else -math.inf if min is None else min
    highest = high.reshaped(()).operand if high else math.inf if max is None else max
    return ops.elementwise("clip", x.value, lowest, highest)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low, high = (-math.inf if detect_negative else math.nan), (math.inf if detect_positive else math.nan)
    return ops.compute(lambda x: call("eq", x, low) | call("eq", x, high), x.value)


@rule("Relu")
def relu(x: Tensor) -> Value:
    return ops.elementwise("relu", x.value) if x.is_float else ops.elementwise("maximum", x.value, 0)


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Value:
    return ops.elementwise("leaky_relu", x.value, alpha)


@rule("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Value:
    require(x.is_float)
    return ops.elementwise("leaky_relu", x.value, slope.value)


@rule("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Value:
    return ops.elementwise("elu", x.value, alpha)


@rule("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return ops.compute(lambda x: call("elu", x, alpha) * gamma, x.value)


@rule("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Value:
    return ops.compute(lambda x: where(x > 0, x, call("expm1", x / alpha) * alpha), x.value)


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Value:
    return ops.compute(lambda x: where(x > alpha, x, 0), x.value)


@rule("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    require(x.is_float)
    return ops.compute(lambda x: where(x < -lambd, x + bias, where(x > lambd, x - bias, 0)), x.value)


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if (alpha, beta) == (float(np.float32(1 / 6)), 0.5):
        return ops.elementwise("hardsigmoid", x.value)
    return ops.compute(lambda x: call("clip", x * alpha + beta, 0, 1), x.value)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Value:
    return ops.elementwise({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x.value)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Value:
    return ops.compute(lambda x: call("silu", x) if alpha == 1 else x * call("sigmoid", x * alpha), x.value)


def _random(is_normal: bool, shape: Any, dtype: Any, scale: float, shift: float) -> Tensor:
    require(HELD.get(dtype) == "f32")
    drawn = ops.add(Random(is_normal=is_normal), shape=tuple(shape))
    return Tensor(dtype, held=converted(ops.compute(lambda x: x * scale + shift, drawn), dtype))


@rule("RandomNormal", "RandomNormalLike")
def random_normal(
    x: Tensor | None = None, *, shape: Any = (), dtype: int = 0, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return _random(True, x.shape if x else shape, numpy_type(dtype) if dtype else x.dtype if x else F32, scale, mean)


@rule("RandomUniform", "RandomUniformLike")
def random_uniform(
    x: Tensor | None = None, *, shape: Any = (), dtype: int = 0, low: float = 0.0, high: float = 1.0
) -> Tensor:
    declared = numpy_type(dtype) if dtype else x.dtype if x else F32
    return _random(False, x.shape if x else shape, declared, high - low, low)
