"""The one list of oneDNN's faults: valid requests that crash it or that it answers wrongly."""

import math
import re
from collections.abc import Callable

import numpy as np

from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import INT8, Array
from pdlib.desc.kinds.convolution import Convolution, Deconvolution
from pdlib.desc.kinds.lrn import Lrn
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.reduction import Reduction
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

LONGEST_SUM = 2**14  # the most terms to add in one run


def request_fault(request: Request) -> str:
    """Why none of oneDNN's kernels may see `request`, or an empty string."""
    if any(md.size == 0 for md in request.mds.values()):
        return "it crashes on empty tensors or leaves their outputs unwritten"
    if request.attr.post_ops and request.kind in ("eltwise", "resampling"):
        return f"its {request.kind} kernels misread the operands of post-ops"
    if request.attr.has_sum and request.kind == "pooling":
        return "its pooling kernels ignore a Sum post-op"
    if request.kind == "group_normalization" and request.mds["src"].ndim == 2:
        return "it overruns its buffers in a group norm without spatial axes"
    if is_s32_copy(request):
        return "some of its kernels round s32 through f32"
    if moves_and_shifts(request):
        return "its transposing paths drop a zero point"
    op, forward = request.op, (request.forward or request).mds
    if isinstance(op, Deconvolution) and request.data_type in INT8 and min(op.window.after) < 0:
        return "in int8, it leaves garbage where the output padding reaches past the last tap"
    if isinstance(op, Reduction) and op.is_a_sum and forward["src"].size > LONGEST_SUM * forward["dst"].size:
        return "it adds one by one in f32, and so loses digits in a long sum"
    if isinstance(op, Lrn) and op.local_size % 2 == 0:
        return "its window of an even size matches no framework's"
    if isinstance(op, Pooling) and op.has_partial_divisor(forward["src"].shape[2:]):
        return "it would count the padding that ceil mode adds"
    if isinstance(op, Pooling) and _has_empty_window(op, forward["src"].shape[2:]):
        return "it divides by zero, or routes a gradient astray, where a dilated window holds only padding"
    return ""


def is_s32_copy(request: Request) -> bool:
    """Whether `request` only moves s32 values to another layout."""
    is_copy = request.kind == "reorder" and not request.attr.changes_values
    return is_copy and all(md.data_type == "s32" and not md.opaque for md in request.mds.values())


def moves_and_shifts(request: Request) -> bool:
    """Whether a reorder has a zero point and changes the layout too."""
    if request.kind != "reorder" or not request.attr.zero_points or request.attr.has_sum:
        return False
    src, dst = (md.plain() if md.is_any else md for md in (request.mds["src"], request.mds["dst"]))
    is_one_layout = src.is_dense and dst.is_dense and src == src.with_format(dst.tag)
    return not (is_one_layout or src.opaque or dst.opaque)


def _has_empty_window(op: Pooling, sizes: tuple[int, ...]) -> bool:
    if all(dilation <= size for dilation, size in zip(op.window.dilations, sizes, strict=True)):
        return False
    axes = zip(op.full_window(sizes).taps(sizes), sizes, strict=True)
    return not all(((taps >= 0) & (taps < size)).any(axis=1).all() for taps, size in axes)


def kernel_fault(request: Request, kernel_name: str) -> str:
    """Why oneDNN's kernel `kernel_name` must be passed over, or an empty string. `request` has the kernel's layouts."""
    is_brgemm_avx2 = "brg" in kernel_name and "avx2" in kernel_name
    if is_brgemm_avx2 and request.attr.operands and (request.attr.has_sum or request.data_type in INT8):
        return "Binary post-ops go wrong in int8, or beside a Sum"
    if "ref" not in kernel_name and not all(_suits_dst(request, post_op.name) for post_op in request.attr.operands):
        return "it takes the operand of a post-op to be dense, and in C order or in the layout of dst"
    # A gradient has its tensor's shape, so the checks name the tensor in every pass.
    mds = {name.removeprefix("diff_"): md for name, md in request.mds.items()}
    check = _KERNEL_FAULTS.get(request.kind)
    return check(request, mds, kernel_name) if check else ""


def _suits_dst(request: Request, operand: str) -> bool:
    md, dst = request.mds[operand], request.mds["dst"]
    return md.size == 1 or md == md.plain() or md == md.with_format(dst.tag)


def _binary_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    dst, operands = mds["dst"], [mds[post_op.name] for post_op in request.attr.operands]
    partial = [md for md in operands if 1 < md.size < dst.size]
    if dst == dst.plain():
        is_sound = dst.shape[-1] > 1 and (dst.ndim < 3 or dst.shape[1] > 1)
    else:
        is_sound = dst == dst.channels_last() and all(md.size == md.shape[1] for md in partial)
    return "it misreads post-op operands that broadcast" if "jit" in kernel_name and partial and not is_sound else ""


