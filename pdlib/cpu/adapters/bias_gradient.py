"""A product's weights pass whose `diff_bias` is too long a sum for oneDNN."""

from attrs import evolve

from pdlib.cpu.adapters.copies import copy
from pdlib.cpu.adapters.expressions import Terms, compute
from pdlib.cpu.kernel import Kernel, choose
from pdlib.cpu.onednn.faults.accuracy import has_long_bias_sum
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.terms import Term, call
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def separate_bias_gradient(request: Request) -> Kernel:
    """The pass without its bias, and beside it a sum over diff_dst in the layout that the pass chose."""
    if not all(md.size for md in request.mds.values()) or not has_long_bias_sum(request):
        raise UnimplementedError("there is no long sum for diff_bias")
    weights_pass = choose(evolve(request, mds={name: md for name, md in request.mds.items() if name != "diff_bias"}))
    recipe = Recipe(request, takes_strides=True)
    recipe.add(weights_pass, **{name: recipe.argument(name, md) for name, md in weights_pass.mds.items()})
    diff_dst, diff_bias = recipe["diff_dst"], recipe["diff_bias"]
    md = diff_dst.md
    if [axis for axis, _ in md.blocks] == [1]:
        # A block of channels is one more plain axis. The sums of its padding are dropped.
        block, channels = md.blocks[0][1], md.padded_shape[1]
        blocks = diff_dst.part(0, (md.shape[0], channels // block, *md.shape[2:], block), (*md.element_strides, 1))
        sums = recipe.temporary(MemoryDesc((1, channels // block, *[1] * (md.ndim - 2), block)).plain())
        _sum_channels(recipe, blocks, sums, md.ndim)
        copy(recipe, sums.view(md.shape[1]), diff_bias)
    else:
        plain = diff_dst if md.is_plain else recipe.converted(diff_dst, md.channels_last())
        _sum_channels(recipe, plain, diff_bias.spread(1, md.ndim), md.ndim)
    return recipe.kernel(f"{weights_pass.name}+bias")


def _sum_channels(recipe: Recipe, diff_dst: Placed, sums: Placed, ndim: int) -> None:
    compute(recipe, _sums, None, {"diff_dst": diff_dst}, {"sums": sums}, (0, *range(2, ndim)))


def _sums(setting: None, diff_dst: Term) -> Terms:
    return {"sums": call("sum", diff_dst)}
