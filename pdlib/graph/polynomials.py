"""Polynomials with integer coefficients over numbered variables: the normal form of symbolic sizes."""

from collections.abc import Iterable

Monomial = tuple[int, ...]  # its variables in ascending order, each as often as its power
Polynomial = tuple[tuple[Monomial, int], ...]  # the leading term first


def summed(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """The normal form of a sum of terms."""
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    kept = (term for term in total.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0][::-1]), reverse=True))


def product(first: Polynomial, second: Polynomial) -> Polynomial:
    """`first * second`."""
    return summed((tuple(sorted(one + other)), a * b) for one, a in first for other, b in second)


def difference(first: Polynomial, second: Polynomial) -> Polynomial:
    """`first - second`."""
    return summed([*first, *((monomial, -factor) for monomial, factor in second)])


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """`dividend / divisor` by long division, or None if that leaves a remainder."""
    (divisor_lead, divisor_factor), quotient = divisor[0], []
    while dividend:
        rest, factor = list(dividend[0][0]), dividend[0][1]
        if factor % divisor_factor or any(
            rest.count(variable) < divisor_lead.count(variable) for variable in divisor_lead
        ):
            return None
        for variable in divisor_lead:
            rest.remove(variable)
        quotient.append((tuple(rest), factor // divisor_factor))
        dividend = difference(dividend, product((quotient[-1],), divisor))
    return summed(quotient)


def value_of(polynomial: Polynomial, variables: list[int]) -> int:
    """Its value for these values of the variables."""
    total = 0
    for monomial, factor in polynomial:
        for variable in monomial:
            factor *= variables[variable]
        total += factor
    return total
