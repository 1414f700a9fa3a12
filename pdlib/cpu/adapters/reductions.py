"""The kinds that are one reduction or two: reduction itself, softmax, and the average of a whole image."""

import math

import numpy as np

from pdlib.cpu.adapters.expressions import Terms, arguments, compute, compute_dst
from pdlib.cpu.kernel import Kernel, constant
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.terms import Term, call, cast, where
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.reduction import NORMS, Reduction
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_ONE_FLOAT = MemoryDesc((1,), "f32", "x")


def reduction_kernel(request: Request, op: Reduction) -> Kernel:
    """Any axes, none included, and the norms."""
    recipe = Recipe(request, takes_strides=True)
    compute_dst(recipe, _reduction, op, arguments(recipe)[0], op.axes)
    return recipe.kernel()


def _reduction(op: Reduction, src: Term) -> Terms:
    if op.algorithm not in NORMS:
        return {"dst": call("prod" if op.algorithm == "mul" else op.algorithm, src)}
    total = call("sum", src * src if op.p == 2 else _power(call("abs", src), op.p))
    total = call("maximum", total, op.eps) if op.algorithm.endswith("max") else total + op.eps
    return {"dst": total if "power_p" in op.algorithm else _power(total, 1 / op.p)}


def _power(base: Term, exponent: float) -> Term:
    return base if exponent == 1 else call("sqrt", base) if exponent == 0.5 else call("pow", base, exponent)


def softmax_kernel(request: Request, op: Softmax) -> Kernel:
    """Both passes. A NaN or +inf makes its whole row NaN, and so does a row of nothing but -inf."""
    recipe = Recipe(request, takes_strides=True)
    compute(recipe, _softmax if request.is_fwd else _softmax_gradient, op.algorithm, *arguments(recipe), (op.axis,))
    return recipe.kernel()


def _softmax(algorithm: str, src: Term) -> Terms:
    shifted = src - call("max", src)
    weight = call("exp", shifted)
    if algorithm != "log":
        return {"dst": weight * (1 / call("sum", weight))}
    # The 1 that the largest element adds stays out of the sum, where it would swallow the rest.
    is_largest = call("eq", shifted, 0)
    rest = call("sum", where(is_largest, 0, weight)) + (call("sum", cast(is_largest, "f32")) - 1)
    return {"dst": shifted - call("log1p", rest)}


def _softmax_gradient(algorithm: str, dst: Term, diff_dst: Term) -> Terms:
    if algorithm == "log":
        return {"diff_src": diff_dst - call("exp", dst) * call("sum", diff_dst)}
    return {"diff_src": dst * (diff_dst - call("sum", diff_dst * dst))}


def image_average_kernel(request: Request, op: Pooling) -> Kernel:
    """Both passes of an average pooling whose one window is the image."""
    shape, window = (request.forward or request).mds["src"].shape, op.window
    if op.algorithm == "max" or not window.kernel == window.extents == shape[2:] or any(window.before + window.after):
        raise UnimplementedError("it covers only the average of the whole image")
    recipe = Recipe(request, takes_strides=True)
    reads, writes = arguments(recipe)
    if request.is_fwd:
        compute_dst(recipe, _mean, None, reads, tuple(range(2, len(shape))))
    else:
        # A tensor and not a number, so that one piece of code serves every size.
        share = Placed(_ONE_FLOAT, constant(np.array(1 / math.prod(shape[2:]), np.float32)))
        compute(recipe, _shared_out, None, reads | {"share": share.spread(0, len(shape))}, writes)
    return recipe.kernel("pdlib:image_average")


def _mean(setting: None, src: Term) -> Terms:
    return {"dst": call("mean", src)}


def _shared_out(setting: None, diff_dst: Term, share: Term) -> Terms:
    return {"diff_src": diff_dst * share}
