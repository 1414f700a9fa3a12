"""The one list of oneDNN's faults: valid requests that crash it or that it answers wrongly."""

from collections.abc import Callable

import numpy as np

from pdlib.cpu.runtime import runtime
from pdlib.desc.dtypes import INT8, Array
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def request_fault(request: Request) -> str:
    """Why none of oneDNN's kernels may see `request`, or an empty string."""
    if any(md.size == 0 for md in request.mds.values()):
        return "it crashes on empty tensors or leaves their outputs unwritten"
    if request.kind == "rnn" and request.data_type == "s8" and "amx" not in runtime().isa:
        return "without AMX it computes an s8 src_layer wrongly: use u8"
    return ""


def kernel_fault(request: Request, kernel_name: str) -> str:
    """Why oneDNN's kernel `kernel_name` must be passed over for `request`, or an empty string."""
    if request.prop_kind == "backward_weights" and "jit_1x1" in kernel_name and _is_narrow_and_strided(request):
        return "it corrupts the heap when a strided 1x1 convolution has few channels"
    return ""


def _is_narrow_and_strided(request: Request) -> bool:
    channels = min(request.mds["src"].shape[1], request.mds["diff_dst"].shape[1])
    return channels < 16 and max(request.op.window.strides) > 1  # type: ignore[attr-defined]


def is_slow(request: Request, kernel_name: str) -> bool:
    """Whether a kernel is one of those that run tens to thousands of times slower than the best."""
    return request.kind not in ("rnn", "reorder") and ("ref" in kernel_name or "simple_nchw" in kernel_name)


def spoils_workspace(request: Request) -> bool:
    """Whether the pass writes to the workspace that it reads."""
    return request.kind == "rnn" and not request.is_fwd


def needs_two_buffers(request: Request) -> bool:
    """Whether an input that may share an output's buffer has to be copied first."""
    return request.kind == "rnn"


def has_vnni() -> bool:
    """Whether this CPU sums int8 products in 32 bits."""
    return any(feature in runtime().isa for feature in ("vnni", "bf16", "fp16", "amx"))


def int8_weights_check(request: Request, kernel_name: str) -> Callable[[str, Array], None] | None:
    """For a kernel that saturates on some int8 weights, the check that refuses those."""
    older_kernel = any(isa in kernel_name for isa in ("sse41", "avx2")) and "vnni" not in kernel_name
    if request.data_type not in INT8 or request.kind == "reorder" or (has_vnni() and not older_kernel):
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
