"""Requests that oneDNN is not given, because its answer would lose digits or special values."""

from typing import cast

from pdlib.cpu.onednn.faults.record import Fault
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.reduction import Reduction
from pdlib.desc.request import Request

LONGEST_SUM = 2**14  # the most terms to add in one run


def _is_long_sum(request: Request) -> bool:
    return cast(Reduction, request.op).is_a_sum and request.mds["src"].size > LONGEST_SUM * request.mds["dst"].size


def _keeps_nan(request: Request) -> bool:
    op = cast(Pooling, request.op)
    return op.keeps_nan and op.algorithm == "max"


DECLINED = [
    Fault(
        kinds=("reduction",),
        when=f"a sum of more than {LONGEST_SUM:,} terms",
        condition=_is_long_sum,
        reason="it adds one by one in f32, and so loses digits in a long sum",
        remedy="adds in two levels",
        is_limit=True,
    ),
    Fault(
        kinds=("pooling",),
        when="a maximum that has to keep NaN, as in layers",
        condition=_keeps_nan,
        reason="its maximum skips NaN and stops short of -inf",
        remedy="runs a kernel of its own",
        is_limit=True,
    ),
]
