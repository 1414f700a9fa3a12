"""A quick part of the fuzzing. `python -m tests.core.fuzz 0 20000` is the long run."""

import sys

import pytest

from tests.core.isolation import supervise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time need Linux")


def test_junk_is_refused_with_a_pdlib_error_or_else_runs():
    outcome = supervise("tests.core.fuzz", 0, 300, "junk")
    assert not outcome.failures, "\n".join(outcome.failures)
    assert 10 < outcome.completed < 100


@pytest.mark.parametrize(
    ("kinds", "count"), [(("InnerProduct", "Reorder"), 200), ((), 300)], ids=["core", "every kind"]
)
def test_most_valid_requests_are_taken_and_all_of_those_give_the_right_values(kinds, count):
    outcome = supervise("tests.core.fuzz", 0, count, "valid", *kinds)
    assert not outcome.failures, "\n".join(outcome.failures)
    assert outcome.completed > 0.75 * count
    assert outcome.kernels
