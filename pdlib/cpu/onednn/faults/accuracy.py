"""Requests that oneDNN is not given, because its answer would lose digits or special values.

oneDNN adds one term after another in f32. When the terms are alike, so are the roundings, and a sum of n terms is off
by up to about n * 1e-8 of itself. The limits below keep that near 1e-5, and near 1e-6 for a mean that gets subtracted.
"""

import math
from typing import cast

from pdlib.cpu.onednn.faults.record import Fault, tensor
from pdlib.desc import post_ops
from pdlib.desc.dtypes import FLOATS
from pdlib.desc.kinds.batch_norm import BatchNorm
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.group_norm import GroupNorm
from pdlib.desc.kinds.normalization import Normalization
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.kinds.reduction import Reduction
from pdlib.desc.kinds.softmax import Softmax
from pdlib.desc.request import Request

LONGEST_SUM = 1024
LONGEST_BIAS_SUM = 4096  # longer, because the remedy reads diff_dst a second time
LONGEST_SOFTMAX = 4096  # its terms are spread over the lanes of a vector
LONGEST_MEAN = 64
LONGEST_ROW_MEAN = 1024  # in a layer norm, also spread over lanes
SMALLEST_EPSILON = 1e-5

_INEXACT_FUNCTIONS = ("elu", "gelu_erf", "gelu_tanh", "log", "mish", "soft_relu")
_INEXACT_GRADIENTS = ("gelu_erf", "gelu_tanh", "logistic", "mish", "pow", "tanh")
_NORMALIZATIONS = ("batch_normalization", "group_normalization", "layer_normalization")
_LONG_SUM = "it adds one by one in f32, and so loses digits in a long sum"
_OWN_KERNEL = "runs a kernel of its own"


def _is_inexact(function: object) -> bool:
    if not isinstance(function, post_ops.Eltwise):
        return False
    algorithm = function.algorithm.removesuffix(post_ops.USE_DST)
    return algorithm in _INEXACT_FUNCTIONS and (algorithm, function.alpha) != ("elu", 0)


def _has_inexact_function(request: Request) -> bool:
    functions = [*request.attr.post_ops, request.op.function if isinstance(request.op, Eltwise) else None]
    # Rounding to an integer hides the error.
    return request.is_fwd and any(map(_is_inexact, functions)) and request.mds["dst"].data_type in FLOATS


def _has_inexact_gradient(request: Request) -> bool:
    return not request.is_fwd and cast(Eltwise, request.op).function.algorithm in _INEXACT_GRADIENTS


def _terms(request: Request, name: str, total: str) -> int:
    """How many elements of the tensor `name` go into each of `total`."""
    return tensor(request, name).size // request.mds[total].size if total in request.mds else 0


def _is_long_reduction(request: Request) -> bool:
    return cast(Reduction, request.op).is_a_sum and _terms(request, "src", "dst") > LONGEST_SUM


def _is_float_extreme(request: Request) -> bool:
    return cast(Reduction, request.op).algorithm in ("max", "min") and request.data_type in FLOATS


def _is_long_average(request: Request) -> bool:
    op = cast(Pooling, request.op)
    return op.algorithm != "max" and math.prod(op.window.kernel) > LONGEST_SUM


def _is_long_softmax(request: Request) -> bool:
    return request.mds["dst"].shape[cast(Softmax, request.op).axis] > LONGEST_SOFTMAX


def _samples(request: Request) -> int:
    """How many elements each mean of a normalisation is taken over."""
    src = request.mds["src"]
    return src.size // math.prod(cast(Normalization, request.op).vector_shapes(src.shape)[1])


def _takes_mean(request: Request) -> bool:
    return request.is_fwd and not cast(Normalization, request.op).use_global_stats


def _has_inexact_mean(request: Request) -> bool:
    op = cast(Normalization, request.op)
    longest = LONGEST_MEAN if isinstance(op, BatchNorm | GroupNorm) else LONGEST_ROW_MEAN
    return _takes_mean(request) and (_samples(request) > longest or op.epsilon < SMALLEST_EPSILON)


