"""Group norm as a layer norm of each group, which is one row in C order, and then a scale and shift by channel."""

import math

from pdlib.cpu.adapters.arithmetic import chain, reduce
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Recipe, Value
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.layer_norm import LayerNorm
from pdlib.desc.request import Request


def group_norm_kernel(request: Request, op: GroupNorm) -> Kernel:
    """Both passes. oneDNN 3.2 has neither, and later releases only a reference kernel for the backward one."""
    recipe = Recipe(request)
    batch, channels, *sizes = request.mds["src"].shape
    count, layer_norm = batch * op.groups, LayerNorm(op.epsilon, op.use_global_stats)

    def rows(value: Value) -> Value:
        return value.view(count, value.md.size // count)

    def planes(name: str) -> Value:
        is_vector = recipe[name].md.ndim == 1
        return recipe[name].view(1, channels, 1) if is_vector else recipe[name].view(batch, channels, math.prod(sizes))

    src = rows(recipe["src"])
    statistics = {name: recipe[name].view(count) for name in ("mean", "variance") if name in recipe}
    if request.is_fwd:
        recipe.run(layer_norm, request.prop_kind, src=src, dst=rows(recipe["dst"]), **statistics)
        affine = [(step, planes(name)) for step, name in (("mul", "scale"), ("add", "shift")) if name in recipe]
        chain(recipe, planes("dst"), *affine, out=planes("dst"))
        return recipe.kernel()

    diff_dst = planes("diff_dst")
    if "diff_shift" in recipe:
        reduce(recipe, "sum", diff_dst, (0, 2), planes("diff_shift"))
    if "scale" in recipe:
        work = recipe.temporary(diff_dst.md)
        recipe.run(LayerNorm(op.epsilon, use_global_stats=True), src=src, dst=rows(work), **statistics)
        reduce(recipe, "sum", chain(recipe, work, ("mul", diff_dst), out=work), (0, 2), planes("diff_scale"))
        diff_dst = chain(recipe, diff_dst, ("mul", planes("scale")), out=work)
    gradients = {"diff_dst": rows(diff_dst), "diff_src": rows(recipe["diff_src"])}
    recipe.run_backward(layer_norm, {"src": src.md}, src=src, **gradients, **statistics)
    return recipe.kernel()
