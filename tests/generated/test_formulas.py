"""Every element-wise function, cast and gradient in generated code, against float64 formulas."""

import itertools
import math

import numpy as np
import pytest

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.generated.casts import stored_kind
from pdlib.cpu.generated.formulas import evaluate
from pdlib.cpu.generated.vector_math import exp_of_negative
from pdlib.cpu.runtime.program import Runner
from pdlib.desc.array_ops.functions import FUNCTIONS, source_gradients
from pdlib.desc.array_ops.terms import call, cast, number, source, where
from pdlib.desc.dtypes import DTYPES
from tests.generated.support import GRAPH_TYPES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ULP, TINY = 2.0**-23, 2.0**-126
SPECIAL = np.float32([0, 1e-45, 1e-39, 1e-20, 0.5, 1, 1.5, 2, 2.5, 3, 7, 88.7, 88.8, 104, 1e10, 3.4e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def each_element(launch, terms, types, in_scalars):
    count, sources = launch.integer(), [launch.pointer(stored_kind(name)) for name in types]
    targets = [launch.pointer(stored_kind(term.data_type)) for term in terms]

    def compute(at, mask, load):
        for dst, values in zip(targets, evaluate(terms, lambda leaf: load(sources[leaf.value])), strict=True):
            dst.store(at, values.to(dst.kind), mask)

    if in_scalars:
        with loop(0, count) as at:
            compute(at, None, lambda src: src[at])
    else:
        for at, mask in in_vectors(0, count):
            compute(at, mask, lambda src, at=at, mask=mask: src.load(at, mask))


def run(body, settings, arrays):
    code = compiled(body, *settings)
    Runner(lambda program, places: program.add_generated(code, 1, arrays[0].size, *places)).run(
        [array.view(np.uint8) for array in arrays]
    )


def computed(terms, *arrays, in_scalars=False):
    types = tuple(next(name for name in GRAPH_TYPES if DTYPES[name] == array.dtype) for array in arrays)
    results = [np.empty(arrays[0].shape, DTYPES[term.data_type]) for term in terms]
    run(each_element, (tuple(terms), types, in_scalars), [*arrays, *results])
    return results


def sweep(rng, count=20_000):
    """Every size of float, and densely the range in which the functions bend."""
    bits = rng.integers(0, 2**32, count, np.uint32).view(np.float32)
    ranges = [rng.uniform(-size, size, count).astype(np.float32) for size in (1, 15, 105, 2e6)]
    return np.concatenate([SPECIAL, bits, *ranges, np.float32(np.arange(2000) * math.pi / 2)])


def pairs(values):
    return [array.ravel() for array in np.meshgrid(values, values)]


def assert_ulps(actual, expected, ulps, name=""):
    """Relative error, down to the smallest normal number. NaN and inf must agree."""
    expected = np.where(np.isinf(expected.astype(np.float32)), expected * np.inf, expected)
    is_right = (abs(actual - expected) <= ulps * ULP * abs(expected) + TINY) & np.isfinite(expected)
    is_right |= (actual == expected) | np.isnan(actual) & np.isnan(expected)
    assert is_right.all(), (name, np.flatnonzero(~is_right)[:5], actual[~is_right][:5], expected[~is_right][:5])


def assert_same(actual, expected, name=""):
    """Equal types and values, and zeros of equal sign."""
    assert actual.dtype == expected.dtype, name
    if actual.dtype.kind not in "iub":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]), name)
    np.testing.assert_array_equal(actual, expected, name)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normal_cdf(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


TRANSCENDENTAL = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")}
TRANSCENDENTAL |= {"sigmoid": sigmoid, "normal_cdf": normal_cdf}


@pytest.mark.parametrize("in_scalars", [False, True])
@pytest.mark.parametrize("name", TRANSCENDENTAL)
def test_relative_error(rng, name, in_scalars):
    x = sweep(rng)
    (actual,) = computed([call(name, source(0))], x, in_scalars=in_scalars)
    expected = TRANSCENDENTAL[name](x.astype(float))
    assert_ulps(actual, expected, 5 + EXPONENTS[name](x) * (x < 0) if name == "normal_cdf" else 2.5)
    assert_same(actual[x == 0], expected[x == 0].astype(np.float32))


def negative_exponentials(launch):
    count, src, dst = launch.integer(), launch.pointer(), launch.pointer()
    for at, mask in in_vectors(0, count):
        dst.store(at, exp_of_negative(src.load(at, mask)), mask)


def test_the_cheaper_exp(rng):
    x = -abs(sweep(rng))
    run(negative_exponentials, (), [x, actual := np.empty_like(x)])
    assert_ulps(actual, np.exp(x.astype(float)), 2.5 + np.minimum(-x, 100))
    assert (actual[x == 0] == 1).all() and (actual[x < -88] == 0).all()


def test_powers(rng):
    base = np.concatenate([sweep(rng), 1 + rng.normal(0, 1e-3, 9999).astype(np.float32)])
    exponent = (rng.uniform(-95, 95, base.size) / np.log(abs(base))).astype(np.float32)
    exponent[::3] = np.rint(exponent[::3])
    for x, y in ((base, exponent), pairs(SPECIAL)):
        (actual,) = computed([call("pow", source(0), source(1))], x, y)
        expected = np.power(x.astype(float), y.astype(float))
        assert_ulps(actual, expected, 2.5)
        assert_same(actual[expected == 0], expected[expected == 0].astype(np.float32))


def test_constant_powers(rng):
    x, exponents = sweep(rng), (0, 1, 2, 3, 4, 7, 0.5, -0.5, -1, -2, -3, 1.5)
    for exponent, actual in zip(exponents, computed([call("pow", source(0), y) for y in exponents], x), strict=True):
        assert_ulps(actual, x.astype(float) ** exponent, 3, exponent)


COMPARING = "lt le gt ge eq ne maximum minimum add mul"
ROUNDING = "sub neg abs sign floor ceil trunc floor_divide mod"
EXACT = {
    "f32": f"{COMPARING} {ROUNDING} div sqrt rint",
    "f64": f"{COMPARING} {ROUNDING} div sqrt rint",
    "f16": f"{COMPARING} sub div neg abs",
    "s64": f"{COMPARING} {ROUNDING} and or xor not pow",
    "u8": f"{COMPARING} {ROUNDING} and or xor not pow",
    "bool": f"{COMPARING} and or xor not abs",
}


def samples(rng, data_type):
    if data_type[0] in "su":
        limits = np.iinfo(DTYPES[data_type])
        values = np.array([limits.min, limits.min + 1, limits.max, *range(-4, 8), *rng.integers(-(2**62), 2**62, 20)])
    else:
        values = np.concatenate([SPECIAL, rng.normal(0, 9, 30)])
    return values.astype(DTYPES[data_type])


@pytest.mark.parametrize("data_type", EXACT)
def test_exact_functions_give_numpys_bits(rng, data_type):
    arrays, names = pairs(samples(rng, data_type)), EXACT[data_type].split()
    counts = [getattr(FUNCTIONS[name].reference, "nin", 2) for name in names]
    sources = source(0, data_type), source(1, data_type)
    terms = [call(name, *sources[:count]) for name, count in zip(names, counts, strict=True)]
    for name, count, actual in zip(names, counts, computed(terms, *arrays), strict=True):
        expected = FUNCTIONS[name].reference(*arrays[:count])
        if name in ("maximum", "minimum"):  # which of two zeros they give is left open
            np.testing.assert_array_equal(actual, expected, name)
        else:
            assert_same(actual, expected, name)


def test_relu_gives_a_positive_zero_and_keeps_nan():
    (actual,) = computed([call("relu", source(0))], np.float32([-0.0, -1, -np.inf, np.nan, 2]))
    assert_same(actual, np.float32([0, 0, 0, np.nan, 2]))


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    whole = [int(min(max(value, limits.min), limits.max)) if value == value else 0 for value in values.tolist()]
    return np.array(whole, dtype)


@pytest.mark.parametrize("old", GRAPH_TYPES)
def test_casts(rng, old):
    if old in ("f16", "bf16"):
        x = np.arange(2**16, dtype=np.uint16).view(DTYPES[old])
    elif old == "f32":
        halves = np.arange(2**15, dtype=np.uint16).view(np.float16).astype(np.float32)
        ties = itertools.chain((halves[1:] + halves[:-1]) / 2, [65519.9, 65520, 2**31, -(2**31), 2**63, 1 + 2**-8])
        x = np.concatenate([sweep(rng, 2000), np.fromiter(ties, np.float32)])
    else:
        x = samples(rng, old)
    for new, actual in zip(GRAPH_TYPES, computed([cast(source(0, old), new) for new in GRAPH_TYPES], x), strict=True):
        saturates = "f" in old and new[0] in "su"
        assert_same(actual, saturated(x.astype(float), DTYPES[new]) if saturates else x.astype(DTYPES[new]), new)


def softplus(x):
    return np.logaddexp(0, x)


def sech_squared(x):
    return np.cosh(x) ** -2.0


def density(x):
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def cubic(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


def cubic_slope(x):
    return math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x**2)


# For each function its value, and then each argument's slope. A list holds terms of a sum, which may cancel.
CALCULUS = {
    "add": lambda a, b: (a + b, 1, 1),
    "sub": lambda a, b: (a - b, 1, -1),
    "mul": lambda a, b: (a * b, b, a),
    "div": lambda a, b: (a / b, 1 / b, -a / b**2),
    "mod": lambda a, b: (a % b, 1, -(a // b)),
    "pow": lambda a, b: (a**b, b * a ** (b - 1), a**b * np.log(a)),
    "maximum": lambda a, b: (np.maximum(a, b), np.heaviside(a - b, 0.5), np.heaviside(b - a, 0.5)),
    "minimum": lambda a, b: (np.minimum(a, b), np.heaviside(b - a, 0.5), np.heaviside(a - b, 0.5)),
    "neg": lambda x: (-x, -1),
    "abs": lambda x: (abs(x), np.sign(x)),
    "sqrt": lambda x: (x**0.5, 0.5 * x**-0.5),
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "expm1": lambda x: (np.expm1(x), np.exp(x)),
    "log": lambda x: (np.log(x), 1 / x),
    "log1p": lambda x: (np.log1p(x), 1 / (1 + x)),
    "sin": lambda x: (np.sin(x), np.cos(x)),
    "cos": lambda x: (np.cos(x), -np.sin(x)),
    "tanh": lambda x: (np.tanh(x), sech_squared(x)),
    "sigmoid": lambda x: (sigmoid(x), sech_squared(x / 2) / 4),
    "normal_cdf": lambda x: (normal_cdf(x), density(x)),
    "relu": lambda x: (np.maximum(x, 0), x > 0),
    "leaky_relu": lambda x, slope: (np.where(x > 0, x, x * slope), np.where(x > 0, 1, slope), np.minimum(x, 0)),
    "clip": lambda x, low, high: (
        np.clip(x, low, high),
        (low < x) & (x < high),
        (x <= low) & (low < high),
        (high <= x) | (high <= low),
    ),
    "elu": lambda x, alpha: (np.where(x > 0, x, alpha * np.expm1(x)), np.where(x > 0, 1, alpha * np.exp(x))),
    "gelu": lambda x: (x * normal_cdf(x), [normal_cdf(x), x * density(x)]),
    "gelu_tanh": lambda x: (
        x * sigmoid(2 * cubic(x)),
        [sigmoid(2 * cubic(x)), x * sech_squared(cubic(x)) * cubic_slope(x) / 2],
    ),
    "silu": lambda x: (x * sigmoid(x), [sigmoid(x), x * sech_squared(x / 2) / 4]),
    "gated": lambda x, gate: (x * sigmoid(gate), sigmoid(gate), x * sech_squared(gate / 2) / 4),
    "softplus": lambda x: (softplus(x), sigmoid(x)),
    "mish": lambda x: (x * np.tanh(softplus(x)), [np.tanh(softplus(x)), x * sigmoid(x) * sech_squared(softplus(x))]),
    "hardsigmoid": lambda x: (np.clip(x / 6 + 0.5, 0, 1), (abs(x) < 3) / 6),
    "hardswish": lambda x: (x * np.clip(x + 3, 0, 6) / 6, np.where(abs(x) < 3, (2 * x + 3) / 6, x > 0)),
}
# These round an exponent to f32, and its size multiplies that error.
EXPONENTS = {
    "pow": lambda a, b: abs(b * np.log(abs(a))) + abs(np.log(abs(a))),
    "normal_cdf": lambda x: np.minimum(x * x, 200),
    "gelu": lambda x: np.minimum(x * x, 200) * (x < 0),
    "silu": lambda x: np.clip(-x, 0, 100),
    "gated": lambda x, gate: np.clip(-gate, 0, 100),
    "gelu_tanh": lambda x: np.minimum(abs(4 * cubic(x)), 200) * (x < 0),
}


def test_every_gradient_has_its_reference():
    assert {name for name, function in FUNCTIONS.items() if function.gradient} == {*CALCULUS, "where"}


@pytest.mark.parametrize("name", CALCULUS)
def test_values_and_gradients(rng, name):
    count = CALCULUS[name].__code__.co_argcount
    if count == 1:
        arrays = [sweep(rng, 3000)]
    else:
        arrays = [np.float32([*rng.normal(0, 4, 5000), *rng.integers(-3, 4, 500) + 0.5]) for _ in range(count)]
    result, wide = call(name, *map(source, range(count))), [array.astype(float) for array in arrays]
    gradients = source_gradients(result, number(-0.5), result)
    actual = computed([result, *(gradients[position] * -2 for position in sorted(gradients))], *arrays)
    expected, ulps = CALCULUS[name](*wide), 7 + (EXPONENTS[name](*wide) if name in EXPONENTS else 0)
    assert np.isnan(actual[0][np.isnan(expected[0])]).all()
    is_usual = np.isfinite(np.float32(expected[0])) & (abs(wide[0]) < 1e38) & ((abs(wide[0]) > 1e-37) | (wide[0] == 0))
    for values, parts in zip(actual, expected, strict=True):
        parts = [np.broadcast_to(part, values.shape) * 1.0 for part in (parts if isinstance(parts, list) else [parts])]
        allowed = ulps * ULP * sum(map(abs, parts)) + 1e-35
        is_wrong = is_usual & np.isfinite(sum(parts)) & ~(abs(values - sum(parts)) <= allowed)
        assert not is_wrong.any(), (wide[0][is_wrong][:5], values[is_wrong][:5], sum(parts)[is_wrong][:5])


def test_the_gradient_of_where_ignores_the_other_branch():
    x, dy = source(0), source(1)
    result = where(x > 0, x * 3, x * 5)
    gradient = source_gradients(result, dy, result)[0]
    assert_same(
        computed([gradient], np.float32([1, -1, 1]), np.float32([2, 2, np.inf]))[0], np.float32([6, 10, np.inf])
    )
