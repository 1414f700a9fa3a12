"""Group norm with the channels innermost, where a group is a few values of each pixel and would fill no vector.

The passes over the image treat each channel by itself. Small steps between them join the channels of a group.
"""

from pdlib.cpu.adapters.expressions import Terms, compute
from pdlib.cpu.adapters.normalization import aligned_arguments, backward_terms, factor_terms, forward_terms, summed_axes
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.terms import Term, call
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_IN_GROUP = (2,)


def channels_last_group_norm(request: Request, op: GroupNorm) -> Kernel:
    """Both passes."""
    recipe = Recipe(request, takes_strides=True)
    src = recipe.mds["src"]
    if src.ndim == 2 or src.element_strides[1] > 1 or src.shape[1] == op.groups:
        raise UnimplementedError("it covers only groups of several channels that lie innermost")
    reads, writes = aligned_arguments(recipe, op)
    shape = reads["src"].md.shape
    image, by_channel = tuple(range(3, len(shape))), MemoryDesc(shape[:3] + (1,) * len(shape[3:])).plain()

    def temporaries(*names: str) -> dict[str, Placed]:
        return {name: recipe.temporary(by_channel) for name in names}

    shared = temporaries("centre", "factor")
    if "mean" in reads:
        compute(recipe, _given_statistics, op.epsilon, {name: reads.pop(name) for name in ("mean", "variance")}, shared)
    else:
        moments = temporaries("mean", "variance")
        statistics = {name: writes.pop(name) for name in moments if name in writes}
        compute(recipe, forward_terms, op, {"src": reads["src"]}, moments, image)
        compute(recipe, _joined_statistics, op.epsilon, moments, shared | statistics, _IN_GROUP)
    reads |= {"mean": shared["centre"], "factor": shared["factor"]}

    if request.is_fwd:
        compute(recipe, forward_terms, op, reads, writes)
    else:
        diff_src = writes.pop("diff_src")
        if writes:
            compute(recipe, backward_terms, op, reads, writes, summed_axes(op, len(shape))[1])
        if not op.use_global_stats:
            parts = temporaries("level", "tilt")
            compute(recipe, backward_terms, op, reads, parts, image)
            compute(recipe, _means, None, parts, parts, _IN_GROUP)
            reads |= parts
        compute(recipe, backward_terms, op, reads, {"diff_src": diff_src})
    return recipe.kernel("pdlib:group_normalization:by_channel")


def _given_statistics(epsilon: float, mean: Term, variance: Term) -> Terms:
    return {"centre": mean, **factor_terms(epsilon, variance)}


def _joined_statistics(epsilon: float, mean: Term, variance: Term) -> Terms:
    """A group's variance is that within its channels and that between them."""
    centre = call("mean", mean)
    whole = call("mean", variance + (mean - centre) * (mean - centre))
    return {"mean": centre, "variance": whole, **_given_statistics(epsilon, centre, whole)}


def _means(setting: None, **parts: Term) -> Terms:
    return {name: call("mean", part) for name, part in parts.items()}
