"""Faults in the later attributes and types."""

from collections.abc import Iterator
from typing import NamedTuple

from pdlib.cpu.onednn.faults.record import NOT_REF, Fault, is_int8
from pdlib.desc.dtypes import INT4
from pdlib.desc.features import OPERAND_FEATURES, POST_OP_FEATURES
from pdlib.desc.kinds.product import Product
from pdlib.desc.post_ops import Prelu
from pdlib.desc.request import Request


def _has_slopes_off_channels(request: Request) -> bool:
    channel_axis = request.mds["dst"].ndim - 1 if request.kind == "matmul" else 1
    slopes = [request.mds[post_op.name] for post_op in request.attr.operands if isinstance(post_op, Prelu)]
    return any(md.size != md.shape[channel_axis] for md in slopes)


def _has_odd_nibbles(request: Request) -> bool:
    halved = [md for name, md in request.mds.items() if md.data_type in INT4 and (md.size > 1 or name == "weights")]
    strides = [stride for md in halved if md.is_plain for stride in md.element_strides if stride > 1]
    return any(size % 2 for size in (*strides, *(size for md in halved for size in md.shape[-2:])))


class _Spread(NamedTuple):
    """How a scale or zero point of a matmul's src or weights varies. A length of 0 means not at all."""

    depth: int  # the length of a group along K
    across: int  # and along M or N


def _spreads(request: Request) -> Iterator[_Spread]:
    attr, ndim = request.attr, request.mds["dst"].ndim
    for what, masks in (("scale", attr.scales), ("zero_point", attr.zero_points)):
        for name, mask in masks:
            group = dict(attr.groups).get(f"{name}_{what}", (1, 1))
            rows, columns = (length * (mask >> axis & 1) for axis, length in enumerate(group, ndim - 2))
            if name != "dst":
                depth, across = (columns, rows) if name == "src" else (rows, columns)
                yield _Spread(depth, across)


def _has_irregular_groups(request: Request) -> bool:
    if not request.features & {"weight_groups", "src_groups"}:
        return False
    along_depth = [spread for spread in _spreads(request) if spread.depth]
    lengths = {spread.depth for spread in along_depth}
    return len(lengths) > 1 or 1 in lengths or any(spread.across != 1 for spread in along_depth)


DECLINED = [
    Fault(
        kinds=("reorder",),
        when="s4 or u4, with scales or zero points",
        condition=lambda request: "int4" in request.features and request.attr.changes_values,
        reason="it ignores the scale of dst",
        remedy="NumPy",
    ),
    Fault(
        when="s4 or u4 with an odd size on one of the last two axes, or an odd stride",
        condition=_has_odd_nibbles,
        reason="it refuses rows that start inside a byte, or misreads them",
        remedy="NumPy",
    ),
    Fault(
        kinds=("matmul",),
        when="scales or zero points along K, unless in groups of one length for each single row or column",
        condition=_has_irregular_groups,
        reason="it applies the first value to all of K, or one tensor's groups to another",
        remedy="NumPy",
    ),
    Fault(
        kinds=("matmul",),
        when="scales by row or group on a src that is not int8",
        condition=lambda request: "src_groups" in request.features and not is_int8(request),
        reason="its fast kernels take them for one value",
        remedy="NumPy",
    ),
    Fault(
        when="a `Prelu` post-op, or a zero point on `Sum`, in any kind but the products",
        condition=lambda request: request.attr.features & POST_OP_FEATURES and not isinstance(request.op, Product),
        reason="it documents these post-ops only for products",
        remedy="applies them as a second step",
        is_limit=True,
    ),
    Fault(
        when="a `Prelu` post-op whose slopes vary along another axis than the channels",
        condition=lambda request: "prelu" in request.attr.features and _has_slopes_off_channels(request),
        reason="it takes no descriptor for the slopes, and assumes a layout of its own",
        remedy="applies it as a second step",
        is_limit=True,
    ),
    Fault(
        kinds=("inner_product",),
        when="f8, weights of another type than s8 or that of src, or scales finer than by output channel",
        condition=lambda request: request.features & OPERAND_FEATURES,
        reason="it keeps these for matmul",
        remedy="runs a matmul",
        is_limit=True,
    ),
    Fault(
        kinds=("matmul",),
        when="stochastic rounding",
        condition=lambda request: request.attr.rounding_mode == "stochastic",
        reason="3.13 rounds by dropout's seed, and never reads the one for rounding",
        remedy="rounds an f32 result in NumPy",
    ),
    Fault(
        kinds=("layer_normalization",),
        when="RMS norm, backward",
        condition=lambda request: not request.is_fwd and "rms_norm" in request.features,
        reason="it still subtracts the gradient of a mean",
        remedy="runs a kernel of its own",
    ),
]

PASSED_OVER = [
    Fault(
        kinds=("softmax",),
        kernel="jit:(avx2|sse41|uni)",
        before=(3, 13),
        when="scales",
        condition=lambda request: request.attr.scales,
        reason="it ignores them",
    ),
    Fault(
        kinds=("matmul",),
        kernel=NOT_REF,
        when="s4 or u4 weights with a u8 src",
        condition=lambda request: request.data_type == "u8" and request.mds["weights"].data_type in INT4,
        reason="some of its sums are wrong",
    ),
]
