"""Symbolic sizes.

Every axis of every input starts as a symbol, whose value in the call that is being traced is its hint. Code that
compares a size gets the answer for the hints, and leaves a guard: the graph serves just the sizes that give every guard
the same answer. An equality that settles a symbol replaces it everywhere.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

from pdlib.graph.polynomials import Polynomial, difference, exact_quotient, product, summed, value_of

_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


class Symbols:
    """The variables of one trace: first a symbol for each axis of the inputs, then quotients of what came before."""

    era: ClassVar[object] = object()  # changes whenever any trace replaces a symbol

    def __init__(self, hints: Sequence[int] = ()) -> None:
        self.hints = list(hints)
        self._sizes: dict[Polynomial, Any] = {}
        self._replacements: dict[int, Polynomial] = {}
        self.may_replace = True
        self._count = len(hints)
        self._quotients: dict[tuple[Polynomial, Polynomial], int] = {}
        self._guards: dict[tuple[Polynomial, str], None] = {}  # each compares a polynomial with 0
        # Layer after layer asks the same of the same few sizes. The answers hold until a symbol is replaced.
        self.settled_size, self.applied = cache(self._settled_size), cache(self._applied)

    def symbol(self, variable: int) -> int:
        """The size that a variable stands for."""
        return self.size((((variable,), 1),))

    def size(self, polynomial: Polynomial) -> int:
        """An int, or the one `Symbolic` of this polynomial, which acts as an int."""
        size: Any = self._sizes.get(polynomial)
        if size is None:
            is_number = not polynomial or not polynomial[0][0]
            size = value_of(polynomial, self.hints) if is_number else Symbolic(polynomial, self)
            size = self._sizes.setdefault(polynomial, size)
        return size  # type: ignore[no-any-return]

    def variables(self, sizes: Sequence[int]) -> list[int] | None:
        """The value of each variable for inputs of other sizes, or None if those fail a guard."""
        values = list(sizes)
        for dividend, divisor in self._quotients:
            values.append(value_of(dividend, values) // (value_of(divisor, values) or 1))  # a guard refuses 0
        holds = all(_RELATIONS[relation](value_of(polynomial, values), 0) for polynomial, relation in self._guards)
        return values if holds else None

    def _applied(self, rule: _Rule, first: Any, second: Any) -> Any:
        return rule(self, polynomial_of(settled(first)), polynomial_of(settled(second)))

    def _settled_size(self, size: Symbolic) -> int:
        terms: list[Any] = []
        for monomial, factor in size.polynomial:
            term: Polynomial = (((), factor),)
            for variable in monomial:
                term = product(term, self._settled_variable(variable))
            terms += term
        return self.size(summed(terms))

    def _settled(self, polynomial: Polynomial) -> Polynomial:
        return polynomial_of(settled(self.size(polynomial)))

    def _operands(self, variable: int) -> tuple[Polynomial, ...]:
        return list(self._quotients)[variable - self._count] if variable >= self._count else ()

    def _inside(self, variable: int) -> set[int]:
        """The symbols that a quotient is made of."""
        direct = {inner for operand in self._operands(variable) for monomial, _ in operand for inner in monomial}
        return {symbol for inner in direct for symbol in self._inside(inner) or {inner}}

    def _settled_variable(self, variable: int) -> Polynomial:
        if variable in self._replacements:
            return self._settled(self._replacements[variable])
        operands = self._operands(variable)
        return self.quotient(*map(self._settled, operands)) if operands else (((variable,), 1),)

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """`dividend // divisor`, which is not 0."""
        if (exact := exact_quotient(dividend, divisor)) is not None:
            return exact
        whole: Polynomial = ()
        if not divisor[0][0] and (number := divisor[0][1]):
            whole = summed((monomial, factor // number) for monomial, factor in dividend)
            dividend = difference(dividend, product(whole, divisor))
            if not dividend[0][0]:
                return whole
        if (dividend, divisor) not in self._quotients:
            self._quotients[dividend, divisor] = len(self.hints)
            self.hints.append(value_of(dividend, self.hints) // value_of(divisor, self.hints))
        return summed([*whole, ((self._quotients[dividend, divisor],), 1)])

    def is_zero(self, polynomial: Polynomial) -> bool:
        """Whether it is 0 for the hints, with a guard."""
        is_zero = value_of(polynomial, self.hints) == 0
        if polynomial and polynomial[0][0]:
            polynomial = self._without_common_factors(polynomial) if is_zero else polynomial
            self._guards[polynomial, "==" if is_zero else "!="] = None
            if is_zero and self.may_replace:
                self._solve(polynomial)
        return is_zero

    def is_at_least_zero(self, polynomial: Polynomial) -> bool:
        """Whether it is not negative for the hints, with a guard."""
        holds = value_of(polynomial, self.hints) >= 0
        if polynomial and polynomial[0][0]:
            self._guards[polynomial if holds else difference((((), -1),), polynomial), ">="] = None
        return holds

    def _without_common_factors(self, zero: Polynomial) -> Polynomial:
        """From `batch * length * (width - 64) == 0`, it is the width that counts."""
        for variable in zero[0][0]:
            if self.hints[variable] and (rest := exact_quotient(zero, (((variable,), 1),))):
                zero = rest
        return zero

    def _solve(self, zero: Polynomial) -> None:
        for monomial, factor in zero:
            if len(monomial) != 1 or monomial[0] >= self._count:
                continue
            rest = difference(((monomial, factor),), zero)
            others = {
                symbol for other, _ in rest for variable in other for symbol in {variable, *self._inside(variable)}
            }
            if monomial[0] not in others and (solution := exact_quotient(rest, (((), factor),))) is not None:
                self._replacements[monomial[0]] = solution
                self.settled_size.cache_clear()
                self.applied.cache_clear()
                Symbols.era = object()
                return

    def spelled(self, polynomial: Polynomial) -> str:
        """As text, in which the symbols are s0, s1 and so on."""

        def name(variable: int) -> str:
            operands = [self.spelled(operand) for operand in self._operands(variable)]
            enclosed = [text if text.isalnum() else f"({text})" for text in operands]
            return f"({'//'.join(enclosed)})" if operands else f"s{variable}"

        terms = [
            "*".join([*([str(factor)] if factor != 1 or not monomial else []), *map(name, monomial)])
            for monomial, factor in polynomial
        ]
        return "+".join(terms).replace("+-", "-") or "0"


_Rule = Callable[[Symbols, Polynomial, Polynomial], Any]


def _operator(rule: _Rule, is_reflected: bool = False) -> Any:
    def apply(self: Symbolic, other: Any) -> Any:
        if type(other) not in (Symbolic, int, bool):
            return NotImplemented
        return self.symbols.applied(rule, other, self) if is_reflected else self.symbols.applied(rule, self, other)

    return apply


def _add(symbols: Symbols, first: Polynomial, second: Polynomial) -> int:
    return symbols.size(summed(first + second))


def _subtract(symbols: Symbols, first: Polynomial, second: Polynomial) -> int:
    return symbols.size(difference(first, second))


def _multiply(symbols: Symbols, first: Polynomial, second: Polynomial) -> int:
    return symbols.size(product(first, second))


def _divide(symbols: Symbols, first: Polynomial, second: Polynomial) -> int:
    if symbols.is_zero(second):
        raise ZeroDivisionError("integer division or modulo by zero")
    return symbols.size(symbols.quotient(first, second))


def _remainder(symbols: Symbols, first: Polynomial, second: Polynomial) -> int:
    return symbols.size(difference(first, product(second, polynomial_of(_divide(symbols, first, second)))))


def _is_equal(symbols: Symbols, first: Polynomial, second: Polynomial) -> bool:
    return symbols.is_zero(difference(first, second))


def _is_at_least(symbols: Symbols, first: Polynomial, second: Polynomial) -> bool:
    return symbols.is_at_least_zero(difference(first, second))


def _is_less(symbols: Symbols, first: Polynomial, second: Polynomial) -> bool:
    return not _is_at_least(symbols, first, second)


class Symbolic:
    """A size that depends on the inputs' sizes. It stands wherever a shape has an int, and is annotated as one."""

    __slots__ = ("polynomial", "symbols")

    def __init__(self, polynomial: Polynomial, symbols: Symbols) -> None:
        self.polynomial, self.symbols = polynomial, symbols

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, True)
    __floordiv__, __rfloordiv__ = _operator(_divide), _operator(_divide, True)
    __mod__, __rmod__ = _operator(_remainder), _operator(_remainder, True)
    __ge__, __le__ = _operator(_is_at_least), _operator(_is_at_least, True)
    __lt__, __gt__ = _operator(_is_less), _operator(_is_less, True)
    __eq__ = _operator(_is_equal)
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        """The hint, to which the graph is then bound."""
        value = hint(self)
        self.symbols.applied(_is_equal, self, value)
        return value

    def __repr__(self) -> str:
        return str(hint(self))  # errors speak of the call that was made


