"""The kinds that work element by element: eltwise, binary, sum and PReLU."""

from functools import reduce

from pdlib.cpu.adapters.expressions import Terms, arguments, compute, compute_dst
from pdlib.cpu.adapters.post_op_terms import binary_term, eltwise_term
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Recipe
from pdlib.desc import post_ops
from pdlib.desc.array_ops.functions import source_gradients
from pdlib.desc.array_ops.terms import Term, call, number, source, substituted, where
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.prelu import Prelu
from pdlib.desc.kinds.variadic import Sum
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_MOST_SUMMED_SOURCES = 32  # beyond these, the code grows long and oneDNN's sum is as good


def eltwise_kernel(request: Request, op: Eltwise) -> Kernel:
    """Both passes, with a small relative error in the tails too."""
    recipe = Recipe(request, takes_strides=True)
    reads, writes = arguments(recipe)
    if request.is_fwd:
        compute_dst(recipe, _eltwise, op.function, reads)
    else:
        compute(recipe, _gradient_from_dst if "dst" in reads else _gradient_from_src, op.function, reads, writes)
    return recipe.kernel()


def _eltwise(function: post_ops.Eltwise, src: Term) -> Terms:
    return {"dst": eltwise_term(function, src)}


def _gradient_from_src(function: post_ops.Eltwise, src: Term, diff_dst: Term) -> Terms:
    if function.algorithm == "clip":  # unlike clip_v2, it passes the gradient at its upper end
        return {"diff_src": where((src > function.alpha) & (src <= function.beta), diff_dst, 0)}
    dst = eltwise_term(function, source(0))
    gradient = source_gradients(dst, source(1), dst).get(0, number(0))
    return {"diff_src": substituted([gradient], {0: src, 1: diff_dst})[0]}


def _gradient_from_dst(function: post_ops.Eltwise, dst: Term, diff_dst: Term) -> Terms:
    gradients = {
        "relu": where(dst > 0, diff_dst, diff_dst * function.alpha),
        "elu": where(dst > 0, diff_dst, diff_dst * (dst + function.alpha)),
        "tanh": diff_dst * ((1 - dst) * (1 + dst)),
        "logistic": diff_dst * (dst * (1 - dst)),
        "sqrt": diff_dst / (2 * dst),
        "exp": diff_dst * dst,
        "clip_v2": where((dst > function.alpha) & (dst < function.beta), diff_dst, 0),
    }
    return {"diff_src": gradients[function.algorithm.removesuffix(post_ops.USE_DST)]}


def binary_kernel(request: Request, op: Binary) -> Kernel:
    """Any broadcast, of either source or both."""
    recipe = Recipe(request, takes_strides=True)
    reads, ndim = arguments(recipe)[0], request.mds["dst"].ndim
    scales = {name: recipe[name].spread(0, ndim) for name in ("src_0_scale", "src_1_scale") if name in recipe}
    compute_dst(recipe, _binary, op.algorithm, reads | scales)
    return recipe.kernel()


def _binary(
    algorithm: str,
    src_0: Term,
    src_1: Term,
    src_2: Term | None = None,
    src_0_scale: Term | None = None,
    src_1_scale: Term | None = None,
) -> Terms:
    first, second = src_0 * src_0_scale if src_0_scale else src_0, src_1 * src_1_scale if src_1_scale else src_1
    return {"dst": where(call("ne", src_2, 0), first, second) if src_2 else binary_term(algorithm, first, second)}


def sum_kernel(request: Request, op: Sum) -> Kernel:
    """All sources in one pass."""
    if op.count > _MOST_SUMMED_SOURCES:
        raise UnimplementedError(f"it covers only up to {_MOST_SUMMED_SOURCES} sources")
    recipe = Recipe(request, takes_strides=True)
    compute(recipe, _weighted_sum, op.scales, *arguments(recipe))
    return recipe.kernel()


def _weighted_sum(scales: tuple[float, ...], **sources: Term) -> Terms:
    parts = (term if scale == 1 else term * scale for term, scale in zip(sources.values(), scales, strict=True))
    return {"dst": reduce(Term.__add__, parts)}


def prelu_kernel(request: Request, op: Prelu) -> Kernel:
    """Both passes, with weights of any shape that broadcasts."""
    recipe = Recipe(request, takes_strides=True)
    if request.is_fwd:
        compute(recipe, _prelu, op, *arguments(recipe))
    else:
        shared = tuple(axis for axis, size in enumerate(request.mds["weights"].shape) if size == 1)
        compute(recipe, _prelu_gradients, op, *arguments(recipe), shared)
    return recipe.kernel()


def _prelu(op: Prelu, src: Term, weights: Term) -> Terms:
    return {"dst": call("leaky_relu", src, weights)}


def _prelu_gradients(op: Prelu, src: Term, weights: Term, diff_dst: Term) -> Terms:
    return {
        "diff_src": where(src > 0, diff_dst, diff_dst * weights),
        "diff_weights": call("sum", where(src > 0, 0, diff_dst * src)),
    }
