"""A request of any kind with its reference, and a way to draw one at random."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import pdlib
from pdlib.desc.kinds.reduction import ALGORITHMS as REDUCTIONS
from pdlib.desc.post_ops import ELTWISE_DEFAULTS
from tests.kinds import reference


@dataclass
class Case:
    """`name` starts the names of the descriptor classes. `positive` inputs stay away from zero and below."""

    name: str
    formula: Callable = field(repr=False)
    inputs: dict
    options: dict = field(default_factory=dict)
    positive: tuple = ()

    def describe(self, tensors, **extra):
        tensors = {name: md for name, md in tensors.items() if name not in ("mean", "variance")}
        if self.name in ("Concat", "Sum"):
            tensors = {"srcs": [tensors.pop(name) for name in self.inputs], **tensors}
        if not self.has_prop_kind:
            extra.pop("prop_kind", None)
        return getattr(pdlib, self.name + ("FwdPD" if self.has_prop_kind else "PD"))(**self.options | tensors | extra)

    @property
    def has_prop_kind(self):
        return hasattr(pdlib, f"{self.name}FwdPD")

    @property
    def backward_passes(self):
        """The descriptor class of each backward prop_kind."""
        suffixes = {"backward": "BwdPD", "backward_data": "BwdDataPD", "backward_weights": "BwdWeightsPD"}
        classes = {prop_kind: getattr(pdlib, self.name + suffix, None) for prop_kind, suffix in suffixes.items()}
        return {prop_kind: pd_class for prop_kind, pd_class in classes.items() if pd_class}

    @property
    def backward_classes(self):
        return list(self.backward_passes.values())

    @property
    def prop_kinds(self):
        """Every pass. A kind that has only one calls it forward_inference."""
        return ["forward_inference", *["forward_training"] * self.has_prop_kind, *self.backward_passes]

    def expected(self, inputs):
        result = self.formula(**{name: inputs[name].astype(float) for name in self.inputs}, **self.options)
        return result if isinstance(result, dict) else {"dst": result}


class LargeSizes(np.random.Generator):
    """With this generator, cases get the sizes of real networks' layers."""


class ThinSizes(np.random.Generator):
    """With this generator, most axes have size 1. Their strides mean nothing, so layouts are easily confused."""


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _ints(rng, count, *choices):
    return tuple(pick(rng, *choices) for _ in range(count))


def _thinned(rng, size):
    return 1 if isinstance(rng, ThinSizes) and rng.random() < 0.5 else size


def _channels(rng):
    if isinstance(rng, LargeSizes):
        return pick(rng, 1, 3, 10, 24, 32, 64, 64, 96, 100, 128, 144, 256, 512, 1000)
    return _thinned(rng, pick(rng, 1, 2, 3, 5, 8, 12, 16, 17, 24, 32, 48, 67))


def _image(rng, low=1):
    rank = pick(rng, *range(low, 4), 2)
    while isinstance(rng, LargeSizes):
        side = pick(rng, *[(1,), (50, 128, 1000), (7, 13, 14, 28, 32, 56, 112), (4, 8, 14)][rank])
        shape = (pick(rng, 1, 1, 2, 8, 32, 100), _channels(rng), *(side + pick(rng, 0, 0, 0, 3) for _ in range(rank)))
        if math.prod(shape) < 250_000 and math.prod(shape) < 8_000 * shape[1]:
            return shape
    sizes = [(), (1, 2, 5, 16, 37, 70), (1, 2, 3, 5, 7, 8, 13, 18), (1, 2, 3, 4, 7)][rank]
    batch, channels = _thinned(rng, pick(rng, 1, 2, 3)), _channels(rng)
    return (batch, channels, *(_thinned(rng, size) for size in _ints(rng, rank, *sizes)))


def _tensor(rng):
    return pick(rng, _image(rng, 0), _image(rng), _ints(rng, 1, 1, 7, 100), _ints(rng, 6, 1, 2, 3))


def broadcast_of(rng, shape):
    return tuple(pick(rng, 1, size) for size in shape)


def _divisor(rng, number):
    return pick(rng, *(size for size in range(1, number + 1) if number % size == 0))


def _window(rng, sizes, is_transposed=False):
    while True:
        kernel = pick(rng, (1,) * len(sizes), *[_ints(rng, len(sizes), 1, 2, 3, 3, 5)] * 4)
        dilations = pick(rng, (1,) * len(sizes), _ints(rng, len(sizes), 1, 1, 2, 3))
        strides = pick(rng, (1,) * len(sizes), *[_ints(rng, len(sizes), 1, 2, 2, 3)] * 2)
        extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        padding = [_ints(rng, 2, 0, *range(extent)) for extent in extents]
        axes = zip(sizes, strides, extents, map(sum, padding), strict=True)
        if all((n - 1) * s + e > p if is_transposed else n + p >= e for n, s, e, p in axes):
            return kernel, {"strides": strides, "dilations": dilations, "padding": padding}


