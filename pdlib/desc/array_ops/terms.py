"""Formulas for one element, as immutable trees. Equal terms are one object, so sharing is free to find."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from attrs import frozen

from pdlib.desc.dtypes import DTYPES

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
REDUCTIONS = ("sum", "mean", "prod", "max", "min")

_interned: WeakValueDictionary[object, Term] = WeakValueDictionary()


def _operator(function: str, is_reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: call(function, other, self) if is_reflected else call(function, self, other)


@frozen(eq=False, repr=False)
class Term:
    """A function of other terms, a reduction of one, or a leaf: "source", "number" or "index".

    `value` is a leaf's position among the sources, its number, or its axis. Make terms with the functions below.
    """

    function: str
    arguments: tuple[Term, ...]
    data_type: str
    value: Any = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Term:
        return call("neg", self)

    def __repr__(self) -> str:
        return spelled([self], lambda position: f"src_{position}")


def _term(function: str, arguments: tuple[Term, ...], data_type: str, value: Any = None) -> Term:
    key = function, arguments, data_type, repr(value)  # as text, NaN equals itself and -0.0 differs from 0.0
    return _interned.get(key) or _interned.setdefault(key, Term(function, arguments, data_type, value))


def source(position: int, data_type: str = "f32") -> Term:
    """The element of an input."""
    return _term("source", (), data_type, position)


def number(value: float, data_type: str = "f32") -> Term:
    """A constant, rounded to its type."""
    with np.errstate(over="ignore"):
        return _term("number", (), data_type, DTYPES[data_type].type(value).item())


def index(axis: int) -> Term:
    """The element's position along `axis`."""
    return _term("index", (), "s64", axis)


def cast(term: Term, data_type: str) -> Term:
    """`term` in another type, as NumPy's `astype` gives it."""
    if term.data_type == data_type:
        return term
    return _term("cast", (term,), data_type)


def call(function: str, *arguments: Term | float) -> Term:
    """One of `functions.FUNCTIONS` or of `REDUCTIONS`. The arguments have one type, which plain numbers take on."""
    data_type = next(argument.data_type for argument in arguments if isinstance(argument, Term))
    terms = tuple(argument if isinstance(argument, Term) else number(argument, data_type) for argument in arguments)
    return _term(function, terms, "bool" if function in COMPARISONS else data_type)


def where(condition: Term, chosen: Term | float, otherwise: Term | float) -> Term:
    """`np.where`. Two plain numbers are f32."""
    data_type = next((branch.data_type for branch in (chosen, otherwise) if isinstance(branch, Term)), "f32")
    branches = (branch if isinstance(branch, Term) else number(branch, data_type) for branch in (chosen, otherwise))
    return _term("where", (condition, *branches), data_type)


def in_order(results: Iterable[Term]) -> list[Term]:
    """Every term that `results` need, once, each after its arguments."""
    order: dict[Term, None] = {}
    stack = [(term, False) for term in reversed(list(results))]
    while stack:
        term, is_ready = stack.pop()
        if is_ready:
            order[term] = None
        elif term not in order:
            stack += [(term, True), *((argument, False) for argument in reversed(term.arguments))]
    return list(order)


def rewritten(results: Iterable[Term], rule: Callable[[Term], Term]) -> tuple[Term, ...]:
    """`results` with `rule` applied to each term, arguments first."""
    results, new = list(results), dict[Term, Term]()
    for term in in_order(results):
        arguments = tuple(new[argument] for argument in term.arguments)
        same = arguments == term.arguments
        new[term] = rule(term if same else _term(term.function, arguments, term.data_type, term.value))
    return tuple(new[term] for term in results)


def substituted(results: Iterable[Term], sources: Mapping[int, Term]) -> tuple[Term, ...]:
    """`results` with a term in place of each source."""
    return rewritten(results, lambda term: sources[term.value] if term.function == "source" else term)


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"} | dict(
    zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True)
)
_LONGEST_INLINE = 40  # characters; a longer term that is used twice gets a name


def spelled(results: Iterable[Term], source_name: Callable[[int], str]) -> str:
    """`results` as readable text."""
    results, text, named = list(results), dict[Term, str](), list[str]()
    order = in_order(results)
    uses = [argument for term in order for argument in term.arguments] + results
    for term in order:
        arguments = [text[argument] for argument in term.arguments]
        if term.function == "source":
            text[term] = source_name(term.value)
        elif term.function == "number":
            text[term] = f"{term.value:.7g}" if isinstance(term.value, float) else str(term.value)
        elif term.function == "index":
            text[term] = f"index({term.value})"
        elif term.function in _SIGNS:
            text[term] = f"({f' {_SIGNS[term.function]} '.join(arguments)})"
        else:
            text[term] = f"{term.data_type if term.function == 'cast' else term.function}({', '.join(arguments)})"
        if len(text[term]) > _LONGEST_INLINE and uses.count(term) > 1:
            named.append(f"t{len(named)} = {text[term]}")
            text[term] = f"t{len(named) - 1}"
    whole = ", ".join(text[term][1:-1] if text[term].startswith("(") else text[term] for term in results)
    return f"{whole} with {', '.join(named)}" if named else whole
