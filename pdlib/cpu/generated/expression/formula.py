"""What an expression computes, whatever its sizes and layouts."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache

from attrs import frozen

from pdlib.cpu.generated.formulas import is_costly, is_supported
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.functions import expanded
from pdlib.desc.array_ops.terms import REDUCTIONS, Term, cast, in_order, rewritten, source
from pdlib.errors import UnimplementedError

COSTLY_INSTRUCTIONS = 16
DIVISION_INSTRUCTIONS = 6


@frozen(cache_hash=True)
class Formula:
    """Results in basic functions and in the types of their tensors.

    Its operands are the sources that it uses, then its indices, and then its outputs.
    """

    results: tuple[Term, ...]

    @cached_property
    def terms(self) -> list[Term]:
        """All of them, each after its arguments."""
        return in_order(self.results)

    @cached_property
    def sources(self) -> list[Term]:
        """The sources that it reads."""
        return [term for term in self.terms if term.function == "source"]

    @cached_property
    def indices(self) -> list[Term]:
        """The indices that it reads."""
        return [term for term in self.terms if term.function == "index"]

    @cached_property
    def leaves(self) -> dict[Term, int]:
        """Sources and indices, with their positions among the operands."""
        return {term: position for position, term in enumerate(self.sources + self.indices)}

    @cached_property
    def reductions(self) -> list[Term]:
        """Its reductions, the inner ones first."""
        return [term for term in self.terms if term.function in REDUCTIONS]

    @cached_property
    def shared_arguments(self) -> set[Term]:
        """The terms that are reduced and also used otherwise, so that two passes must agree on their bits."""
        used = {argument for term in self.terms if term.function not in REDUCTIONS for argument in term.arguments}
        return {term.arguments[0] for term in self.reductions} & used

    @cached_property
    def instructions(self) -> int:
        """Roughly what an element costs."""
        return instructions(self.terms)

    @cached_property
    def unreduced(self) -> set[Term]:
        """The terms that use a leaf other than through a reduction."""
        return self.following(self.leaves)

    def following(self, origins: Collection[Term]) -> set[Term]:
        """`origins`, and the terms that use them other than through a reduction."""
        found = set(origins)
        for term in self.terms:
            if term.function not in REDUCTIONS and not found.isdisjoint(term.arguments):
                found.add(term)
        return found


@lru_cache(maxsize=1024)
def formula_of(op: Expression, types: tuple[str, ...]) -> Formula:
    """`types` are those of the op's tensors."""

    def rewrite(term: Term) -> Term:
        if not is_supported(term):
            raise UnimplementedError(f"it has no {term.function} of {term.data_type}")
        if term.function == "source":
            return cast(source(term.value, types[term.value]), term.data_type)
        if term.function == "div" and term.data_type == "f32" and _is_norm(term.arguments[1]):
            return term.arguments[0] * (1 / term.arguments[1])
        return term

    return Formula(tuple(map(cast, rewritten(expanded(op.results), rewrite), types[op.count :])))


def is_softmax_weight(term: Term) -> bool:
    """Whether `term` is exp(x - max(x))."""
    if (term.function, term.data_type) != ("exp", "f32") or term.arguments[0].function != "sub":
        return False
    x, shift = term.arguments[0].arguments
    return shift.function == "max" and shift.arguments == (x,)


def _is_norm(divisor: Term) -> bool:
    """Whether a whole row shares `divisor`, and its reciprocal can neither overflow nor underflow."""
    if divisor.function == "sqrt":
        parts = needed([divisor], lambda term: False)
        return all(term.function not in ("source", "index") for term in parts)
    return divisor.function == "sum" and is_softmax_weight(divisor.arguments[0])


def needed(results: Iterable[Term], is_given: Callable[[Term], bool]) -> list[Term]:
    """As `in_order`, but without the arguments of reductions and of given terms."""
    order: dict[Term, None] = {}
    stack = [(term, False) for term in reversed(list(results))]
    while stack:
        term, is_ready = stack.pop()
        if is_ready or term.function in REDUCTIONS or is_given(term):
            order[term] = None
        elif term not in order:
            stack += [(term, True), *((argument, False) for argument in reversed(term.arguments))]
    return list(order)


def instructions(terms: Iterable[Term]) -> int:
    """Roughly what it costs to compute each of `terms` from its arguments."""
    usual = {"number": 0, "div": DIVISION_INSTRUCTIONS, "sqrt": DIVISION_INSTRUCTIONS}
    return sum(COSTLY_INSTRUCTIONS if is_costly(term) else usual.get(term.function, 1) for term in terms)
