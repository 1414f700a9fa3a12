"""The one list of oneDNN's faults, as records. `python -m tests.onednn.fault_tables` writes them into the manual."""

from pdlib.cpu.onednn.faults import (
    accuracy,
    attributes,
    int8,
    other_kernels,
    product_kernels,
    requests,
    rnn,
    workarounds,
)
from pdlib.cpu.onednn.faults.int8 import has_vnni, int8_weights_check
from pdlib.cpu.onednn.faults.requests import is_s32_copy, moves_and_shifts
from pdlib.desc.request import Request

__all__ = [
    "DECLINED",
    "PASSED_OVER",
    "WORKAROUNDS",
    "has_vnni",
    "int8_weights_check",
    "is_reference",
    "is_s32_copy",
    "is_slow",
    "kernel_fault",
    "moves_and_shifts",
    "needs_two_buffers",
    "request_fault",
    "spoils_workspace",
]

DECLINED = [*requests.DECLINED, *accuracy.DECLINED, *attributes.DECLINED]
PASSED_OVER = [*other_kernels.PASSED_OVER, *product_kernels.PASSED_OVER, *accuracy.PASSED_OVER, *attributes.PASSED_OVER]
WORKAROUNDS = [*workarounds.WORKAROUNDS, int8.SATURATION, *rnn.WORKAROUNDS]

spoils_workspace = rnn.SPOILED_WORKSPACE.applies
needs_two_buffers = rnn.SHARED_STATES.applies


def request_fault(request: Request) -> str:
    """Why none of oneDNN's kernels may see `request`, or an empty string."""
    return next((fault.reason for fault in DECLINED if fault.applies(request)), "")


def kernel_fault(request: Request, kernel_name: str) -> str:
    """Why oneDNN's kernel `kernel_name` must be passed over, or an empty string. `request` has the kernel's layouts."""
    return next((fault.reason for fault in PASSED_OVER if fault.applies(request, kernel_name)), "")


def is_reference(kind: str, kernel_name: str) -> bool:
    """Whether a kernel is plain loops. The "ref" kernels of some kinds are built from fast ones, and do not count."""
    return "ref" in kernel_name and kind not in ("rnn", "reorder", "concat", "sum")


def is_slow(request: Request, kernel_name: str) -> bool:
    """Whether a kernel is one of those that run tens to thousands of times slower than the best."""
    return is_reference(request.kind, kernel_name) or "simple_nchw" in kernel_name
