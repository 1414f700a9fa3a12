"""The int8 weights on which kernels without VNNI saturate."""

import re
from collections.abc import Callable

import numpy as np

from pdlib.cpu.onednn.faults.record import Fault, is_int8
from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import Array
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_WITHOUT_VNNI = ("sse41", "avx", "avx2", "avx512_core")

SATURATION = Fault(
    when="without VNNI, int8 weights beyond [-64, 63], or odd ones in a convolution of s8",
    condition=lambda request: is_int8(request) and request.kind != "reorder",
    reason="it saturates, or halves them",
    remedy="checks the values and refuses",
    is_limit=True,
)


def has_vnni() -> bool:
    """Whether this CPU sums int8 products in 32 bits. Only x86 without VNNI does not."""
    return runtime().isa not in _WITHOUT_VNNI


def _is_older_kernel(kernel_name: str) -> bool:
    """Whether a kernel does without VNNI on any CPU. A wrapper's name may have the bare set before its kernel's."""
    return "vnni" not in kernel_name and any(word in _WITHOUT_VNNI for word in re.findall(r"\w+", kernel_name))


def int8_weights_check(request: Request, kernel_name: str) -> Callable[[str, Array], None] | None:
    """For a kernel that saturates on some int8 weights, the check that refuses those."""
    if not SATURATION.applies(request) or (has_vnni() and not _is_older_kernel(kernel_name)):
        return None
    halves = request.kind.endswith("convolution") and request.data_type == "s8"

    def check(name: str, weights: Array) -> None:
        if weights.size and not -64 <= weights.min() <= weights.max() <= 63:
            raise UnimplementedError(
                f"{name}: without VNNI, int8 products saturate unless the weights lie in [-64, 63], "
                f"got [{weights.min()}, {weights.max()}]. Quantise them to 7 bits."
            )
        if halves and np.any(weights & 1):
            raise UnimplementedError(
                f"{name}: without VNNI, a convolution with an s8 src halves its weights, so expected even values, "
                "got odd ones. Use a u8 src with a zero point."
            )

    return check