def _convolution_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    """For convolution and deconvolution, which runs on its kernels."""
    assert isinstance(request.op, Convolution)
    window, src, weights, dst = request.op.window, mds["src"].shape, mds["weights"], mds["dst"].shape
    image = (src if request.kind == "convolution" else dst)[2:]
    is_short = [size < extent for size, extent in zip(image, window.extents, strict=True)]
    if request.prop_kind == "backward_weights":
        if "jit_1x1" in kernel_name and min(src[1], dst[1]) < 16 and max(window.strides) > 1:
            return "it corrupts the heap when a strided 1x1 convolution has few channels"
        if ("jit_bf16" in kernel_name and any(is_short)) or ("jit:" in kernel_name and len(image) == 3 and is_short[0]):
            return "its gradients are wrong where the kernel is longer than the image"
    if "ncsp:matmul" in kernel_name and request.prop_kind == "backward_data" and weights != weights.plain():
        return "it takes the weights to be in C order"
    if "sse41" in kernel_name and request.attr.has_sum and dst[1] % 8:
        return "a Sum post-op crashes or goes wrong when the channels do not fill a vector"
    if "jit_uni_int8" in kernel_name and request.attr.operands and dst[1] % 8:
        return "Binary post-ops go wrong when the channels do not fill a vector"
    if "ref" not in kernel_name and any(md.is_plain and not md.is_dense for md in mds.values()):
        return "it overlooks gaps between elements"
    if "gemm" in kernel_name and request.data_type in INT8 and not _is_channels_last(mds["src"], mds["dst"]):
        return "it accepts channels-first int8 data and takes it for channels-last"
    has_empty_windows = any(map(int.__ge__, map(max, window.before, window.after), window.extents))
    if "brg" in kernel_name and request.data_type in INT8 and request.attr.scales and has_empty_windows:
        return "it applies the wrong scale where a window holds only padding"
    if "brg" in kernel_name and request.data_type in INT8 and len(image) == 3:
        return "some of its int8 results are wrong in three spatial axes"
    return ""


def _is_channels_last(*mds: MemoryDesc) -> bool:
    return all(md == md.channels_last() for md in mds)


def _deconvolution_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    assert isinstance(request.op, Deconvolution)
    if "ncsp" in kernel_name:
        return "its results are wrong with plain weights"
    if "brgconv_strided" in kernel_name and request.attr.operands:
        return "it reads outside the operands of post-ops"
    if request.data_type in INT8:
        has_gaps = any(map(int.__lt__, request.op.window.kernel, request.op.window.strides))
        if "brgconv_strided" in kernel_name:
            return "its int8 results are wrong"
        if kernel_name.startswith("jit") and (has_gaps or "src_zero_point" in mds):
            return "its int8 results are wrong with a zero point, and where no tap lands"
    return _convolution_fault(request, mds, kernel_name)


def _eltwise_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    dst = mds["dst"]
    if "ref" in kernel_name and request.is_fwd and dst.padded_shape != dst.shape:
        in_order = dst.with_format(dst.tag._replace(order=tuple(range(dst.ndim))))
        return "" if dst == in_order else "it takes the axes around a padded block to be in C order"
    return ""


def _inner_product_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    src, weights = mds["src"], mds["weights"]
    if "ref" in kernel_name:
        return ""
    if src.is_plain and weights.is_plain and _flattening_order(src) != _flattening_order(weights):
        return "it flattens the source and the weights in different orders"
    if re.search(r"(?<!br)gemm", kernel_name) and src.blocks:
        rows = src.tag._replace(order=(0, *(axis for axis in src.tag.order if axis)))
        # A form of its own has all the outputs in one innermost block, for which there is seldom a tag.
        is_transposed = weights.opaque or any(axis == 0 for axis, _ in weights.blocks)
        if src != src.with_format(rows) or not (is_transposed or weights == weights.with_format(rows)):
            return "it takes blocked tensors for rows in one order, whatever their outer axes"
    if request.prop_kind == "backward_data" and src.element_strides[0] < math.prod(src.shape[1:]):
        return "it fails, or skips elements, when the batch is not the outermost axis of diff_src"
    return ""


def _flattening_order(md: MemoryDesc) -> list[int]:
    return [axis for axis in md.tag.order if axis and md.shape[axis] > 1]


def _lrn_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    assert isinstance(request.op, Lrn)
    if "lrn_jit" in kernel_name and (request.op.local_size == 1 or mds["src"].shape[1] % 16):
        return "its backward pass crashes on a window of 1, and goes wrong when the channels do not fill a vector"
    if request.hint and "jit" in kernel_name and not request.hint.name.startswith(kernel_name):
        return "it would read the workspace of another kernel, which has the same size and other contents"
    return ""


