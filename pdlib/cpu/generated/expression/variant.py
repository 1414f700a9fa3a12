"""A formula with what its code must know of the strides, and the passes over a row that follow from that."""

from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from attrs import frozen

from pdlib.cpu.generated.expression.formula import DIVISION_INSTRUCTIONS, Formula, instructions, needed
from pdlib.cpu.generated.formulas import is_costly
from pdlib.desc.array_ops.terms import REDUCTIONS, Term

UNROLL = 4  # a power of two, so that sums of equal values stay exact
MOST_UNROLLED_INSTRUCTIONS = 24


class LaneStep(IntEnum):
    """An operand's stride from one lane of a vector to the next."""

    NONE = 0
    ONE = 1
    ANY = 2
    EACH_GROUP = 3  # it moves only where a new group of columns starts


class Pass(NamedTuple):
    """One sweep over the reduced axes: what it reduces, the outputs that it stores, and what it keeps for later ones.

    `terms` are those whose values it takes, and `unroll` vectors of them are reduced together.
    """

    reductions: list[Term]
    outputs: list[int]
    kept: list[Term]
    terms: list[Term]
    unroll: int


@frozen(cache_hash=True)
class Variant:
    """For each operand, `steps` has its `LaneStep`, and `spans` says whether it moves along the reduced axes.

    `may_keep` says whether there is room to keep costly terms from pass to pass.
    """

    formula: Formula
    steps: tuple[int, ...]
    spans: tuple[bool, ...] = ()
    may_keep: bool = False

    @cached_property
    def stepping(self) -> set[Term]:
        """The terms that differ from lane to lane, reductions and what follows from them aside."""
        return self.formula.following([leaf for leaf, operand in self.formula.leaves.items() if self.steps[operand]])

    @cached_property
    def per_element(self) -> set[Term]:
        """The terms that vary along the reduced axes. The others are computed once for a row."""
        return self.formula.following([leaf for leaf, operand in self.formula.leaves.items() if self.spans[operand]])

    @cached_property
    def row_outputs(self) -> list[int]:
        """The outputs that have one value for a row."""
        return [output for output, spans in enumerate(self.spans[len(self.formula.leaves) :]) if not spans]

    @cached_property
    def kept(self) -> list[Term]:
        """The terms that one pass leaves for another."""
        return [term for sweep in self.passes for term in sweep.kept]

    @cached_property
    def passes(self) -> list[Pass]:
        """Only the last one stores, because an output may be the memory of a source."""
        formula, waits = self.formula, dict[Term, int]()  # the passes that must end before a term is known
        for term in formula.terms:
            waits[term] = max(map(waits.__getitem__, term.arguments), default=0) + (term.function in REDUCTIONS)
        outputs = [output for output in range(len(formula.results)) if output not in self.row_outputs]
        stored = [formula.results[output] for output in outputs]
        count = max([waits[term] for term in formula.reductions] + [waits[term] + 1 for term in stored], default=0)
        passes = []
        for number in range(1, count + 1):
            reductions, is_last = [term for term in formula.reductions if waits[term] == number], number == count
            terms = [term.arguments[0] for term in reductions] + (stored if is_last else [])
            is_short = instructions(self._parts(terms, {})) <= MOST_UNROLLED_INSTRUCTIONS
            unroll = UNROLL if reductions and is_short else 1
            passes.append(Pass(reductions, outputs if is_last else [], [], terms, unroll))
        if self.may_keep:
            self._keep_costly_terms(passes)
        return passes

    @cached_property
    def grouped_sources(self) -> list[Term]:
        """The sources that have one value for a group of columns."""
        return [leaf for leaf, operand in self.formula.leaves.items() if self.steps[operand] == LaneStep.EACH_GROUP]

    @cached_property
    def row_terms(self) -> list[Term]:
        """All that is worth computing ahead for a whole row."""
        terms = [term for sweep in self.passes for term in self.row_terms_of(sweep)]
        return list(dict.fromkeys([*self.grouped_sources, *self.formula.reductions, *terms]))

    @cached_property
    def has_dear_row_terms(self) -> bool:
        """Whether computing them for each element would cost a division or more."""
        terms = [term for term in self.formula.terms if term.arguments and term not in self.per_element]
        return instructions(terms) >= DIVISION_INSTRUCTIONS

    def row_terms_of(self, sweep: Pass) -> list[Term]:
        """The functions of a whole row that a pass uses for each element."""
        parts = needed(sweep.terms, lambda term: term not in self.per_element)
        return [term for term in parts if term.arguments and term not in self.per_element]

    def _keep_costly_terms(self, passes: list[Pass]) -> None:
        costly = self.formula.following([term for term in self.per_element & self.stepping if is_costly(term)])
        makers: dict[Term, Pass] = {}
        for sweep in passes:
            for term in self._parts(sweep.terms, makers):
                maker = makers.setdefault(term, sweep)
                if maker is not sweep and term in costly and term not in maker.kept:
                    maker.kept.append(term)

    def _parts(self, terms: list[Term], given: dict[Term, Pass]) -> list[Term]:
        parts = needed(terms, lambda term: term in given or term not in self.per_element)
        return [term for term in parts if term in self.per_element]


variant_of = lru_cache(maxsize=1024)(Variant)