def convolution(rng, name="Convolution"):
    src = _image(rng)
    kernel, options = _window(rng, src[2:], name == "Deconvolution")
    groups = options["groups"] = pick(rng, 1, 1, src[1], _divisor(rng, src[1]))
    outputs = _channels(rng) if groups == 1 else groups * pick(rng, 1, 1, 2, 8)
    inputs = {"src": src, "weights": (outputs, src[1] // groups, *kernel), **pick(rng, {}, {"bias": (outputs,)})}
    if name == "Deconvolution":
        limits = map(max, options["strides"], options["dilations"])
        options["output_padding"] = tuple(pick(rng, 0, *range(limit)) for limit in limits)
    elif rng.random() < 0.15:
        options["padding"] = [
            (before + pick(rng, 0, 2), after + pick(rng, 0, 2)) for before, after in options["padding"]
        ]
    return Case(name, getattr(reference, name.lower()), inputs, options)


def deconvolution(rng):
    return convolution(rng, "Deconvolution")


def pooling(rng, algorithm=None):
    src = _image(rng)
    kernel, options = _window(rng, src[2:])
    algorithm = algorithm or pick(rng, "max", "avg_include_padding", "avg_exclude_padding")
    options |= {"kernel": kernel, "algorithm": algorithm, "ceil_mode": pick(rng, False, True)}
    return Case("Pooling", reference.pooling, {"src": src}, options)


def lrn(rng):
    algorithm = pick(rng, "across_channels", "within_channel")
    options = {
        "algorithm": algorithm,
        "local_size": pick(rng, 1, 2, 3, 4, 5, 5, 5, 7, 15, 17),
        "alpha": pick(rng, 0.1, 1.5),
    }
    options |= {"beta": pick(rng, 0.75, 0.75, 0.75, 1.0, 0.4), "k": pick(rng, 1.0, 2.0)}
    return Case("Lrn", reference.lrn, {"src": _image(rng, algorithm == "within_channel")}, options)


def _normalization(rng, name, formula, src, affine, statistics, **options):
    # The gradient over two or three samples is a difference of nearly equal terms, which f32 cannot resolve.
    is_given = pick(rng, False, False, True) or math.prod(src) < 4 * math.prod(statistics)
    inputs = {"src": src, **{name: affine for name in ("scale", "shift") if rng.random() < 0.7}}
    inputs |= dict.fromkeys(("mean", "variance") if is_given else (), statistics)
    options |= {"epsilon": pick(rng, 1e-5, 0.1), "use_global_stats": is_given}
    return Case(name, formula, inputs, options, ("variance",))


def batch_norm(rng):
    src, fuse_relu = _image(rng, 0), pick(rng, False, True)
    return _normalization(rng, "BatchNorm", reference.batch_norm, src, src[1:2], src[1:2], fuse_relu=fuse_relu)


def layer_norm(rng):
    src = _image(rng, 0)
    return _normalization(rng, "LayerNorm", reference.layer_norm, src, src[-1:], src[:-1])


def group_norm(rng):
    src = _image(rng, 0)
    groups = _divisor(rng, src[1])
    return _normalization(rng, "GroupNorm", reference.group_norm, src, src[1:2], (src[0], groups), groups=groups)


def matmul(rng):
    batch, (rows, depth, columns) = _ints(rng, pick(rng, 0, 0, 1, 2), 1, 2, 3), (_channels(rng) for _ in range(3))
    first, second = (pick(rng, batch, broadcast_of(rng, batch)) for _ in range(2))
    dst = (*np.broadcast_shapes(first, second), rows, columns)
    bias = pick(rng, {}, {"bias": (columns,)}, {"bias": broadcast_of(rng, dst)})
    return Case(
        "Matmul", reference.matmul, {"src": (*first, rows, depth), "weights": (*second, depth, columns), **bias}
    )


def inner_product(rng):
    src, outputs = _image(rng, 0), _channels(rng)
    inputs = {"src": src, "weights": (outputs, *src[1:]), **pick(rng, {}, {"bias": (outputs,)})}
    return Case("InnerProduct", reference.inner_product, inputs)


def eltwise(rng, algorithm=None):
    algorithm = algorithm or pick(rng, *ELTWISE_DEFAULTS)
    alpha, beta = pick(rng, ELTWISE_DEFAULTS[algorithm], (0.25, 0.75), (0.5, 2.0))
    positive = ("src",) if algorithm.startswith(("sqrt", "log", "pow")) and "logistic" not in algorithm else ()
    options = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    return Case("Eltwise", reference.eltwise, {"src": _tensor(rng)}, options, positive)


def binary(rng, algorithm=None):
    shape, algorithm = _tensor(rng), algorithm or pick(rng, *reference.BINARY)
    inputs = {name: pick(rng, shape, broadcast_of(rng, shape)) for name in ("src_0", "src_1")}
    return Case("Binary", reference.binary, inputs, {"algorithm": algorithm}, ("src_1",) * (algorithm == "div"))


def softmax(rng):
    src = _tensor(rng)
    options = {"axis": pick(rng, -1, *range(len(src))), "algorithm": pick(rng, "accurate", "log")}
    return Case("Softmax", reference.softmax, {"src": src}, options)


def prelu(rng):
    src = _image(rng, 0)
    by_channel = (1, src[1]) + (1,) * (len(src) - 2)
    return Case("Prelu", reference.prelu, {"src": src, "weights": pick(rng, (1,), by_channel, broadcast_of(rng, src))})


def reduction(rng, algorithm=None):
    algorithm = algorithm or pick(rng, *REDUCTIONS)
    src = _ints(rng, 3, 1, 2, 3) if algorithm == "mul" else _tensor(rng)
    options = {"algorithm": algorithm, "axis": tuple(axis for axis in range(len(src)) if rng.random() < 0.5)}
    if algorithm.startswith("norm"):
        options |= {"p": pick(rng, 1.0, 2.0, 2.5), "eps": pick(rng, 0.0, 1.5)}
    return Case("Reduction", reference.reduction, {"src": src}, options)


def resampling(rng):
    src = _image(rng)
    dst = (*src[:2], *(pick(rng, 1, 3, size, 2 * size, size + 3) for size in src[2:]))
    return Case(
        "Resampling", reference.resampling, {"src": src}, {"dst": dst, "algorithm": pick(rng, "nearest", "linear")}
    )


def shuffle(rng):
    src = _image(rng, 0)
    axis = pick(rng, 1, *range(len(src)))
    return Case("Shuffle", reference.shuffle, {"src": src}, {"axis": axis, "group_size": _divisor(rng, src[axis])})


def concat(rng):
    shape = _tensor(rng)
    axis = pick(rng, *range(len(shape)))
    sizes = (*_ints(rng, pick(rng, 0, 1, 3), 0, 1, 3, 8, 16), shape[axis])
    inputs = {f"src_{index}": (*shape[:axis], size, *shape[axis + 1 :]) for index, size in enumerate(sizes)}
    return Case("Concat", reference.concat, inputs, {"axis": pick(rng, axis, axis - len(shape))})


def weighted_sum(rng):
    shape, scales = _tensor(rng), _ints(rng, pick(rng, 1, 2, 3, 18), 1.0, 1.0, -0.5, 0.3)
    inputs = {f"src_{index}": shape for index in range(len(scales))}
    return Case("Sum", reference.weighted_sum, inputs, {"scales": scales})


def reorder(rng):
    return Case("Reorder", lambda src: src, {"src": _tensor(rng)})


def winograd(rng):
    while len(src := _image(rng)) != 4:
        pass
    padding = [(pick(rng, 0, 1, 1, 2), pick(rng, 0, 1, 1, 2)) if size > 2 else (1, 1) for size in src[2:]]
    options = {"strides": (1, 1), "dilations": (1, 1), "padding": padding, "groups": 1, "algorithm": "winograd"}
    outputs = _channels(rng)
    inputs = {"src": src, "weights": (outputs, src[1], 3, 3), **pick(rng, {}, {"bias": (outputs,)})}
    return Case("Convolution", reference.convolution, inputs, options)


def redrawn(rng, draw, suits):
    while not suits(case := draw(rng)):
        pass
    return case


def _has_one_or_two_spatial_axes(case):
    return len(case.inputs["src"]) < 5


def ungrouped_convolution(rng):
    return redrawn(rng, convolution, lambda case: _has_one_or_two_spatial_axes(case) and case.options["groups"] == 1)


def whole_words(rng):
    """A convolution whose input channels fill 32-bit words, even as bytes."""
    return redrawn(rng, ungrouped_convolution, lambda case: case.inputs["src"][1] % 4 == 0)


def depthwise(rng):
    def suits(case):
        channels = case.inputs["src"][1]
        return (
            _has_one_or_two_spatial_axes(case) and 1 < channels == case.options["groups"] == case.inputs["weights"][0]
        )

    return redrawn(rng, convolution, suits)


def flat_inner_product(rng):
    rows, depth, outputs = pick(rng, 1, 2, _channels(rng), 70), pick(rng, _channels(rng), 300), _channels(rng)
    inputs = {"src": (rows, depth), "weights": (outputs, depth), **pick(rng, {}, {"bias": (outputs,)})}
    return Case("InnerProduct", reference.inner_product, inputs)


def image_average(rng):
    src, algorithm = _image(rng), pick(rng, "avg_include_padding", "avg_exclude_padding")
    ones = (1,) * (len(src) - 2)
    options = {"strides": ones, "dilations": ones, "padding": [(0, 0)] * len(ones), "ceil_mode": False}
    return Case("Pooling", reference.pooling, {"src": src}, options | {"kernel": src[2:], "algorithm": algorithm})


PRODUCTS = [convolution, deconvolution, matmul, inner_product]
WITH_POST_OPS = [*PRODUCTS, pooling, eltwise, binary, reduction, resampling]
KINDS = [*WITH_POST_OPS, lrn, batch_norm, layer_norm, group_norm, softmax, prelu, shuffle, concat, weighted_sum]
# Requests that generated kernels take, and that the draws above give seldom or never.
AIMED = [winograd, ungrouped_convolution, depthwise, *[flat_inner_product] * 2, matmul, pooling, image_average]
AIMED += [whole_words] * 2
