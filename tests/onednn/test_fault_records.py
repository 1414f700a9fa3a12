"""The records of oneDNN's faults, and the page that is made from them."""

import pytest

from pdlib.cpu.onednn import faults
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.primitive_desc import known_kinds
from pdlib.desc.request import forward_request
from pdlib.desc.window import Window
from tests.onednn.fault_tables import PAGE, current_page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run `python -m tests.onednn.fault_tables`"


def test_records_name_real_kinds():
    named = {kind for fault in faults.DECLINED + faults.PASSED_OVER + faults.WORKAROUNDS for kind in fault.kinds}
    assert named <= set(known_kinds())


def test_a_declined_request_is_declined_for_every_kernel():
    assert [fault.when for fault in faults.DECLINED if fault.kernel] == []


@pytest.mark.parametrize(
    ("algorithm", "keeps_nan", "is_declined"),
    [("max", True, True), ("max", False, False), ("avg_exclude_padding", True, False)],
)
def test_a_maximum_that_keeps_nan_is_declined(algorithm, keeps_nan, is_declined):
    op = Pooling(algorithm, Window.over((4,), 2, 1, 1, 0), keeps_nan=keeps_nan)
    request = forward_request(op, "forward_inference", {"src": (1, 8, 4)})
    assert ("NaN" in faults.request_fault(request)) == is_declined
