"""oneDNN's element-wise algorithms and post-ops, as terms."""

from collections.abc import Callable
from functools import lru_cache

from pdlib.desc import post_ops
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.terms import COMPARISONS, Term, call, cast, source, where
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_RENAMED = {"logistic": "sigmoid", "round": "rint", "gelu_erf": "gelu", "max": "maximum", "min": "minimum"}
_WITH_SCALARS: dict[str, Callable[[Term, float, float], Term]] = {
    "relu": lambda x, alpha, beta: call("leaky_relu", x, alpha) if alpha else call("relu", x),
    "elu": lambda x, alpha, beta: call("elu", x, alpha) if alpha else call("relu", x),
    "square": lambda x, alpha, beta: x * x,
    "linear": lambda x, alpha, beta: x * alpha + beta,
    "pow": lambda x, alpha, beta: alpha * call("pow", x, beta),
    "clip": lambda x, alpha, beta: call("clip", x, alpha, beta),
    "clip_v2": lambda x, alpha, beta: call("clip", x, alpha, beta),
    "soft_relu": lambda x, alpha, beta: call("softplus", x * alpha) / alpha,
    "swish": lambda x, alpha, beta: x * call("sigmoid", x * alpha),
    "hardsigmoid": lambda x, alpha, beta: call("clip", x * alpha + beta, 0, 1),
    "hardswish": lambda x, alpha, beta: x * call("clip", x * alpha + beta, 0, 1),
}


def eltwise_term(function: post_ops.Eltwise, x: Term) -> Term:
    """`function` of `x`."""
    name = function.algorithm.removesuffix(post_ops.USE_DST)
    if name in _WITH_SCALARS:
        return _WITH_SCALARS[name](x, function.alpha, function.beta)
    return call(_RENAMED.get(name, name), x)


def binary_term(algorithm: str, first: Term, second: Term) -> Term:
    """A binary algorithm. A comparison gives 0 or 1."""
    term = call(_RENAMED.get(algorithm, algorithm), first, second)
    return cast(term, "f32") if algorithm in COMPARISONS else term


def epilogue_of(request: Request) -> Epilogue:
    """The request's epilogue, or its post-ops as one. A Sum post-op has "dst" as its operand."""
    if request.epilogue:
        return request.epilogue
    term, operands = source(0), list[str]()
    for post_op in request.attr.post_ops:
        if isinstance(post_op, post_ops.Eltwise):
            term = eltwise_term(post_op, term)
            continue
        operands.append(post_op.name if isinstance(post_op, post_ops.WithOperand) else "dst")
        operand = cast(source(len(operands), request.mds[operands[-1]].data_type), "f32")
        match post_op:
            case post_ops.Sum(scale, zero_point):
                term = term + (operand - zero_point if zero_point else operand) * scale
            case post_ops.Binary(algorithm):
                term = binary_term(algorithm, term, operand)
            case post_ops.Prelu():
                term = where(term > 0, term, term * operand)
            case _:
                raise UnimplementedError(f"{post_op} is not element-wise")
    return Epilogue(term, tuple(operands))


def ending_of(request: Request) -> Epilogue:
    """All that follows the bare result: `epilogue_of`, and then the scale and zero point of dst."""
    return _quantised(epilogue_of(request), "dst_scale" in request.mds, "dst_zero_point" in request.mds)


@lru_cache(maxsize=256)
def _quantised(epilogue: Epilogue, has_scale: bool, has_zero_point: bool) -> Epilogue:
    term, operands = epilogue.term, epilogue.operands
    if has_scale:
        operands += ("dst_scale",)
        term = term / source(len(operands))
    if has_zero_point:
        operands += ("dst_zero_point",)
        term = term + cast(source(len(operands), "s32"), "f32")
    return Epilogue(term, operands)
