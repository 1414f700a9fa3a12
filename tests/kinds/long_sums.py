"""Every kind that adds many terms, on values that show lost digits: offsets, constants and outliers.

Each check takes an array (N, C, L), and runs every kernel that a descriptor offers for it.
"""

import numpy as np

import pdlib
from tests.kinds import harness, reference
from tests.kinds.cases import pick

STYLES = ("offset", "constant", "outliers")
_ULP = 2.0**-23


def draw_values(rng, shape, style):
    if style == "constant":
        return np.full(shape, pick(rng, 0.7, 3.3), np.float32)
    values = rng.standard_normal(shape, np.float32)
    if style == "offset":
        return values + np.float32(pick(rng, 300, -1000))
    values[..., 0] = 1e6  # first, where it swallows all that is added to it
    return values + np.float32(0.01)


def results(pd, **values):
    """The outputs of each kernel but oneDNN's reference ones."""
    for kernel in [pd, *(other for other in pd.alternatives() if not other.choice.is_slow)]:
        outputs = kernel.create_primitive().execute(**{name: values[name] for name in kernel.inputs})
        yield kernel, {name: np.asarray(memory) for name, memory in outputs.items() if name != "workspace"}


def expect(pd, name, actual, wanted, limit):
    excess = np.abs(actual - np.reshape(wanted, actual.shape)) / (limit + 1e-37)
    assert excess.max() <= 1, f"{name} is off by {excess.max():.3g} times its limit in {pd}"


def expect_sum(pd, name, actual, terms, axes, tolerance=2e-5):
    wanted, scale = (part.sum(axes, float).reshape(actual.shape) for part in (terms, np.abs(terms)))
    expect(pd, name, actual, wanted, tolerance * scale)


def _normalization(pd_class, x, pin, dy, view, axes, scale_axes, **options):
    """`view` is the shape in which the statistics span `axes`, and the scale is shared along `scale_axes`."""
    forward = pd_class(pin, scale=True, shift=True, **options)
    ones, wide = np.ones(forward.md("scale").shape, np.float32), x.astype(float).reshape(view)
    mean, deviation = wide.mean(axes, keepdims=True), np.sqrt(wide.var(axes, keepdims=True) + 1e-5)
    normalized = (wide - mean) / deviation
    limit = 1e-5 * (1 + np.abs(normalized)) + 16 * _ULP * np.abs(mean) / deviation
    for pd, outputs in results(forward, src=x, scale=ones, shift=0 * ones):
        expect(pd, "dst", outputs["dst"].reshape(view), normalized, limit)

    statistics = {name: outputs[name] for name in ("mean", "variance")}
    mean, variance = (values.astype(float).reshape(mean.shape) for values in statistics.values())
    deviation, slope = np.sqrt(variance + 1e-5), dy.astype(float).reshape(view)
    normalized = (wide - mean) / deviation
    diff_src = slope - slope.mean(axes, keepdims=True) - normalized * (slope * normalized).mean(axes, keepdims=True)
    size = np.abs(slope).mean(axes, keepdims=True) + np.abs(slope * normalized).mean(axes, keepdims=True)
    limit = 2e-5 * (np.abs(slope) + size * (1 + np.abs(normalized))) / deviation
    backward = getattr(pdlib, pd_class.__name__.replace("Fwd", "Bwd"))(forward)
    for pd, outputs in results(backward, src=x, diff_dst=dy, scale=ones, **statistics):
        expect(pd, "diff_src", outputs["diff_src"].reshape(view), diff_src / deviation, limit)
        expect_sum(pd, "diff_shift", outputs["diff_shift"], slope, scale_axes)
        expect_sum(pd, "diff_scale", outputs["diff_scale"], slope * normalized, scale_axes)


def batch_norm(x, pin, dy):
    _normalization(pdlib.BatchNormFwdPD, x, pin, dy, x.shape, (0, 2), (0, 2))


