"""LRN of any size, rank and exponent: the mean of squares over a window is an average pooling."""

import math

from pdlib.cpu.adapters.epilogues import dense_f32
from pdlib.cpu.adapters.expressions import Terms, arguments, compute
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.terms import Term, call
from pdlib.desc.kinds.lrn import Lrn
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.request import Request
from pdlib.desc.window import Window


def lrn_kernel(request: Request, op: Lrn) -> Kernel:
    """Both passes. The backward one computes the window means again, and so needs no workspace."""
    is_across = op.algorithm == "across_channels"
    recipe = Recipe(request, None if is_across else request.mds["src"].channels_last().tag)
    (reads, writes), padding = arguments(recipe), (op.local_size // 2, (op.local_size - 1) // 2)
    work = recipe.temporary(dense_f32(reads["src"].md))
    compute(recipe, _squares, None, {"src": reads["src"]}, {"squares": work})
    reads["means"] = _window_means(recipe, op, work, padding)
    if request.is_fwd:
        compute(recipe, _forward, op, reads, writes)
        return recipe.kernel()
    direct = reads["means"]
    compute(recipe, _parts_of_gradient, op, reads, {"direct": direct, "shares": work})
    # An element gets a share from each window that holds it, and those lie in its own window mirrored.
    gathered = _window_means(recipe, op, work, padding[::-1])
    compute(recipe, _gradient, op, {"src": reads["src"], "direct": direct, "gathered": gathered}, writes)
    return recipe.kernel()


def _squares(setting: None, src: Term) -> Terms:
    return {"squares": src * src}


def _factor(op: Lrn, base: Term) -> Term:
    if op.beta == 0.75:  # nearly every network's, and roots cost far less than a power
        root = call("sqrt", base)
        return 1 / (root * call("sqrt", root))
    return call("pow", base, -op.beta)


def _forward(op: Lrn, src: Term, means: Term) -> Terms:
    return {"dst": src * _factor(op, means * op.alpha + op.k)}


def _parts_of_gradient(op: Lrn, src: Term, diff_dst: Term, means: Term) -> Terms:
    base = means * op.alpha + op.k
    direct = diff_dst * _factor(op, base)
    return {"direct": direct, "shares": direct * src / base}


def _gradient(op: Lrn, src: Term, direct: Term, gathered: Term) -> Terms:
    return {"diff_src": direct - gathered * src * (2 * op.alpha * op.beta)}


def _window_means(recipe: Recipe, op: Lrn, x: Placed, padding: tuple[int, int]) -> Placed:
    means = recipe.temporary(x.md)
    batch, channels, *sizes = x.md.shape
    if op.algorithm == "across_channels":
        # The channels become an image's rows, and the pixels its channels, which pooling wants innermost.
        src, dst = (value.view(batch, channels, 1, math.prod(sizes)).transposed(0, 3, 1, 2) for value in (x, means))
        window = Window.over((channels, 1), (op.local_size, 1), 1, 1, (padding, 0))
    else:
        src, dst, window = x, means, Window.over(tuple(sizes), op.local_size, 1, 1, [padding] * len(sizes))
    recipe.run(Pooling("avg_include_padding", window), src=src, dst=dst)
    return means
