"""Symbolic sizes: wherever the guards pass, they give what ints give."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from pdlib.graph.polynomials import value_of
from pdlib.graph.sizes import Symbols, polynomial_of, same, settled, spelled

OPERATORS = [
    *(operator.add, operator.sub, operator.mul, min, max),
    lambda a, b: a // b if b else 0,
    lambda a, b: a % b if b else 0,
    lambda a, b: a + 1 if a == b else b,
    lambda a, b: a if a > b else int(b),
]
SIZES = st.lists(st.integers(0, 6), min_size=3, max_size=3)
STEPS = st.lists(st.tuples(st.sampled_from(OPERATORS), st.integers(0, 99), st.integers(0, 99)), max_size=7)


def computed(sizes, steps):
    values = [*sizes, 2, 3, -1]
    for function, first, second in steps:
        values.append(function(values[first % len(values)], values[second % len(values)]))
    return values


@settings(max_examples=300)
@given(SIZES, st.lists(SIZES, max_size=12), STEPS)
def test_sizes_that_pass_the_guards_give_what_ints_give(hints, others, steps):
    symbols = Symbols(hints)
    results = settled(tuple(computed(map(symbols.symbol, range(3)), steps)))
    assert symbols.variables(hints) is not None
    for sizes in (hints, *others):
        if (variables := symbols.variables(sizes)) is not None:
            assert [value_of(polynomial_of(size), variables) for size in results] == computed(sizes, steps)


def test_arithmetic_leaves_no_guard_and_has_one_form():
    symbols = Symbols([4, 9])
    batch, length = map(symbols.symbol, range(2))
    assert same((length + 2 - 3) // 2 + 1, (length - 1) // 2 + 1)
    assert same(batch * (length + 1) * 6 // 3, 2 * batch * length + 2 * batch)
    assert spelled(batch * ((length + 1) // 2)) == "s0*((s1+1)//2)"
    assert symbols.variables([0, 1000]) is not None


def test_an_equality_settles_the_symbol_that_it_is_about():
    symbols = Symbols([2, 5, 64])
    batch, length, width = map(symbols.symbol, range(3))
    assert batch * length * width == batch * length * 4 * 16
    assert settled(width) == 64 and type(settled(width)) is int
    assert symbols.variables([7, 1, 64]) is not None and symbols.variables([2, 5, 65]) is None
