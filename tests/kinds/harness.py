"""Runs a case through every pass, kernel and way of calling, and compares with its float64 reference.

Gradients have no formulas here: they are compared with finite differences of the forward reference.
"""

import warnings
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
import pytest

import pdlib
from pdlib import MemoryDesc, post_ops
from pdlib.desc.dtypes import DTYPES
from tests.kinds import reference
from tests.kinds.cases import broadcast_of, pick
from tests.kinds.guards import run_between_guard_pages

TOLERANCES = {"f32": 3e-5, "bf16": 3e-2, "f16": 4e-3}
LAYOUTS = ("any", "plain", "channels_last", "blocked8", "blocked16", "mixed")
KINKED = ("max", "relu", "abs", "clip", "hard", "round")  # how the names of such algorithms start
_STEP = 1e-8  # too short to cross a kink, and long enough for float64
_PRODUCTS = ("Convolution", "Deconvolution", "InnerProduct", "Matmul")

every_format = pytest.mark.parametrize(
    ("layout", "data_type"), [*((layout, "f32") for layout in LAYOUTS), ("any", "bf16"), ("any", "f16")]
)
usual_layouts = pytest.mark.parametrize("layout", ["any", "plain", "channels_last", "mixed"])


@cache
def _product_types():
    return pdlib.info().dtypes


def runs_in(case, data_type):
    """Products need the CPU's support for a narrow type. The other kinds work on every CPU."""
    return case.name not in _PRODUCTS or data_type in _product_types()


def draw_inputs(rng, case, data_type="f32"):
    inputs = {}
    for name, shape in case.inputs.items():
        values = rng.uniform(0.5, 2, shape) if name in case.positive else rng.standard_normal(shape)
        if data_type != "f32" and _has_kinks(case):
            values = (np.floor(8 * values) + 0.5) / 8  # between the kinks, onto which rounding would move some
        inputs[name] = values.astype(DTYPES[data_type if name.startswith(("src", "weights")) else "f32"])
    return inputs


def laid_out(rng, shape, dtype, layout):
    md = MemoryDesc(shape, dtype)
    if layout == "mixed":
        layout = pick(rng, *LAYOUTS[:-1], "permuted", "padded")
    if layout == "strided":
        layout = pick(rng, "any", "plain", "channels_last", "permuted", "padded")
    if layout == "permuted":
        return md.with_format("".join(rng.permutation(list("abcdef"[: md.ndim]))))
    if layout == "padded":
        return MemoryDesc.from_array(np.empty([size + 1 for size in shape], md.dtype)[tuple(map(slice, shape))])
    if layout.startswith("blocked") and 3 <= md.ndim <= 5:
        return md.with_format(f"aB{'cde'[: md.ndim - 2]}{layout.removeprefix('blocked')}b")
    return md if layout == "any" else md.channels_last() if layout == "channels_last" else md.plain()


def _pins(rng, arrays, layout):
    """Data tensors in `layout`, and the others open. "strided" pins weights too, and a dict has each tensor's tag."""

    def pin(name, array):
        if isinstance(layout, dict):
            return MemoryDesc(array.shape, array.dtype, layout.get(name.removeprefix("diff_"), "any"))
        is_pinned = "src" in name or "dst" in name or (layout == "strided" and "weights" in name)
        return laid_out(rng, array.shape, array.dtype, layout if is_pinned else "any")

    return {name: pin(name, array) for name, array in arrays.items()}


@contextmanager
def slow_kernels_allowed():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pdlib.PerformanceWarning)
        yield


def _poisoned(md):
    return pdlib.Memory.from_array(np.full(md.shape, 77 if md.dtype.kind in "iu" else np.nan, md.dtype)).reorder(md)


