"""The one list of oneDNN's faults: valid requests that crash it or that it answers wrongly."""

from collections.abc import Callable

import numpy as np

from pdlib.cpu.runtime import runtime
from pdlib.desc.dtypes import INT8, Array
from pdlib.desc.lrn import Lrn
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.pooling import Pooling
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def request_fault(request: Request) -> str:
    """Why none of oneDNN's kernels may see `request`, or an empty string."""
    if any(md.size == 0 for md in request.mds.values()):
        return "it crashes on empty tensors or leaves their outputs unwritten"
    if request.kind == "rnn" and request.data_type == "s8" and "amx" not in runtime().isa:
        return "without AMX it computes an s8 src_layer wrongly: use u8"
    if request.attr.post_ops and request.kind in ("eltwise", "resampling"):
        return f"its {request.kind} kernels misread the operands of post-ops"
    if request.attr.has_sum and request.kind == "pooling":
        return "its pooling kernels ignore a Sum post-op"
    if request.kind == "group_normalization" and request.mds["src"].ndim == 2:
        return "it overruns its buffers in a group norm without spatial axes"
    op, forward = request.op, (request.forward or request).mds
    if isinstance(op, Lrn) and op.local_size % 2 == 0:
        return "its window of an even size matches no framework's"
    if isinstance(op, Pooling) and op.has_partial_divisor(forward["src"].shape[2:]):
        return "it would count the padding that ceil mode adds"
    if isinstance(op, Pooling) and _has_empty_window(op, forward["src"].shape[2:]):
        return "it divides by zero, or routes a gradient astray, where a dilated window holds only padding"
    return ""


def _has_empty_window(op: Pooling, sizes: tuple[int, ...]) -> bool:
    if all(dilation <= size for dilation, size in zip(op.window.dilations, sizes, strict=True)):
        return False
    axes = zip(op.full_window(sizes).taps(sizes), sizes, strict=True)
    return not all(((taps >= 0) & (taps < size)).any(axis=1).all() for taps, size in axes)


def kernel_fault(request: Request, kernel_name: str) -> str:
    """Why oneDNN's kernel `kernel_name` must be passed over for `request`, or an empty string."""
    if request.prop_kind == "backward_weights" and "jit_1x1" in kernel_name and _is_narrow_and_strided(request):
        return "it corrupts the heap when a strided 1x1 convolution has few channels"
    if request.kind == "prelu" and not request.is_fwd and "ref" in kernel_name:
        return "it mixes up the elements of weights that broadcast along some axes only"
    if request.kind == "prelu" and not _has_usual_order(request.mds["src"]):
        return "it takes any order of axes for one of the usual ones"
    if request.kind == "pooling" and request.attr.operands and "jit" in kernel_name and _is_channels_first(request):
        return "it transposes the data, but not the operands of post-ops"
    if request.kind == "inner_product" and "matmul" in kernel_name and request.mds[_weights(request)].shape[0] == 1:
        return "with one output channel, it may order the weights otherwise than the source"
    return ""


def _weights(request: Request) -> str:
    return "weights" if "weights" in request.mds else "diff_weights"


def _has_usual_order(md: MemoryDesc) -> bool:
    return bool(md.blocks) or md in (md.plain(), md.channels_last())


def _is_channels_first(request: Request) -> bool:
    return request.mds["src"] == request.mds["src"].plain()


def _is_narrow_and_strided(request: Request) -> bool:
    channels = min(request.mds["src"].shape[1], request.mds["diff_dst"].shape[1])
    return channels < 16 and max(request.op.window.strides) > 1  # type: ignore[attr-defined]


def is_slow(request: Request, kernel_name: str) -> bool:
    """Whether a kernel is one of those that run tens to thousands of times slower than the best."""
    if request.kind in ("rnn", "reorder", "concat", "sum"):  # their "ref" kernels are built from fast ones
        return False
    return "ref" in kernel_name or "simple_nchw" in kernel_name


def wants_unread_shift(request: Request) -> bool:
    """Whether oneDNN rejects the call without a `shift`, which the pass does not read."""
    return request.kind == "layer_normalization" and "diff_shift" in request.mds


def needs_one_layout(request: Request) -> bool:
    """Whether some kernels accept data in several layouts, or with gaps, and then index it all as one dense layout."""
    return request.kind not in ("convolution", "inner_product", "matmul", "rnn", "reorder", "concat", "sum")


def workspace_follows_layout(request: Request) -> bool:
    """Whether a backward kernel reads its workspace as if the forward pass had run in its own layout."""
    return request.kind != "rnn" and request.hint is not None and "workspace" in request.hint.mds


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
