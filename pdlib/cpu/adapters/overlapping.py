"""Puts oneDNN ahead of the generated product for windows that overlap, which it reads without a copy."""

import math

from pdlib.cpu.adapters.epilogues import as_chain, epilogue_kernel
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn.kernels import fast_onednn_kernel
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_LEAST_WORK = 2**22  # multiply-adds; less does not repay the primitive that each new size needs
_SHALLOWEST_UNFUSED = 256  # shorter sums do not repay a second pass for the epilogue


def overlapping_kernel(request: Request) -> Kernel:
    """oneDNN's direct convolution, with the epilogue."""
    op, mds = request.op, request.mds
    assert isinstance(op, Convolution)
    if op.groups > 1 or op.algorithm == "winograd" or math.prod(op.window.kernel) <= math.prod(op.window.strides):
        raise UnimplementedError("it covers only direct convolution with overlapping windows, without groups")
    depth = math.prod(mds["weights"].shape[1:])
    is_unfused = request.epilogue and as_chain(request.epilogue) is None
    if depth * mds["dst"].size < _LEAST_WORK or (is_unfused and depth < _SHALLOWEST_UNFUSED):
        raise UnimplementedError("the generated product is faster for so little work")
    if (kernel := epilogue_kernel(request) if request.epilogue else fast_onednn_kernel(request)) is None:
        raise UnimplementedError("oneDNN has no fast kernel for it")
    return kernel