def _has_long_gradient_sums(request: Request) -> bool:
    op = cast(Normalization, request.op)
    if request.is_fwd:  # the backward pass of a fused relu reads only its own implementation's workspace
        has_workspace = isinstance(op, BatchNorm) and op.fuse_relu and request.prop_kind == "forward_training"
        return has_workspace and _samples(request) > LONGEST_SUM
    lengths = _samples(request), _terms(request, "src", "diff_scale"), _terms(request, "src", "diff_shift")
    return max(lengths) > LONGEST_SUM


def has_long_bias_sum(request: Request) -> bool:
    """Whether a product's weights pass would lose digits of `diff_bias`."""
    return "diff_bias" in request.mds and _terms(request, "dst", "diff_bias") > LONGEST_BIAS_SUM


def _keeps_nan(request: Request) -> bool:
    op = cast(Pooling, request.op)
    return op.keeps_nan and op.algorithm == "max"


DECLINED = [
    Fault(
        when=f"{', '.join(_INEXACT_FUNCTIONS)} into floats, as eltwise or as a post-op",
        condition=_has_inexact_function,
        reason="its formula cancels, and leaves few or no right digits in a result near 0",
        remedy=_OWN_KERNEL,
    ),
    Fault(
        kinds=("eltwise",),
        when=f"the gradient of {', '.join(_INEXACT_GRADIENTS)}",
        condition=_has_inexact_gradient,
        reason="its formula cancels or overflows far from 0",
        remedy=_OWN_KERNEL,
    ),
    Fault(
        kinds=_NORMALIZATIONS,
        when=f"a mean of more than {LONGEST_MEAN} terms ({LONGEST_ROW_MEAN:,} in a layer norm), "
        f"or an epsilon below {SMALLEST_EPSILON:g}",
        condition=_has_inexact_mean,
        reason="its mean loses digits, which shows once the spread is small beside the mean",
        remedy=_OWN_KERNEL,
        is_limit=True,
    ),
    *(
        Fault(kinds=kinds, when=when, condition=condition, reason=_LONG_SUM, remedy=_OWN_KERNEL, is_limit=True)
        for kinds, when, condition in [
            (("reduction",), f"a sum of more than {LONGEST_SUM:,} terms", _is_long_reduction),
            (("pooling",), f"an average of more than {LONGEST_SUM:,} taps", _is_long_average),
            (("softmax",), f"an axis longer than {LONGEST_SOFTMAX:,}", _is_long_softmax),
            (_NORMALIZATIONS, f"gradients that sum more than {LONGEST_SUM:,} terms", _has_long_gradient_sums),
            (
                ("prelu",),
                f"the gradient of a slope that more than {LONGEST_SUM:,} elements share",
                lambda request: _terms(request, "src", "diff_weights") > LONGEST_SUM,
            ),
        ]
    ),
    Fault(
        kinds=("inner_product", "convolution", "deconvolution"),
        when=f"a `diff_bias` of more than {LONGEST_BIAS_SUM:,} terms",
        condition=has_long_bias_sum,
        reason=_LONG_SUM,
        remedy="asks only for `diff_weights`, and sums `diff_bias` itself",
        is_limit=True,
    ),
    Fault(
        kinds=("reduction",),
        when="the maximum or minimum of floats",
        condition=_is_float_extreme,
        reason="it keeps or skips a NaN by its position, and stops short of infinity",
        remedy=_OWN_KERNEL,
        is_limit=True,
    ),
    Fault(
        kinds=("pooling",),
        when="a maximum that has to keep NaN, as in layers",
        condition=_keeps_nan,
        reason="its maximum skips NaN and stops short of -inf",
        remedy=_OWN_KERNEL,
        is_limit=True,
    ),
]
PASSED_OVER = [
    Fault(
        kinds=("layer_normalization",),
        kernel="^(simple|ref)",
        when=f"a mean of more than {LONGEST_MEAN} terms",
        condition=lambda request: _takes_mean(request) and _samples(request) > LONGEST_MEAN,
        reason=_LONG_SUM,
        is_limit=True,
    ),
]