def layer_norm(x, pin, dy):
    _normalization(pdlib.LayerNormFwdPD, x, pin, dy, x.shape, (2,), (0, 1))


def layer_norm_of_many_rows(x, pin, dy):
    x, dy = (array.transpose(0, 2, 1) for array in (x, dy))
    layer_norm(x, x.shape, dy)


def group_norm(x, pin, dy):
    groups = 1 if x.shape[1] % 2 else 2
    _normalization(pdlib.GroupNormFwdPD, x, pin, dy, (len(x), groups, -1, x.shape[2]), (2, 3), (0, 3), groups=groups)


def reduction(x, pin, dy):
    for axes in [(2,), (0, 2)]:
        for pd, outputs in results(pdlib.ReductionPD(pin, algorithm="sum", axis=axes), src=x):
            expect_sum(pd, "dst", outputs["dst"], x, axes)


def pooling(x, pin, dy):
    for taps in (x.shape[2], x.shape[2] - 1):
        forward = pdlib.PoolingFwdPD(pin, algorithm="avg_exclude_padding", kernel=taps, strides=2)
        for pd, outputs in results(forward, src=x):
            expect_sum(pd, "dst", outputs["dst"], x[..., :taps] / taps, 2)


def softmax(x, pin, dy):
    x = np.clip(x - x.min(), 0, 8)
    x[..., 1] += 1
    expected = reference.softmax(x.astype(float), axis=2, algorithm="accurate")
    for pd, outputs in results(pdlib.SoftmaxFwdPD(pin), src=x):
        expect(pd, "dst", outputs["dst"], expected, 5e-5 * expected)


def prelu(x, pin, dy):
    weights, src = np.ones((1, x.shape[1], 1), np.float32), -np.abs(x)
    for pd, outputs in results(pdlib.PreluBwdPD(pdlib.PreluFwdPD(pin, weights)), src=src, weights=weights, diff_dst=dy):
        expect_sum(pd, "diff_weights", outputs["diff_weights"], src.astype(float) * dy, (0, 2))


def _bias_gradient(kind, x, pin, dy):
    channels = x.shape[1]
    forward = getattr(pdlib, f"{kind}FwdPD")(pin, (channels, channels, 1)[: x.ndim], True)
    for pd, outputs in results(getattr(pdlib, f"{kind}BwdWeightsPD")(forward, diff_dst=pin), src=x, diff_dst=dy):
        expect_sum(pd, "diff_bias", outputs["diff_bias"], dy, (0, 2)[: x.ndim - 1], 1e-4)


def convolution(x, pin, dy):
    _bias_gradient("Convolution", x, pin, dy)


def deconvolution(x, pin, dy):
    _bias_gradient("Deconvolution", x, pin, dy)


def inner_product(x, pin, dy):
    x, dy = (array.transpose(0, 2, 1).reshape(-1, x.shape[1]) for array in (x, dy))
    _bias_gradient("InnerProduct", x, x.shape, dy)


CHECKS = [
    *(batch_norm, layer_norm, layer_norm_of_many_rows, group_norm, reduction, pooling, softmax, prelu),
    *(convolution, deconvolution, inner_product),
]


def check(rng, checker, shape, style, layout):
    x, dy = (draw_values(rng, shape, style) for _ in range(2))
    with harness.slow_kernels_allowed():
        checker(x, harness.laid_out(rng, shape, "f32", layout), dy)


def check_seed(seed):
    rng = np.random.default_rng(seed)
    batch, channels = pick(rng, 1, 1, 2, 5), pick(rng, 1, 3, 8, 16, 20)
    shape = batch, channels, int(np.exp(rng.uniform(np.log(8), np.log(4e6 / (batch * channels)))))
    checker, style, layout = CHECKS[seed % len(CHECKS)], pick(rng, *STYLES), pick(rng, *harness.LAYOUTS[:-1])
    print(checker.__name__, shape, style, layout, flush=True)
    check(rng, checker, shape, style, layout)
