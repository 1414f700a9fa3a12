"""The kernels that are passed over, products aside."""

import math
from typing import cast

from pdlib.cpu.onednn.faults.record import NOT_REF, Fault, channels, in_c_order, operands, tensor
from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import INT8
from pdlib.desc.kinds.lrn import Lrn
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request


def _is_padded(md: MemoryDesc) -> bool:
    return md.padded_shape != md.shape


def _is_like_dst(md: MemoryDesc, request: Request) -> bool:
    return md == md.with_format(request.mds["dst"].tag)


def _has_irregular_operand(request: Request) -> bool:
    return not all(md.size == 1 or in_c_order(md) or _is_like_dst(md, request) for md in operands(request))


def _broadcasts_unsoundly(request: Request) -> bool:
    dst = request.mds["dst"]
    partial = [md for md in operands(request) if 1 < md.size < dst.size]
    if not partial:
        return False
    if in_c_order(dst):
        return dst.shape[-1] == 1 or (dst.ndim > 2 and dst.shape[1] == 1)
    return dst != dst.channels_last() or any(md.size != md.shape[1] for md in partial)


def _is_padded_out_of_order(request: Request) -> bool:
    dst = tensor(request, "dst")
    return _is_padded(dst) and dst != dst.with_format(dst.tag._replace(order=tuple(range(dst.ndim))))


def _has_full_operand_unlike_dst(request: Request) -> bool:
    full = [md for md in operands(request) if md.shape[1] < md.size == request.mds["dst"].size]
    return not all(_is_like_dst(md, request) for md in full)


def _averages_without_avx(request: Request) -> bool:
    # Where the CPU has AVX, the same kernel is encoded in instructions that take any address.
    is_average = request.is_fwd and cast(Pooling, request.op).algorithm != "max"
    return runtime().isa == "sse41" and is_average and channels(request, "dst") >= 4


def _has_padded_slopes(request: Request) -> bool:
    src = tensor(request, "src")
    return _is_padded(src) and src.shape == tensor(request, "weights").shape


def _has_unusual_order(request: Request) -> bool:
    src = tensor(request, "src")
    return not src.blocks and src not in (src.plain(), src.channels_last())


def _has_scattered_rows(request: Request) -> bool:
    dst, axis = tensor(request, "dst"), cast(Softmax, request.op).axis
    strides, block = dst.element_strides, math.prod(size for blocked, size in dst.blocks if blocked == axis)
    has_dense_rows = strides[axis] == block and math.prod(dst.shape[axis + 1 :]) == 1
    return axis > 0 and has_dense_rows and strides[axis - 1] != dst.padded_shape[axis]


PASSED_OVER = [
    Fault(
        kernel=NOT_REF,
        when="a post-op operand that is neither in C order nor dense in the layout of `dst`",
        condition=_has_irregular_operand,
        reason="it takes the operand to be one of those",
    ),
    Fault(
        kinds=("binary",),
        kernel="jit",
        when="a post-op operand that broadcasts along some axes, unless `dst` is in C order with a last axis over 1, "
        "or is channels-last with an operand for each channel",
        condition=_broadcasts_unsoundly,
        reason="it misreads the operand",
    ),
    Fault(
        kinds=("eltwise",),
        kernel="ref",
        when="forward, a padded block, and the other axes not in C order",
        condition=lambda request: request.is_fwd and _is_padded_out_of_order(request),
        reason="it takes them to be in C order",
    ),
    Fault(
        kinds=("lrn",),
        kernel="lrn_jit",
        when="size 1, or channels not a multiple of 16",
        condition=lambda request: cast(Lrn, request.op).local_size == 1 or channels(request, "src") % 16,
        reason="its backward pass crashes or goes wrong",
    ),
    Fault(
        kinds=("pooling",),
        kernel="jit_int:avx2",
        when="int8, channels not a multiple of 32",
        condition=lambda request: channels(request, "src") % 32,
        reason="it reaches outside its buffers",
    ),
    Fault(
        kinds=("pooling",),
        kernel="jit",
        when="a `Binary` post-op on channels-first data",
        condition=lambda request: request.attr.operands and in_c_order(request.mds["src"]),
        reason="its results are wrong",
    ),
    Fault(
        kinds=("pooling",),
        kernel="jit",
        when="a full-size post-op operand in another layout than `dst`",
        condition=_has_full_operand_unlike_dst,
        reason="it reads the operand as if it had that layout",
    ),
    Fault(
        kinds=("pooling",),
        kernel="jit:sse41",
        before=(3, 13),
        when="a forward average of 4 channels or more, on a CPU without AVX",
        condition=_averages_without_avx,
        reason="it crashes unless each pixel starts on a multiple of 16 bytes",
    ),
    Fault(
        kinds=("prelu",),
        kernel="ref",
        when="backward",
        condition=lambda request: not request.is_fwd,
        reason="it mixes up weights that broadcast along some axes only",
    ),
    Fault(
        kinds=("prelu",),
        kernel="jit",
        when="a padded block with a slope for each element",
        condition=_has_padded_slopes,
        reason="it zeroes values, or bytes past the end of `dst`, to pad the last block",
    ),
    Fault(
        kinds=("prelu",),
        kernel="jit",
        when="an order of axes other than channels first or last",
        condition=_has_unusual_order,
        reason="its results are wrong",
    ),
    Fault(
        kinds=("resampling",),
        kernel="jit",
        when="from one pixel to one pixel",
        condition=lambda request: max(tensor(request, "src").shape[2:] + tensor(request, "dst").shape[2:]) == 1,
        reason="its results are wrong",
    ),
    Fault(
        kinds=("softmax",),
        kernel="ref",
        when="the axis is innermost, and the axis before it is not next in memory",
        condition=_has_scattered_rows,
        reason="it steps from row to row by the stride of the axis before: a crash or wrong values",
    ),
    Fault(
        kinds=("softmax",),
        kernel="jit:(avx512|avx10)",
        when="an int8 `dst` with a padded block",
        condition=lambda request: tensor(request, "dst").data_type in INT8 and _is_padded(tensor(request, "dst")),
        reason="code generation fails, and then fails for every later kernel on that thread",
    ),
]
