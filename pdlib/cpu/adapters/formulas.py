"""Kinds whose formula is a few element-wise steps and reductions."""

import numpy as np

from pdlib.cpu.adapters.arithmetic import UFUNCS, Step, chain, linear, reduce
from pdlib.cpu.kernel import Kernel, python_kernel
from pdlib.cpu.recipe import Recipe, leading_tag
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.reduction import NORMS, Reduction
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.kinds.variadic import Sum
from pdlib.desc.post_ops import NAN_KEEPING_RELU
from pdlib.desc.post_ops import Eltwise as Function
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_MIRRORED = {"ge": "le", "le": "ge", "gt": "lt", "lt": "gt"}
_MOST_FUSED_TERMS = 8


def binary_kernel(request: Request, op: Binary) -> Kernel:
    """Any broadcast, of either source or both."""
    recipe = Recipe(request, leading_tag(request))
    dst, algorithm = recipe["dst"], op.algorithm
    first, second = (
        chain(recipe, recipe[name], ("mul", recipe[f"{name}_scale"].view(*[1] * dst.md.ndim)))
        if f"{name}_scale" in recipe
        else recipe[name]
        for name in ("src_0", "src_1")
    )
    if first.md.shape == dst.md.shape:
        chain(recipe, first, (algorithm, second), out=dst)
    elif second.md.shape == dst.md.shape and algorithm != "div":
        negation = [linear(-1)] if algorithm == "sub" else []
        chain(recipe, second, (_MIRRORED.get(algorithm, algorithm), first), *negation, out=dst)
    else:
        recipe.numpy(lambda x, y, out: UFUNCS[algorithm](x, y, out=out), x=first, y=second, out=dst)
    return recipe.kernel()


def reduction_kernel(request: Request, op: Reduction) -> Kernel:
    """Any axes, none included, and the norms."""
    recipe = Recipe(request, leading_tag(request))
    src, dst = recipe["src"], recipe["dst"]
    if op.algorithm not in NORMS:
        reduce(recipe, op.algorithm, src, op.axes, dst)
        return recipe.kernel()
    power = {1.0: [Function("abs")], 2.0: [Function("square")]}.get(op.p) or [Function("abs"), Function("pow", 1, op.p)]
    total = reduce(recipe, "sum", chain(recipe, src, *power), op.axes)
    eps = recipe.constant(np.full((1,) * dst.md.ndim, op.eps))
    root = [] if "power_p" in op.algorithm else [Function("pow", 1, 1 / op.p)]
    chain(recipe, total, ("max" if op.algorithm.endswith("max") else "add", eps), *root, out=dst)
    return recipe.kernel()


def softmax_backward_kernel(request: Request, op: Softmax) -> Kernel:
    """Before AVX-512, oneDNN has only a reference kernel for this pass."""
    recipe = Recipe(request, leading_tag(request))
    dst, diff_dst = recipe["dst"], recipe["diff_dst"]
    steps: list[Step]
    if op.algorithm == "log":
        total = chain(recipe, reduce(recipe, "sum", diff_dst, [op.axis]), linear(-1))
        start, steps = chain(recipe, dst, Function("exp")), [("mul", total), ("add", diff_dst)]
    else:
        total = reduce(recipe, "sum", chain(recipe, dst, ("mul", diff_dst)), [op.axis])
        start, steps = diff_dst, [("sub", total), ("mul", dst)]
    chain(recipe, start, *steps, out=recipe["diff_src"])
    return recipe.kernel()


def prelu_kernel(request: Request, op: object) -> Kernel:
    """Weights of any shape that broadcasts, a single slope included."""
    recipe = Recipe(request, leading_tag(request))
    src, weights = recipe["src"], recipe["weights"]
    zero = recipe.constant(np.zeros((1,) * src.md.ndim))
    if request.is_fwd:
        positive = chain(recipe, src, NAN_KEEPING_RELU)
        chain(recipe, src, ("min", zero), ("mul", weights), ("add", positive), out=recipe["dst"])
        return recipe.kernel()
    diff_dst, shared = recipe["diff_dst"], [axis for axis, size in enumerate(weights.md.shape) if size == 1]
    reduce(recipe, "sum", chain(recipe, src, ("min", zero), ("mul", diff_dst)), shared, recipe["diff_weights"])
    slopes: list[Step] = [("le", zero), ("mul", weights), ("add", chain(recipe, src, ("gt", zero)))]
    chain(recipe, src, *slopes, ("mul", diff_dst), out=recipe["diff_src"])
    return recipe.kernel()


def round_backward_kernel(request: Request, op: Eltwise) -> Kernel:
    """Rounding is flat wherever it has a slope, so its gradient is zero."""
    if op.function.algorithm != "round":
        raise UnimplementedError("it covers only round")
    return python_kernel("pdlib:round", request, lambda src, diff_dst, diff_src: diff_src.fill(0))


def sum_kernel(request: Request, op: Sum) -> Kernel:
    """A few unscaled terms as one binary primitive, which is generated for this CPU where oneDNN's sum is not."""
    if set(op.scales) != {1} or not 2 <= op.count <= _MOST_FUSED_TERMS:
        raise UnimplementedError(f"it covers only 2 to {_MOST_FUSED_TERMS} sources without scales")
    recipe = Recipe(request, leading_tag(request))
    if any(not md.is_any and md != recipe.mds[name] for name, md in request.mds.items()):
        raise UnimplementedError("it covers only sources in one plain layout")
    first, *others = (recipe[name] for name in op.sources)
    chain(recipe, first, *(("add", other) for other in others), out=recipe["dst"])
    return recipe.kernel()
