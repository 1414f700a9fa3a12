"""What traced code sees in a shape: an int, as far as it can tell, that stays symbolic through integer arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pdlib.graph.sizes import Symbolic, hint, settled
from pdlib.graph.trace import current
from pdlib.tracing.watching import Opaque

_HIGHEST_SYMBOLIC_POWER = 4


def _symbolic(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[[Size, Any], Any]:
    """An operator that stays symbolic between integers."""
    bound = _bound(function, is_reflected)

    def apply(self: Size, other: Any) -> Any:
        other = size_of(other)
        if type(other) not in (int, Symbolic):
            return bound(self, other)
        return for_user(function(other, size_of(self)) if is_reflected else function(size_of(self), other))

    return apply


def _bound(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[[Size, Any], Any]:
    """An operator that binds the graph to the size's value."""

    def apply(self: Size, other: Any) -> Any:
        if isinstance(other, Opaque) and type(other) is not Size:
            return NotImplemented  # a traced array takes the size as it is
        other = int(other) if type(other) is Size else other
        return function(other, int(self)) if is_reflected else function(int(self), other)

    return apply


def _of_int(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments: function(self.__index__(), *arguments)


class Size(Opaque):
    """Comparing one leaves a guard. Any use of its very value, such as `range(size)`, binds the graph to that."""

    __slots__ = ("_size",)

    def __init__(self, size: Symbolic) -> None:
        self._size = size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true. A real subclass of int would give its value to C code unnoticed."""
        return int

    def __index__(self) -> int:
        return operator.index(size_of(self))

    def __bool__(self) -> bool:
        return bool(size_of(self))

    def __neg__(self) -> Any:
        return for_user(-size_of(self))

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and 0 <= other <= _HIGHEST_SYMBOLIC_POWER:
            return math.prod([self] * other)
        return _bound(operator.pow)(self, other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(int(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    __add__, __radd__ = _symbolic(operator.add), _symbolic(operator.add, True)
    __sub__, __rsub__ = _symbolic(operator.sub), _symbolic(operator.sub, True)
    __mul__, __rmul__ = _symbolic(operator.mul), _symbolic(operator.mul, True)
    __floordiv__, __rfloordiv__ = _symbolic(operator.floordiv), _symbolic(operator.floordiv, True)
    __mod__, __rmod__ = _symbolic(operator.mod), _symbolic(operator.mod, True)
    __lt__, __le__, __gt__, __ge__ = map(_symbolic, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _symbolic(operator.eq), _symbolic(operator.ne)
    __truediv__, __rtruediv__ = _bound(operator.truediv), _bound(operator.truediv, True)
    __rpow__ = _bound(operator.pow, True)
    __hash__, __float__, __repr__, __format__ = map(_of_int, (hash, float, repr, format))
    __round__, __floor__, __ceil__ = map(_of_int, (round, math.floor, math.ceil))


def size_of(value: Any) -> Any:
    """The graph's size for a `Size` or a NumPy integer, and anything else as it is."""
    if type(value) is not Size:
        return int(value) if isinstance(value, np.integer) else value
    trace = current.get()
    return settled(value._size) if trace and trace.symbols is value._size.symbols else hint(value._size)


def sizes_of(shape: Any) -> tuple[Any, ...]:
    """`size_of` each size of a shape, which may be a single one."""
    return tuple(map(size_of, shape if isinstance(shape, tuple | list | np.ndarray) else [shape]))


def for_user(size: Any) -> Any:
    """A `Size` for a symbolic size, and anything else as it is."""
    return Size(size) if type(size) is Symbolic else size
