"""Batch, layer and group normalisation. They differ only in the axes that the statistics and the scale span."""

from pdlib.cpu.adapters.expressions import Terms, arguments, compute
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.recipe import Placed, Recipe, leading_tag
from pdlib.desc.array_ops.terms import Term, call, where
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.layer_norm import LayerNorm
from pdlib.desc.kinds.normalization import Normalization
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_STATISTICS = ("mean", "variance")


def normalization_kernel(request: Request, op: Normalization) -> Kernel:
    """Both passes."""
    recipe = Recipe(request, takes_strides=True)
    reads, writes = aligned_arguments(recipe, op)
    statistics_axes, scale_axes = summed_axes(op, reads["src"].md.ndim)
    if variance := reads.pop("variance", None):
        # A step of its own takes each root once, in whatever order the next steps meet them.
        reads["factor"] = recipe.temporary(variance.md if variance.md.is_dense else variance.md.plain())
        compute(recipe, factor_terms, op.epsilon, {"variance": variance}, {"factor": reads["factor"]})
    if request.is_fwd:
        compute(recipe, forward_terms, op, reads, writes, () if op.use_global_stats else statistics_axes)
    elif statistics_axes == scale_axes:
        compute(recipe, backward_terms, op, reads, writes, statistics_axes)
    else:
        diff_src = writes.pop("diff_src")  # last, because it may overwrite diff_dst
        if writes:
            compute(recipe, backward_terms, op, reads, writes, scale_axes)
        compute(
            recipe, backward_terms, op, reads, {"diff_src": diff_src}, () if op.use_global_stats else statistics_axes
        )
    return recipe.kernel()


def aligned_arguments(recipe: Recipe, op: Normalization) -> tuple[dict[str, Placed], dict[str, Placed]]:
    """The tensors that the pass reads and those that it writes, with axes that broadcast to one another."""
    request, (reads, writes) = recipe.request, arguments(recipe)
    if _has_relu(op) and request.prop_kind != "forward_inference":
        (writes if request.is_fwd else reads)["is_open"] = _relu_mask(recipe)
    ndim = request.mds["src"].ndim + isinstance(op, GroupNorm)
    reads, writes = ({name: _aligned(op, name, side[name], ndim) for name in side} for side in (reads, writes))
    return reads, writes


def _has_relu(op: Normalization) -> bool:
    return isinstance(op, BatchNorm) and op.fuse_relu


def _is_rms(op: Normalization) -> bool:
    return isinstance(op, LayerNorm) and op.rms_norm


def _relu_mask(recipe: Recipe) -> Placed:
    """The workspace, which says where the relu let values through. The backward pass has no shift to tell that by."""
    request = recipe.request
    forward = request.forward or request
    mask = MemoryDesc.from_layout(forward.mds["src"].shape, "bool").with_format(leading_tag(forward))
    workspace = workspace_md(request, "pdlib:batch_normalization", {"mask": mask}, mask.nbytes)
    if not request.is_fwd and recipe.mds.get("workspace") != workspace:
        raise UnimplementedError("another implementation wrote the workspace")
    return recipe.argument("workspace", workspace)._replace(md=mask)


def summed_axes(op: Normalization, ndim: int) -> tuple[Shape, Shape]:
    """The axes along which the statistics are shared, and those along which the scale is."""
    if isinstance(op, LayerNorm):
        return (ndim - 1,), tuple(range(ndim - 1))
    if isinstance(op, GroupNorm):
        return tuple(range(2, ndim)), (0, *range(3, ndim))
    return (0, *range(2, ndim)), (0, *range(2, ndim))


def _aligned(op: Normalization, name: str, tensor: Placed, ndim: int) -> Placed:
    """`tensor` with `ndim` axes. A group norm's channels become two: the group, and the place in it."""
    is_vector = name.endswith(("scale", "shift"))
    if name in _STATISTICS:
        return tensor.spread(1 if isinstance(op, BatchNorm) else 0, ndim)
    if isinstance(op, GroupNorm):
        tensor = _grouped(tensor, 0 if is_vector else 1, op.groups)
    return tensor.spread(ndim - 1 if isinstance(op, LayerNorm) else 1, ndim) if is_vector else tensor


def _grouped(tensor: Placed, axis: int, groups: int) -> Placed:
    shape, strides = list(tensor.md.shape), list(tensor.md.element_strides)
    shape[axis] //= groups
    shape.insert(axis, groups)
    strides.insert(axis, strides[axis] * shape[axis + 1])
    return tensor.part(0, tuple(shape), tuple(strides))


def factor_terms(epsilon: float, variance: Term) -> Terms:
    """What divides by the deviation."""
    return {"factor": 1 / call("sqrt", variance + epsilon)}


def forward_terms(
    op: Normalization,
    src: Term,
    scale: Term | None = None,
    shift: Term | None = None,
    mean: Term | None = None,
    factor: Term | None = None,
) -> Terms:
    """The forward pass, which takes the statistics of `src` unless they are given."""
    mean = mean or call("mean", src)
    centred = src if _is_rms(op) else src - mean
    variance = call("mean", centred * centred)
    dst = centred * (factor or factor_terms(op.epsilon, variance)["factor"])
    dst = dst * scale if scale else dst
    dst = dst + shift if shift else dst
    return {"dst": call("relu", dst) if _has_relu(op) else dst, "mean": mean, "variance": variance, "is_open": dst > 0}


def backward_terms(
    op: Normalization,
    src: Term,
    diff_dst: Term,
    factor: Term,
    mean: Term | None = None,
    scale: Term | None = None,
    is_open: Term | None = None,
    level: Term | None = None,
    tilt: Term | None = None,
) -> Terms:
    """The backward pass. `level` and `tilt` are the parts of the slope that only move the mean and the variance."""
    normalized = (src - mean if mean else src) * factor
    diff_dst = where(is_open > 0, diff_dst, 0) if is_open else diff_dst
    slope = diff_dst * scale if scale else diff_dst
    level, tilt = level or call("mean", slope), tilt or call("mean", slope * normalized)
    levelled = slope if _is_rms(op) else slope - level
    return {
        "diff_src": (slope if op.use_global_stats else levelled - normalized * tilt) * factor,
        "level": level,
        "tilt": tilt,
        "diff_scale": call("sum", diff_dst * normalized),
        "diff_shift": call("sum", diff_dst),
    }
