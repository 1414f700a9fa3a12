"""LRN of any size, rank and exponent: the mean of squares over a window is an average pooling."""

import math

from pdlib.cpu.adapters.arithmetic import Step, chain, linear
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Recipe, Value
from pdlib.desc.kinds.lrn import Lrn
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.post_ops import Eltwise
from pdlib.desc.request import Request
from pdlib.desc.window import Window


def lrn_kernel(request: Request, op: Lrn) -> Kernel:
    """Both passes. The backward one computes the window means again, and so needs no workspace."""
    is_across = op.algorithm == "across_channels"
    recipe = Recipe(request, None if is_across else request.mds["src"].channels_last().tag)
    src, padding = recipe["src"], (op.local_size // 2, (op.local_size - 1) // 2)
    means = _window_means(recipe, op, chain(recipe, src, Eltwise("square")), padding)
    if request.is_fwd:
        chain(recipe, means, *_base_to_the(op, -op.beta, means), ("mul", src), out=recipe["dst"])
        return recipe.kernel()
    direct = chain(recipe, means, *_base_to_the(op, -op.beta, means), ("mul", recipe["diff_dst"]))
    shares = chain(recipe, means, *_base_to_the(op, -1, means), ("mul", direct), ("mul", src), out=means)
    # An element gets a share from each window that holds it, and those lie in its own window mirrored.
    gathered = _window_means(recipe, op, shares, padding[::-1])
    chain(recipe, gathered, ("mul", src), linear(-2 * op.alpha * op.beta), ("add", direct), out=recipe["diff_src"])
    return recipe.kernel()


def _base_to_the(op: Lrn, exponent: float, means: Value) -> list[Step]:
    base = linear(op.alpha, op.k)
    if op.k > 0 and op.alpha >= 0 and exponent != -1:
        # oneDNN's pow calls the C library for each element, but its log and exp are vectorised.
        # Its exp turns NaN into inf. The minimum of a negative number and a mean changes nothing but to bring NaN back.
        return [base, Eltwise("log"), linear(exponent), Eltwise("exp"), linear(-1), ("min", means), linear(-1)]
    return [base, Eltwise("pow", 1, exponent)]


def _window_means(recipe: Recipe, op: Lrn, x: Value, padding: tuple[int, int]) -> Value:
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
