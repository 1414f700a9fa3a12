"""Requests that none of oneDNN's kernels may see. Another entry of the implementation list takes each."""

from typing import cast

from pdlib.cpu.onednn.faults.record import Fault, is_int8, tensor
from pdlib.desc.kinds.convolution import Deconvolution
from pdlib.desc.kinds.lrn import Lrn
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.reorder import resolved_ends
from pdlib.desc.request import Request


def is_s32_copy(request: Request) -> bool:
    """Whether `request` only moves s32 values to another layout."""
    is_copy = request.kind == "reorder" and not request.attr.changes_values
    return is_copy and all(md.data_type == "s32" and not md.opaque for md in request.mds.values())


def moves_and_shifts(request: Request) -> bool:
    """Whether a reorder has a zero point and changes the layout too."""
    if request.kind != "reorder" or not request.attr.zero_points or request.attr.has_sum:
        return False
    src, dst = resolved_ends(request.mds).values()
    is_one_layout = src.is_dense and dst.is_dense and src == src.with_format(dst.tag)
    return not (is_one_layout or src.opaque or dst.opaque)


def _has_empty_window(request: Request) -> bool:
    op, sizes = cast(Pooling, request.op), tensor(request, "src").shape[2:]
    if all(dilation <= size for dilation, size in zip(op.window.dilations, sizes, strict=True)):
        return False
    axes = zip(op.full_window(sizes).taps(sizes), sizes, strict=True)
    return not all(((taps >= 0) & (taps < size)).any(axis=1).all() for taps, size in axes)


DECLINED = [
    Fault(
        when="an empty tensor",
        condition=lambda request: any(md.size == 0 for md in request.mds.values()),
        reason="it crashes on empty tensors or leaves their outputs unwritten",
        remedy="writes the result itself",
    ),
    Fault(
        kinds=("eltwise", "resampling"),
        when="post-ops",
        condition=lambda request: request.attr.post_ops,
        reason="it misreads the operands of post-ops, and ignores a Sum",
        remedy="applies them as a second step",
    ),
    Fault(
        kinds=("pooling",),
        when="a `Sum` post-op",
        condition=lambda request: request.attr.has_sum,
        reason="its pooling kernels ignore a Sum post-op",
        remedy="applies it as a second step",
    ),
    Fault(
        kinds=("group_normalization",),
        when="no spatial axes",
        condition=lambda request: request.mds["src"].ndim == 2,
        reason="it overruns its buffers in a group norm without spatial axes",
        remedy="runs a kernel of its own",
    ),
    Fault(
        kinds=("reorder",),
        when="a copy of s32",
        condition=is_s32_copy,
        reason="some of its kernels round s32 through f32",
        remedy="moves the bits as f32",
    ),
    Fault(
        kinds=("reorder",),
        when="a zero point and a change of layout",
        condition=moves_and_shifts,
        reason="its transposing paths drop a zero point",
        remedy="runs two steps",
    ),
    Fault(
        kinds=("deconvolution",),
        when="int8, and an output that reaches past the last tap",
        condition=lambda request: is_int8(request) and min(cast(Deconvolution, request.op).window.after) < 0,
        reason="in int8, it leaves garbage where the output padding reaches past the last tap",
        remedy="extends the source with zeros",
    ),
    Fault(
        kinds=("lrn",),
        when="an even size",
        condition=lambda request: cast(Lrn, request.op).local_size % 2 == 0,
        reason="its window of an even size matches no framework's",
        remedy="PyTorch's window, from average pooling",
        is_limit=True,
    ),
    Fault(
        kinds=("pooling",),
        when="an average in ceil mode that counts the padding",
        condition=lambda request: cast(Pooling, request.op).has_partial_divisor(tensor(request, "src").shape[2:]),
        reason="it has no ceil mode, and would count the padding that ceil mode adds",
        remedy="runs a kernel of its own",
        is_limit=True,
    ),
    Fault(
        kinds=("pooling",),
        when="a dilated window that holds only padding",
        condition=_has_empty_window,
        reason="it divides by zero, or routes a gradient astray, where a dilated window holds only padding",
        remedy="gives -3.4e38 or 0, and no gradient",
    ),
]
