"""Random quantised products with their float64 results. `python -m tests.attributes.products 0 3000` sweeps them."""

import copy
import sys
import warnings
from typing import NamedTuple

import numpy as np

import pdlib
from pdlib import MemoryDesc, post_ops
from pdlib.desc.dtypes import DTYPES

RANGES = {"s8": (-60, 60), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "s32": (-5, 6)}
FAMILIES = {
    "weight_only": (["f32", "f32", "bf16", "f16"], ["s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2"]),
    "int8": (["s8", "u8"], ["s8", "s8", "u8", "s4", "u4"]),
    "f8": (["f8_e4m3", "f8_e5m2"], ["f8_e4m3", "f8_e5m2"]),
    "float": (["f32"], ["f32"]),
}


class Case(NamedTuple):
    describe: object
    arguments: dict
    expected: np.ndarray
    tolerance: float
    text: str


def values(rng, shape, data_type):
    drawn = rng.integers(*RANGES[data_type], shape) if data_type in RANGES else rng.standard_normal(shape)
    return drawn.astype(DTYPES[data_type])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def dequantised(rng, name, array, data_type, is_transposed, fields, arguments):
    """`array` in float64, after a random zero point and scale, which go into `fields` and `arguments`."""
    exact, ndim = array.astype(np.float64), array.ndim
    depth_axis = ndim - 1 if name == "src" or is_transposed else ndim - 2
    other_axis = 2 * ndim - 3 - depth_axis
    usual_length = 32 if array.shape[depth_axis] % 32 == 0 else 1
    for what in ("zero_point", "scale"):
        if rng.random() < (0.75 if name == "src" else 0.45) or (what == "zero_point" and data_type not in RANGES):
            continue
        both, argument = [ndim - 2, ndim - 1], f"{name}_{what}"
        axes = pick(rng, [[], [other_axis], [other_axis], [depth_axis], both, both, list(range(ndim))])
        lengths = [1] * ndim
        if depth_axis in axes and rng.random() < 0.8:
            lengths[depth_axis] = pick(
                rng, [n for n in (1, 16, 64) if array.shape[depth_axis] % n == 0] + [usual_length] * 6
            )
            if other_axis in axes and array.shape[other_axis] % 32 == 0 and rng.random() < 0.2:
                lengths[other_axis] = 32
            fields["groups"][argument] = lengths[-2:]
        shape = [array.shape[axis] // lengths[axis] if axis in axes else 1 for axis in range(ndim)]
        if what == "scale":
            own_type = pick(rng, ["f32", "f32", "f32", "bf16", "f16"])
            given = rng.uniform(0.5, 2, shape).astype(DTYPES[own_type])
        else:
            own_type = pick(rng, ["s32", "s32", "s8", data_type])
            given = values(rng, shape, own_type)
        fields[f"{what}s"][name], fields["dtypes"][argument] = sum(1 << axis for axis in axes), own_type
        if own_type in ("f32", "s32"):
            del fields["dtypes"][argument]
        arguments[argument] = given.reshape([shape[axis] for axis in axes] or [1])
        spread = np.kron(given.astype(np.float64), np.ones(lengths))
        exact = exact * spread if what == "scale" else exact - spread
    return exact


def quantised_result(rng, exact, data_type, fields, arguments):
    """`exact` after a random Sum, scale and zero point, which go into `fields` and `arguments`."""
    scale = arguments["dst_scale"] = float(np.float32(np.abs(exact).max() / 100 + 1))
    fields["scales"]["dst"] = 0
    if rng.random() < 0.4:
        arguments["dst"] = values(rng, exact.shape, data_type)
        fields["post_ops"].append(post_ops.Sum(scale / 4, zero_point=9))
        exact = exact + scale / 4 * (arguments["dst"].astype(float) - 9)
    if rng.random() < 0.6:
        by_column = rng.random() < 0.6
        arguments["dst_zero_point"] = values(rng, exact.shape[-1] if by_column else 1, "s32")
        fields["zero_points"]["dst"] = by_column << exact.ndim - 1
    limits = np.iinfo(DTYPES[data_type])
    return np.clip(exact / scale + arguments.get("dst_zero_point", 0), limits.min, limits.max)


def random_case(seed):
    rng = np.random.default_rng(seed)
    family = pick(rng, ["weight_only", "weight_only", "weight_only", "int8", "int8", "int8", "f8", "float"])
    src_type, weights_type = (pick(rng, types) for types in FAMILIES[family])
    m, k, n = (
        pick(rng, [1, 2, 7, 33]),
        pick(rng, [1, 6, 33, 32, 64, 96, 96, 256, 256, 1056]),
        pick(rng, [1, 2, 15, 32, 50, 128, 300]),
    )
    is_inner = rng.random() < 0.25
    batch, weights_batch = ((), ()) if is_inner else pick(rng, [((), ()), ((), ()), ((3,), (3,)), ((2,), (1,))])
    src = values(rng, (*batch, m, k), src_type)
    weights = values(rng, (n, k) if is_inner else (*weights_batch, k, n), weights_type)
    fields = {"scales": {}, "zero_points": {}, "groups": {}, "dtypes": {}, "post_ops": []}
    arguments = {"src": src, "weights": weights}
    left = dequantised(rng, "src", src, src_type, False, fields, arguments)
    right = dequantised(rng, "weights", weights, weights_type, is_inner, fields, arguments)
    expected = left @ (right.T if is_inner else right)
    size = (np.abs(left) @ np.abs(right.T if is_inner else right)).max() + 1
    bias = arguments["bias"] = values(rng, n, "f32") * np.float32(size / 8) if rng.random() < 0.4 else None
    if bias is None:
        del arguments["bias"]
    else:
        expected = expected + bias
    if rng.random() < 0.2:
        slope = arguments["slope"] = values(rng, pick(rng, [(n,), (n,), (1,), (m, 1), (m, n)]), "f32")
        fields["post_ops"].append(post_ops.Prelu(slope))
        expected = np.where(expected > 0, expected, expected * slope)
    share, dst_type = 1e-2 if src_type == "bf16" else 2e-3 if src_type == "f16" else 2e-5, "f32"
    tolerance = share * size
    if family == "int8" and rng.random() < 0.4:
        dst_type = pick(rng, ["s8", "u8"])
        expected, tolerance = quantised_result(rng, expected, dst_type, fields, arguments), 1
    layout = pick(rng, ["any", "any", "plain", "transposed"])
    md = MemoryDesc(weights.shape, weights_type)
    if layout != "any":
        md = MemoryDesc.from_array(weights if layout == "plain" else weights.mT.copy().mT)

    def describe():
        pd_class = pdlib.InnerProductFwdPD if is_inner else pdlib.MatmulPD
        return pd_class(src, md, bias, MemoryDesc(expected.shape, dst_type), attr=pdlib.Attr(**fields))

    text = f"{is_inner=} {src_type}:{weights_type}:{dst_type} {src.shape}x{weights.shape} {layout} {fields}"
    return Case(describe, arguments, expected, tolerance, text)


def wrong_kernels(case):
    """The kernels that get `case` wrong, or None if it is refused."""
    with warnings.catch_warnings(action="ignore", category=pdlib.PerformanceWarning):
        try:
            first = case.describe()
        except pdlib.UnimplementedError:
            return None

    def run(pd):
        return pd.create_primitive().execute(**copy.deepcopy(case.arguments))

    results = {pd.impl: run(pd) for pd in [first, *first.alternatives()]}
    errors = {name: np.abs(np.asarray(result["dst"]) - case.expected).max() for name, result in results.items()}
    return [name for name, error in errors.items() if not error <= case.tolerance]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        if wrong := wrong_kernels(case := random_case(seed)):
            print(seed, wrong, case.text, flush=True)
