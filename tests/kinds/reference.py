"""Each kind's formula in float64 NumPy, written without pdlib. Padding is always a (before, after) pair per axis."""

import math

import numpy as np

_erfc = np.vectorize(math.erfc, otypes=[float])


def _logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def _normal_cdf(x):
    return _erfc(-x / math.sqrt(2)) / 2


def _cubic(x):
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)


ELTWISE = {
    "relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "square": lambda x, a, b: x * x,
    "abs": lambda x, a, b: np.abs(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "round": lambda x, a, b: np.rint(x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "gelu_tanh": lambda x, a, b: x * _logistic(_cubic(x)),
    "gelu_erf": lambda x, a, b: x * _normal_cdf(x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(np.minimum(x, 0))),
    "linear": lambda x, a, b: a * x + b,
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "pow": lambda x, a, b: a * x**b,
}
# The slopes of the smooth functions at their usual alpha, in forms that keep their digits in the tails.
SLOPES = {
    "tanh": lambda x: np.cosh(x) ** -2,
    "logistic": lambda x: _logistic(x) * _logistic(-x),
    "exp": np.exp,
    "log": lambda x: 1 / x,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "elu": lambda x: np.exp(np.minimum(x, 0)),
    "soft_relu": _logistic,
    "swish": lambda x: _logistic(x) * (1 + x * _logistic(-x)),
    "mish": lambda x: np.tanh(np.logaddexp(0, x)) + x * _logistic(x) * np.cosh(np.logaddexp(0, x)) ** -2,
    "gelu_erf": lambda x: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x: (
        _logistic(_cubic(x)) * (1 + _logistic(-_cubic(x)) * (3 * _cubic(x) - 2 * math.sqrt(8 / math.pi) * x))
    ),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


def eltwise(src, algorithm, alpha, beta):
    return ELTWISE[algorithm.removesuffix("_use_dst_for_bwd")](src, alpha, beta)


def binary(src_0, src_1, algorithm):
    return BINARY[algorithm](src_0, src_1).astype(float)


def _by_channel(vector, ndim):
    return np.reshape(vector, (-1,) + (1,) * (ndim - 2))


def _tap(array, offsets, counts, strides, dilations):
    """What one tap of a kernel meets at each of its positions."""
    axes = zip(offsets, counts, strides, dilations, strict=True)
    return array[(..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in axes))]


def _mix_channels(data, weights, groups):
    (batch, channels, *sizes), outputs = data.shape, len(weights)
    grouped = data.reshape(batch, groups, channels // groups, math.prod(sizes))
    return (weights.reshape(groups, outputs // groups, channels // groups) @ grouped).reshape(batch, outputs, *sizes)


def convolution(src, weights, bias=0.0, *, strides, dilations, padding, groups, algorithm="auto"):
    padded, kernel = np.pad(src, [(0, 0), (0, 0), *padding]), weights.shape[2:]
    axes = zip(padded.shape[2:], kernel, strides, dilations, strict=True)
    counts = [(size - (k - 1) * d - 1) // s + 1 for size, k, s, d in axes]
    taps = ((_tap(padded, at, counts, strides, dilations), weights[(..., *at)]) for at in np.ndindex(kernel))
    return sum(_mix_channels(*tap, groups) for tap in taps) + _by_channel(bias, src.ndim)


def deconvolution(src, weights, bias=0.0, *, strides, dilations, padding, output_padding, groups):
    axes = zip(src.shape[2:], weights.shape[2:], strides, dilations, output_padding, strict=True)
    sizes = [(size - 1) * s + (k - 1) * d + 1 + extra for size, k, s, d, extra in axes]
    full = np.zeros((len(src), len(weights), *sizes))
    for at in np.ndindex(weights.shape[2:]):
        _tap(full, at, src.shape[2:], strides, dilations)[...] += _mix_channels(src, weights[(..., *at)], groups)
    kept = (slice(before, size - after) for size, (before, after) in zip(sizes, padding, strict=True))
    return full[(..., *kept)] + _by_channel(bias, src.ndim)


def pooling(src, *, algorithm, kernel, strides, dilations, padding, ceil_mode):
    counts = []
    for size, k, s, d, (before, after) in zip(src.shape[2:], kernel, strides, dilations, padding, strict=True):
        count = (math.ceil if ceil_mode else math.floor)((size + before + after - (k - 1) * d - 1) / s) + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= size + before))

    def windows(array, in_padding, beyond):
        array = np.pad(array, [(0, 0), (0, 0), *padding], constant_values=in_padding)
        array = np.pad(array, [(0, 0), (0, 0), *((0, s) for s in strides)], constant_values=beyond)
        return np.array([_tap(array, at, counts, strides, dilations) for at in np.ndindex(*kernel)])

    if algorithm == "max":
        lowest = float(np.finfo(np.float32).min)
        return windows(src, lowest, lowest).max(axis=0)
    divisors = windows(np.ones_like(src), algorithm == "avg_include_padding", 0).sum(axis=0)
    return windows(src, 0, 0).sum(axis=0) / np.maximum(divisors, 1)


def lrn(src, *, algorithm, local_size, alpha, beta, k):
    means = src * src
    for axis in [1] if algorithm == "across_channels" else range(2, src.ndim):
        offsets = np.subtract.outer(*[np.arange(src.shape[axis])] * 2)
        window = (-(local_size // 2) <= offsets) & (offsets <= (local_size - 1) // 2)
        means = np.moveaxis(np.moveaxis(means, axis, -1) @ window / local_size, -1, axis)
    return src / (k + alpha * means) ** beta


def _normalized(src, axes, epsilon, mean, variance):
    shape = [1 if axis in axes else size for axis, size in enumerate(src.shape)]
    statistics = {"mean": src.mean(axes), "variance": src.var(axes)} if mean is None else {}
    mean, variance = statistics.values() or (mean, variance)
    return (src - mean.reshape(shape)) / np.sqrt(variance.reshape(shape) + epsilon), statistics


def batch_norm(src, scale=1.0, shift=0.0, mean=None, variance=None, *, epsilon, use_global_stats, fuse_relu):
    dst, statistics = _normalized(src, (0, *range(2, src.ndim)), epsilon, mean, variance)
    dst = dst * _by_channel(scale, src.ndim) + _by_channel(shift, src.ndim)
    return {"dst": np.maximum(dst, 0) if fuse_relu else dst, **statistics}


def layer_norm(src, scale=1.0, shift=0.0, mean=None, variance=None, *, epsilon, use_global_stats):
    dst, statistics = _normalized(src, (src.ndim - 1,), epsilon, mean, variance)
    return {"dst": dst * scale + shift, **statistics}


def group_norm(src, scale=1.0, shift=0.0, mean=None, variance=None, *, epsilon, use_global_stats, groups):
    dst, statistics = _normalized(src.reshape(len(src), groups, -1), (2,), epsilon, mean, variance)
    return {"dst": dst.reshape(src.shape) * _by_channel(scale, src.ndim) + _by_channel(shift, src.ndim), **statistics}


def matmul(src, weights, bias=0.0):
    return src @ weights + bias


def inner_product(src, weights, bias=0.0):
    return src.reshape(len(src), -1) @ weights.reshape(len(weights), -1).T + bias


def softmax(src, *, axis, algorithm):
    logarithm = src - np.logaddexp.reduce(src, axis, keepdims=True)
    return logarithm if algorithm == "log" else np.exp(logarithm)


def prelu(src, weights):
    return np.where(src > 0, src, src * weights)


def reduction(src, *, algorithm, axis, p=2.0, eps=0.0):
    if not algorithm.startswith("norm"):
        return getattr(np, "prod" if algorithm == "mul" else algorithm)(src, axis, keepdims=True)
    total = (np.abs(src) ** p).sum(axis, keepdims=True)
    total = np.maximum(total, eps) if algorithm.endswith("max") else total + eps
    return total if "power_p" in algorithm else total ** (1 / p)


def resampling(src, *, dst, algorithm):
    for axis in range(2, src.ndim):
        size, count = src.shape[axis], dst[axis]
        centres = (np.arange(count) + 0.5) * size / count
        if algorithm == "nearest":
            src = src.take(centres.astype(int), axis)
        else:
            weights = np.maximum(0, 1 - np.abs(np.subtract.outer(np.arange(size), np.clip(centres - 0.5, 0, size - 1))))
            src = np.moveaxis(np.moveaxis(src, axis, -1) @ weights, -1, axis)
    return src


def shuffle(src, *, axis, group_size):
    return src.take(np.arange(src.shape[axis]).reshape(-1, group_size).T.ravel(), axis)


def concat(*, axis, **srcs):
    return np.concatenate(list(srcs.values()), axis)


def weighted_sum(*, scales, **srcs):
    return sum(scale * src for scale, src in zip(scales, srcs.values(), strict=True))
