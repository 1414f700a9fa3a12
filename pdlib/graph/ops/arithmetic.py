"""Element-wise functions and reductions, with the rule for types.

Masks are bool, and integers are s64 and exact. They become f32 when they meet a float or a function of reals.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression, compacted
from pdlib.desc.array_ops.terms import COMPARISONS, Term
from pdlib.desc.checks import Shape, expect_broadcast, with_ndim
from pdlib.desc.dtypes import FLOATS
from pdlib.desc.kinds.reduction import axis_tuple
from pdlib.errors import DTypeError, ShapeError
from pdlib.graph.node import Value
from pdlib.graph.ops.core import add, extent
from pdlib.graph.ops.views import reshape, with_axes
from pdlib.graph.sizes import Symbolic, same

Operand = Value | float  # a plain number, or a symbolic size

_RANKS = ("bool", "s64", "f32")
_BITWISE = ("and", "or", "xor", "not")
_ON_INTEGERS = ("add", "sub", "mul", "floor_divide", "mod", "pow", "maximum", "minimum", "neg", "abs", "sign", "clip")
_ON_MASKS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}


def compute(formula: Callable[..., Term], *values: Value, shape: Shape | None = None) -> Value:
    """The element-wise `formula` of a term for each of `values`, which broadcast."""
    ndim = max([len(shape or ()), *(value.ndim for value in values)])
    op, used = compacted((formula(*(terms.source(at, value.data_type) for at, value in enumerate(values))),))
    return add(op, *(with_axes(values[position], ndim) for position in used), shape=shape)


def cast(value: Value, data_type: str) -> Value:
    """`value` in another type."""
    return value if value.data_type == data_type else compute(lambda x: terms.cast(x, data_type), value)


def as_float(value: Value) -> Value:
    """`value` in f32, as layers take it."""
    return cast(value, "f32")


def common_type(*operands: Operand) -> str:
    """The type in which operands meet."""
    return max(map(_rank_type, operands), key=_RANKS.index)


def _rank_type(operand: Any) -> str:
    if isinstance(operand, Value):
        return "f32" if operand.data_type in FLOATS else "bool" if operand.data_type == "bool" else "s64"
    if isinstance(operand, bool):
        return "bool"
    return "s64" if type(operand) is Symbolic or (isinstance(operand, int) and abs(operand) < 2**63) else "f32"


def _of_operands(formula: Callable[..., Term], operands: Sequence[Any], types: Sequence[str]) -> Value:
    operands = [extent(operand) if type(operand) is Symbolic else operand for operand in operands]  # type: ignore[arg-type]

    def typed(*sources: Term) -> Term:
        remaining = iter(sources)
        return formula(
            *(
                terms.cast(next(remaining), data_type)
                if isinstance(operand, Value)
                else terms.number(operand, data_type)
                for operand, data_type in zip(operands, types, strict=True)
            )
        )

    values = [operand for operand in operands if isinstance(operand, Value)]
    return compute(typed, *values, shape=None if values else ())


def elementwise(function: str, *operands: Operand) -> Value:
    """One of `FUNCTIONS`, with NumPy's broadcasting."""
    data_type = common_type(*operands)
    if function in _BITWISE and data_type == "f32":
        raise DTypeError(f"{function}: expected masks or integers, got floats")
    if data_type == "bool" and function in _ON_MASKS:
        function = _ON_MASKS[function]
    elif function not in _BITWISE:
        is_exact = data_type != "f32" and function in (*_ON_INTEGERS, *COMPARISONS)
        data_type = "s64" if is_exact else "f32"
    return _of_operands(lambda *typed: terms.call(function, *typed), operands, [data_type] * len(operands))


def select(condition: Operand, chosen: Operand, otherwise: Operand) -> Value:
    """`np.where`."""
    data_type = common_type(chosen, otherwise)
    return _of_operands(terms.where, (condition, chosen, otherwise), ("bool", data_type, data_type))


def filled(shape: Shape, number: float = 0.0, data_type: str = "f32") -> Value:
    """`np.full`."""
    return compute(lambda: terms.number(number, data_type), shape=shape)


def iota(shape: Shape, axis: int = 0) -> Value:
    """Each element's position along `axis`."""
    return compute(lambda: terms.index(axis), shape=shape)


def broadcast_to(value: Value, shape: Shape, name: str = "array") -> Value:
    """`np.broadcast_to`."""
    expect_broadcast(name, with_ndim(value.shape, len(shape)), shape)
    return value if same(value.shape, shape) else compute(lambda x: x, value, shape=shape)


def reduce(function: str, value: Value, axis: int | Sequence[int] | None, keepdims: bool = False) -> Value:
    """NumPy's "sum", "mean", "prod", "max" or "min"."""
    axes, data_type = axis_tuple(axis, value.ndim), common_type(value)
    if function not in ("sum", "prod") and any(value.shape[item] == 0 for item in axes):
        raise ShapeError(f"array: expected elements for {function} along axes {axes}, got shape {value.shape}")
    if function not in ("max", "min"):
        data_type = "f32" if function == "mean" or data_type == "f32" else "s64"
    value = cast(value, data_type)
    if longer := tuple(item for item in axes if not same(value.shape[item], 1)):
        value = add(Expression(1, (terms.call(function, terms.source(0, data_type)),), longer), value)
    return value if keepdims else reshape(value, [size for item, size in enumerate(value.shape) if item not in axes])