def run(pd, values):
    """The outputs of `execute`, of an own kernel between guard pages, and of a bound step on outputs full of NaN."""
    primitive, inputs = pd.create_primitive(), {name: values[name] for name in pd.inputs}
    summed = {"dst": values["previous"].copy()} if pd.attr.has_sum else {}
    yield primitive.execute(**inputs, **summed)
    packed = {name: value if name == "workspace" else pd.pack(name, value) for name, value in inputs.items()}
    if pd.impl.startswith("pdlib:"):
        yield run_between_guard_pages(pd, inputs | ({"dst": values["previous"]} if summed else {}))
    outputs = {name: _poisoned(md) for name, md in pd.outputs.items() if name != "workspace"}
    outputs |= {name: pdlib.Memory.from_array(values["previous"]).reorder(pd.md(name)) for name in summed}
    step = primitive.bind(**packed, **outputs)
    step()
    yield step.outputs


def _compare(pd, outputs, expected, tolerance):
    for name in pd.outputs.keys() - {"workspace"}:
        actual, wanted = np.asarray(outputs[name]), expected[name]
        is_huge = np.abs(wanted) > 1e30  # from a window that holds only padding
        limit = tolerance * np.abs(wanted[~is_huge]).max(initial=1)
        if actual.dtype.kind in "iu":
            wanted, limit = np.clip(wanted, np.iinfo(actual.dtype).min, np.iinfo(actual.dtype).max), limit + 0.5
        assert actual.shape == wanted.shape, f"{name} of {pd}"
        error = np.abs(actual.astype(float) - wanted)[~is_huge].max(initial=0)
        assert error <= limit, f"{name} is off by {error} in {pd}"


def _slopes(rng, case, inputs, diff_dst):
    """For each input, some random directions with the slope of `sum(dst * diff_dst)` along each."""
    slopes = {}
    if case.name == "Pooling" and inputs["src"].dtype != np.float32:  # of equal maxima, the first takes the gradient
        image = inputs["src"].shape[2:]
        inputs = {"src": inputs["src"].astype(float) - 100 * _STEP * np.arange(np.prod(image)).reshape(image)}
    for name in (name for name in case.inputs if name not in ("mean", "variance")):
        for _ in range(2):
            direction = rng.standard_normal(inputs[name].shape)
            ahead, behind = (
                case.expected(inputs | {name: inputs[name].astype(float) + step * direction})["dst"]
                for step in (_STEP, -_STEP)
            )
            slope = np.sum((ahead - behind) * diff_dst.astype(float)) / (2 * _STEP)
            slopes.setdefault(f"diff_{name}", []).append((direction, slope))
    return slopes


def _compare_gradients(pd, outputs, slopes, tolerance):
    for name in pd.outputs:
        gradient = np.asarray(outputs[name]).astype(float).ravel()
        for direction, slope in slopes[name]:
            error, limit = abs(gradient @ direction.ravel() - slope), 3 * tolerance * (np.linalg.norm(gradient) + 1)
            assert error <= limit < np.inf, f"{name} is off by {error} in {pd}, after {pd.request.hint.name}"


def _with_alternatives(pd):
    is_large = max(md.size for md in pd.request.mds.values()) > 20_000
    return [pd, *(other for other in pd.alternatives() if not (is_large and other.choice.is_slow))]


def check(rng, case, layout="any", data_type="f32", *, only=None, backward_layout=None, backward_threads=nullcontext):
    """Every kernel of `case` in every pass, or `only` in that one. Each backward kernel follows each forward one."""
    assert only in (None, *case.prop_kinds), f"{case.name} has no {only} pass"
    if not runs_in(case, data_type):
        pytest.skip(f"this CPU has no {data_type} products")
    wanted = [only] if only else case.prop_kinds
    backward_classes = [pd_class for prop_kind, pd_class in case.backward_passes.items() if prop_kind in wanted]
    inputs, tolerance = draw_inputs(rng, case, data_type), TOLERANCES[data_type]
    if case.name == "Resampling":  # its coordinates are f32, so a long axis leaves fewer digits for the weights
        tolerance = max(tolerance, 3e-7 * max(case.inputs["src"][2:]))
    expected = case.expected(inputs)
    diff_dst = rng.standard_normal(expected["dst"].shape).astype(DTYPES[data_type])
    tensors = _pins(rng, inputs | {"dst": diff_dst}, layout)
    slopes = _slopes(rng, case, inputs, diff_dst) if backward_classes else {}

    def forward_passes(prop_kind):
        for forward in _with_alternatives(case.describe(tensors, prop_kind=prop_kind)):
            for outputs in run(forward, inputs):
                _compare(forward, outputs, expected, tolerance)
            yield forward, inputs | dict(outputs) | {"diff_dst": diff_dst}

    def check_backward(backward_class, forward, values):
        pins = _pins(rng, backward_class(forward).request.mds, backward_layout or layout)
        with backward_threads():
            backwards = _with_alternatives(backward_class(forward, **pins))
        for backward in backwards:
            for gradients in run(backward, values):
                _compare_gradients(backward, gradients, slopes, tolerance)

    with slow_kernels_allowed():
        if "forward_inference" in wanted:
            list(forward_passes("forward_inference"))
        if "forward_training" in wanted or backward_classes:
            for forward, values in forward_passes("forward_training"):
                for backward_class in backward_classes:
                    check_backward(backward_class, forward, values)


