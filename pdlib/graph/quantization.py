"""int8."""

from collections.abc import Sequence

from pdlib.graph.node import Value
from pdlib.graph.trace import Ranges


def to_int8(roots: Sequence[Value], ranges: Ranges) -> None:
    return
