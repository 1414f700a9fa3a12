"""A quick part of the fuzzing. `python -m tests.core.fuzz 0 20000` is the long run."""

import sys

import pytest

from tests.core.isolation import supervise
from tests.core.problems import KINDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time need Linux")


@pytest.mark.parametrize("kinds", [("InnerProduct", "Reorder"), KINDS], ids=["core", "every kind"])
def test_every_outcome_is_the_right_value_or_a_pdlib_error(kinds):
    failures, completed = supervise("tests.core.fuzz", 0, 400, *kinds)
    assert not failures, "\n".join(failures)
    assert completed > 100