def _has_kinks(case):
    return case.options.get("algorithm", "").startswith(KINKED)


def _draw_post_ops(rng, dst, dtype, layout):
    """Post-ops with their operands, and the result of applying them to `dst`."""
    chain, values = [], {}
    for index in range(pick(rng, 1, 2, 3)):
        kind = pick(rng, "eltwise", "binary", "binary", "sum")
        if kind == "sum" and "previous" not in values:
            chain.append(post_ops.Sum(pick(rng, 1.0, 0.5)))
            values["previous"] = rng.uniform(0, 4, dst.shape).astype(dtype)
            dst = dst + chain[-1].scale * values["previous"].astype(float)
        elif kind == "binary":
            by_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(dst.shape))
            shape, name = pick(rng, dst.shape, by_channel, *[broadcast_of(rng, dst.shape)] * 2), f"operand_{index}"
            values[name], algorithm = rng.uniform(0.5, 2, shape).astype("f4"), pick(rng, "add", "sub", "mul", "div")
            chain.append(post_ops.Binary(algorithm, laid_out(rng, shape, "f32", layout), name))
            dst = reference.binary(dst, values[name], algorithm)
        else:
            chain.append(post_ops.Eltwise(pick(rng, "relu", "linear", "abs", "elu"), pick(rng, 0.0, 0.5), 0.25))
            dst = reference.eltwise(dst, chain[-1].algorithm, chain[-1].alpha, chain[-1].beta)
    return chain, values, dst


def _check_forward(case, tensors, attr, values, dst, tolerance):
    with slow_kernels_allowed():
        for pd in _with_alternatives(case.describe(tensors, attr=attr, prop_kind="forward_inference")):
            for outputs in run(pd, values):
                _compare(pd, outputs, {"dst": dst}, tolerance)


def check_post_ops(rng, case, layout="any"):
    """`case` with a random chain of post-ops."""
    inputs = draw_inputs(rng, case)
    dst = case.expected(inputs)["dst"]
    tensors = _pins(rng, inputs | {"dst": dst.astype("f4")}, layout)
    chain, values, result = _draw_post_ops(rng, dst, np.float32, layout)
    result = np.where(np.abs(dst) > 1e30, dst, result)
    _check_forward(case, tensors, pdlib.Attr(post_ops=chain), inputs | values, result, 1e-4)


def _draw_integers(rng, shape, data_type):
    return rng.integers(*((0, 60) if data_type == "u8" else (-30, 30)), shape).astype(DTYPES[data_type])


def check_int8(rng, case, layout="any"):
    """A kind that is not a product, on s8 or u8 data."""
    data_type = pick(rng, "s8", "u8")
    inputs = {name: _draw_integers(rng, shape, data_type) for name, shape in case.inputs.items()}
    inputs = {name: np.maximum(values, 1) if name in case.positive else values for name, values in inputs.items()}
    dst = case.expected(inputs)["dst"]
    tensors = _pins(rng, inputs | {"dst": np.empty(dst.shape, DTYPES[data_type])}, layout)
    _check_forward(case, tensors, None, inputs, dst, 1e-5)