def _matmul_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    dst = mds["dst"]
    is_regular = dst == dst.plain() or (dst.ndim == 2 and dst.element_strides[1] == 1)
    if "ref" not in kernel_name and request.attr.operands and not is_regular:
        return "it reads outside the operands of post-ops when dst is transposed, or batched with gaps"
    return ""


def _pooling_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    assert isinstance(request.op, Pooling)
    if "jit_int:avx2" in kernel_name and mds["src"].shape[1] % 32:
        return "it reaches outside its buffers when the channels do not fill a vector"
    if "jit" in kernel_name and request.attr.operands and mds["src"] == mds["src"].plain():
        return "Binary post-ops go wrong on channels-first data"
    dst, operands = mds["dst"], [mds[post_op.name] for post_op in request.attr.operands]
    full = [md for md in operands if md.shape[1] < md.size == dst.size]
    if "jit" in kernel_name and any(md != md.with_format(dst.tag) for md in full):
        return "it reads a full operand as if it had the layout of dst"
    # Where the CPU has AVX, this kernel is encoded in instructions that take any address.
    needs_alignment = "jit:sse41" in kernel_name and runtime().isa == "sse41" and runtime().version < (3, 13)
    if needs_alignment and dst.shape[1] >= 4 and request.is_fwd and request.op.algorithm != "max":
        return "its average crashes unless each pixel starts on a multiple of 16 bytes"
    return ""


def _prelu_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    src = mds["src"]
    if "ref" in kernel_name:
        return "" if request.is_fwd else "it mixes up weights that broadcast along some axes only"
    if src.padded_shape != src.shape == mds["weights"].shape:
        return "with a slope for each element, it zeroes values, or bytes past the end, to pad the last block"
    return "" if src.blocks or src in (src.plain(), src.channels_last()) else "it misreads unusual orders of axes"


def _resampling_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    if "jit" in kernel_name and max(mds["src"].shape[2:] + mds["dst"].shape[2:]) == 1:
        return "its results from one pixel to one pixel are wrong"
    return ""


def _softmax_fault(request: Request, mds: Descs, kernel_name: str) -> str:
    assert isinstance(request.op, Softmax)
    dst, axis = mds["dst"], request.op.axis
    strides, block = dst.element_strides, math.prod(size for blocked, size in dst.blocks if blocked == axis)
    has_dense_rows = strides[axis] == block and math.prod(dst.shape[axis + 1 :]) == 1
    if "ref" in kernel_name and axis and has_dense_rows and strides[axis - 1] != dst.padded_shape[axis]:
        return "it steps from row to row by the stride of the axis before, and so leaves its buffers"
    if "jit:avx512" in kernel_name and dst.data_type in INT8 and dst.padded_shape != dst.shape:
        return "it cannot generate code for a padded block of int8, and after that no kernel on the thread can"
    return ""


_KERNEL_FAULTS: dict[str, Callable[[Request, Descs, str], str]] = {
    "binary": _binary_fault,
    "convolution": _convolution_fault,
    "deconvolution": _deconvolution_fault,
    "eltwise": _eltwise_fault,
    "inner_product": _inner_product_fault,
    "lrn": _lrn_fault,
    "matmul": _matmul_fault,
    "pooling": _pooling_fault,
    "prelu": _prelu_fault,
    "resampling": _resampling_fault,
    "softmax": _softmax_fault,
}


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


def needs_regular_strides(request: Request) -> bool:
    """Whether the arbitrary stride of a size-1 axis does harm.

    Matmul and inner product take it for a leading dimension. Other kinds choose a kernel by it, and then share one
    cache entry.
    """
    if request.kind == "convolution":
        return request.prop_kind == "backward_data"
    if request.kind == "inner_product":
        return not request.is_fwd
    return request.kind in ("matmul", "batch_normalization", "group_normalization", "lrn", "pooling", "resampling")


def workspace_follows_layout(request: Request) -> bool:
    """Whether a backward kernel reads its workspace as if the forward pass had run in its own layout."""
    return request.kind != "rnn" and request.hint is not None and "workspace" in request.hint.mds


def spoils_workspace(request: Request) -> bool:
    """Whether the kind's backward pass writes to the workspace that it reads."""
    return request.kind == "rnn"


def needs_two_buffers(request: Request) -> bool:
    """Whether an input that may share an output's buffer has to be copied first."""
    return request.kind == "rnn"


def has_vnni() -> bool:
    """Whether this CPU sums int8 products in 32 bits."""
    return any(feature in runtime().isa for feature in ("vnni", "bf16", "fp16", "amx"))


def int8_weights_check(request: Request, kernel_name: str) -> Callable[[str, Array], None] | None:
    """For a kernel that saturates on some int8 weights, the check that refuses those."""
    older_kernel = re.search(r"(sse41|avx2|avx512_core)\b", kernel_name)  # newer ones have a suffix, such as _vnni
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
