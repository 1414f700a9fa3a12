"""Winograd convolution."""

from pdlib.cpu.kernel import Kernel
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def winograd_kernel(request: Request) -> Kernel:
    raise UnimplementedError("not written yet")
