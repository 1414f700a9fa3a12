"""Entries of the implementation list."""

from pdlib.cpu.kernel import Kernel
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def recurrence_kernel(request: Request) -> Kernel:
    """Declines."""
    raise UnimplementedError("it is not written yet")
