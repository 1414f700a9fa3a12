"""The arguments that attributes add to a call: scales, zero points, seeds, and the tensors of post-ops."""

import math
from collections.abc import Iterator

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_broadcast, one_of, with_ndim
from pdlib.desc.dtypes import F8, FLOATS, INT4, INT8
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs, Op, expect_type
from pdlib.desc.post_ops import Depthwise, Prelu, Sum, WithOperand
from pdlib.errors import ArgumentError, DTypeError, LayoutError, ShapeError

_Arguments = Iterator[tuple[str, MemoryDesc]]
_TYPES = {"scale": FLOATS, "zero_point": ("s32", *INT8, *INT4)}  # the default comes first


def with_attr_arguments(op: Op, mds: Descs, attr: Attr) -> Descs:
    """`mds` with the arguments that `attr` adds. After a Depthwise post-op, dst has the shape of its result."""
    extended = {**mds, **dict(_quantization(op, mds, attr)), **dict(_randomness(mds, attr))}
    for post_op in attr.post_ops:
        added, dst = dict[str, MemoryDesc](), extended["dst"]
        if isinstance(post_op, WithOperand):
            added = {post_op.name: _operand(post_op, dst)}
        elif isinstance(post_op, Depthwise):
            added, extended["dst"] = _depthwise(op, post_op, extended, attr)
        elif isinstance(post_op, Sum) and post_op.zero_point:
            expect_type("dst", dst, (*INT8, "s32"), " for a Sum with a zero point")
        for name, md in added.items():
            if name in extended or op.tensor(name) or name in ("workspace", "scratchpad"):
                raise ArgumentError(f"name: expected a new name for each post-op's operand, got {name!r} again")
            extended[name] = md
    return extended


def _quantization(op: Op, mds: Descs, attr: Attr) -> _Arguments:
    quantised = [name for name in mds if op.tensors[name].role != "vector"]
    groups, dtypes = dict(attr.groups), dict(attr.dtypes)
    for what, masks in (("scale", attr.scales), ("zero_point", attr.zero_points)):
        for name, mask in masks:
            md, argument = mds[one_of(f"{what}s", name, quantised)], f"{name}_{what}"
            if what == "zero_point":
                expect_type(name, md, (*INT8, "s32", *INT4), " for a zero point")
            allowed = op.scale_masks(name, mds) if what == "scale" else op.zero_point_masks(name, mds)
            if not allowed:
                raise ArgumentError(f"{what}s: {op.kind} takes none for {name}, got the mask {mask}")
            if mask not in allowed:
                raise ArgumentError(f"{what}s: expected a mask in {allowed} for {name}, got {mask}")
            is_matrix = op.takes_groups(name, mds)
            group, data_type = (given.pop(argument, None) if is_matrix else None for given in (groups, dtypes))
            if data_type not in (None, *_TYPES[what]):
                raise DTypeError(f"dtypes: expected {' or '.join(_TYPES[what])} for {argument}, got {data_type}")
            counts = _counts(argument, md.shape, mask, group if isinstance(group, tuple) else None)
            shape = counts if is_matrix and counts else (math.prod(counts),)
            yield argument, MemoryDesc(shape, data_type or _TYPES[what][0], "x" if len(shape) == 1 else "any").plain()
    for field, left in (("groups", groups), ("dtypes", dtypes)):
        if left:
            raise ArgumentError(
                f"{field}: expected a scale or zero point that the attributes have, for the src or weights of a matmul "
                f"or of an inner product without spatial axes, got {', '.join(left)}"
            )


def _counts(argument: str, shape: Shape, mask: int, group: Shape | None) -> Shape:
    """The number of values along each axis in `mask`."""
    lengths = with_ndim(group or (1, 1), len(shape))[-len(shape) :]
    for axis, (size, length) in enumerate(zip(shape, lengths, strict=True)):
        if length > 1 and not mask >> axis & 1:
            raise ArgumentError(
                f"groups: expected 1 along axis {axis}, which the mask of {argument} lacks, got {group}"
            )
        if length > 1 and (size % length or not size):
            raise ShapeError(f"groups: expected divisors of the sizes {shape[-2:]} for {argument}, got {group}")
    return tuple(size // lengths[axis] for axis, size in enumerate(shape) if mask >> axis & 1)


def _randomness(mds: Descs, attr: Attr) -> _Arguments:
    if attr.dropout:
        yield "dropout_probability", MemoryDesc((1,), "f32", "x")
        yield "dropout_seed", MemoryDesc((1,), "s32", "x")
        yield "dropout_mask", MemoryDesc(mds["dst"].shape, "u8").plain()
    if attr.rounding_mode == "stochastic":
        expect_type("dst", mds["dst"], ("bf16", "f16", *F8), " for stochastic rounding")
        yield "rounding_seed", MemoryDesc((1,), "s32", "x")


def _operand(post_op: WithOperand, dst: MemoryDesc) -> MemoryDesc:
    name, operand = post_op.name, post_op.operand
    md = reshaped(name, operand, with_ndim(operand.shape, dst.ndim))
    expect_broadcast(name, md.shape, dst.shape)
    expect_type(name, md, ["f32"] if isinstance(post_op, Prelu) else FLOATS + INT8)
    return md


def _depthwise(op: Op, post_op: Depthwise, mds: Descs, attr: Attr) -> tuple[dict[str, MemoryDesc], MemoryDesc]:
    """The post-op's tensors, and its result."""
    if op.kind != "convolution":
        raise ArgumentError(f"post_ops: expected a Depthwise only after a convolution, got one after {op.kind}")
    expect_type("src", mds["src"], FLOATS, " with a Depthwise post-op")
    if attr.scales or attr.zero_points:
        raise ArgumentError(f"attr: expected no scales or zero points with a Depthwise post-op, got {attr}")
    batch, channels, *sizes = mds["dst"].shape
    window = post_op.window(tuple(sizes))
    added = {f"{post_op.name}_weights": MemoryDesc((channels, 1, *window.kernel), mds["src"].data_type)}
    if post_op.bias:
        added[f"{post_op.name}_bias"] = MemoryDesc((channels,))
    return added, MemoryDesc((batch, channels, *window.output_sizes(tuple(sizes))), mds["dst"].data_type)


def reshaped(name: str, md: MemoryDesc, shape: Shape) -> MemoryDesc:
    """The argument `name` in the full form of its shape."""
    if (result := md.reshaped(shape)) is None:
        raise LayoutError(f"{name}: expected shape {shape} with format {md.format}, got {md.shape}")
    return result