def check_integer_product(rng, case, layout):
    """A product of u8 and s8, without attributes."""
    inputs = {name: _draw_integers(rng, case.inputs[name], type_) for name, type_ in (("src", "u8"), ("weights", "s8"))}
    dst = case.expected(inputs)["dst"]
    _check_forward(case, _pins(rng, inputs | {"dst": dst.astype("f4")}, layout), None, inputs, dst, 0)


def check_quantised(rng, case, layout="any"):
    """A product of int8 values, with random scales, zero points and post-ops. Even 7-bit weights suit every CPU."""
    inputs = draw_inputs(rng, case)
    inputs["src"] = _draw_integers(rng, case.inputs["src"], pick(rng, "s8", "u8"))
    inputs["weights"] = 2 * _draw_integers(rng, case.inputs["weights"], "s8")
    axis = inputs["weights"].ndim - 1 if case.name == "Matmul" else 0
    by_channel = 3 if case.options.get("groups", 1) > 1 else 1 << axis
    scales = {name: 0 for name in ("src", "weights", "dst") if rng.random() < 0.6}
    scales |= pick(rng, {}, {"weights": by_channel})
    dst_type = DTYPES[pick(rng, "f32", "s32", "s8", "u8")]
    zero_points = {name: 0 for name in ("src", "dst")[: 1 + (dst_type.kind != "f")] if rng.random() < 0.4}
    counts = {name: inputs["weights"].shape[axis] if mask else 1 for name, mask in scales.items()}
    values = {f"{name}_scale": rng.uniform(0.02, 0.08, count).astype("f4") for name, count in counts.items()}
    values |= {f"{name}_zero_point": rng.integers(1, 9, 1, np.int32) for name in zero_points}

    src = (inputs["src"].astype(float) - values.get("src_zero_point", 0)) * values.get("src_scale", 1)
    weights = np.moveaxis(np.moveaxis(inputs["weights"], axis, -1) * values.get("weights_scale", 1.0), -1, axis)
    dst = case.expected(inputs | {"src": src, "weights": weights})["dst"]
    chain, operands, dst = _draw_post_ops(rng, dst, dst_type, layout) if rng.random() < 0.5 else ([], {}, dst)
    dst = dst / values.get("dst_scale", 1) + values.get("dst_zero_point", 0)
    tensors = _pins(rng, inputs | {"dst": np.empty(dst.shape, dst_type)}, layout)
    attr = pdlib.Attr(post_ops=chain, scales=scales, zero_points=zero_points)
    _check_forward(case, tensors, attr, inputs | values | operands, dst, 2e-5)


def check_words(rng, case, layout, has_post_ops):
    """A convolution in bf16 or u8, with only the attributes that the generated product takes."""
    data_type = pick(rng, "u8", "bf16") if runs_in(case, "bf16") else "u8"
    inputs, scales, values = draw_inputs(rng, case, "bf16"), {}, {}
    if data_type == "u8":
        inputs["src"] = rng.integers(256, size=case.inputs["src"], dtype=np.uint8)
        inputs["weights"] = 2 * _draw_integers(rng, case.inputs["weights"], "s8")
        scales = pick(rng, {}, {"weights": 0}, {"weights": 1})
    weights = inputs["weights"]
    if scales:
        values["weights_scale"] = rng.uniform(2e-4, 2e-3, len(weights) if scales["weights"] else 1).astype("f4")
        weights = (weights.T * values["weights_scale"].astype(float)).T
    dst, dst_type = case.expected(inputs | {"weights": weights})["dst"], pick(rng, "f32", data_type)
    chain, operands, dst = _draw_post_ops(rng, dst, DTYPES[dst_type], layout) if has_post_ops else ([], {}, dst)
    tensors = _pins(rng, inputs | {"dst": np.empty(dst.shape, DTYPES[dst_type])}, layout)
    attr = pdlib.Attr(post_ops=chain, scales=scales)
    _check_forward(case, tensors, attr, inputs | values | operands, dst, 1e-2 if dst_type == "bf16" else 1e-4)