def polynomial_of(size: Any) -> Polynomial:
    """The polynomial of an int or a symbolic size."""
    return size.polynomial if type(size) is Symbolic else (((), size),) if size else ()


def hint(size: Any) -> int:
    """A size's value in the call that is being traced. It leaves no guard, so only speed may depend on it."""
    return value_of(size.polynomial, size.symbols.hints) if type(size) is Symbolic else size


def map_sizes(function: Callable[[Symbolic], Any], sizes: Any) -> Any:
    """A size, or nested tuples of them, with `function` applied to those that are symbolic."""
    if type(sizes) is tuple:
        return tuple([item if type(item) is int else map_sizes(function, item) for item in sizes])
    return function(sizes) if type(sizes) is Symbolic else sizes


def settled(sizes: Any) -> Any:
    """Sizes without the symbols that have been replaced."""
    if type(sizes) is tuple:
        return tuple([item if type(item) is int else settled(item) for item in sizes])
    return sizes.symbols.settled_size(sizes) if type(sizes) is Symbolic else sizes


def is_settled(sizes: Any) -> bool:
    """Whether `settled` would change nothing."""
    return all(map(is_settled, sizes)) if type(sizes) is tuple else settled(sizes) is sizes


def same(first: Any, second: Any) -> bool:
    """Whether two sizes, or tuples of them, are equal for all inputs by their very form. It leaves no guard."""
    if first is second:
        return True
    if type(first) is tuple and type(second) is tuple:
        return len(first) == len(second) and all(map(same, first, second))
    if type(first) is Symbolic or type(second) is Symbolic:
        first, second = settled(first), settled(second)
    return first is second if type(first) is Symbolic or type(second) is Symbolic else bool(first == second)


def is_fixed(shape: Sequence[Any]) -> bool:
    """Whether a shape has no symbolic size."""
    return all(type(size) is int for size in shape)


def spelled(size: Any) -> str:
    """A size as text."""
    return size.symbols.spelled(size.polynomial) if type(size) is Symbolic else str(size)
