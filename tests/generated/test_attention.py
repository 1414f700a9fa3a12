"""The generated attention kernels, against the op's reference, which is itself checked against the formula."""

import numpy as np
import pytest
from attrs import evolve

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.attr import NO_ATTR
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import backward_request, forward_request
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close, normal

LOWEST = np.finfo(np.float32).min
GRADIENTS = ("diff_query", "diff_key", "diff_value")


def described(shape, dtype=np.float32, order=(0, 2, 1, 3), gap=3):
    """By default a slice of a larger tensor that has its heads inside its rows."""
    strides, step = [0] * 4, 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis] + gap
    return MemoryDesc.from_layout(tuple(shape), "bool" if dtype is np.bool_ else "f32", tuple(strides))


def drawn(rng, batch, heads, groups, queries, keys, key_width=20, value_width=20):
    return {
        "query": normal(rng, batch, heads, queries, key_width),
        "key": normal(rng, batch, groups, keys, key_width),
        "value": normal(rng, batch, groups, keys, value_width),
    }


def by_reference(op, inputs, diff_dst=None):
    shapes = op.infer({name: array.shape for name, array in inputs.items()})
    results = {name: np.empty(shape) for name, shape in shapes.items()}
    op.reference(**inputs, **results)
    if diff_dst is not None:
        results |= {name: np.empty(inputs[name.removeprefix("diff_")].shape) for name in GRADIENTS}
        op.reference(**inputs, **results, diff_dst=diff_dst)
    return results


def request_for(op, inputs, prop_kind="forward_inference", **layout):
    mds = {name: described(array.shape, array.dtype.type, **layout) for name, array in inputs.items()}
    dst = described((*inputs["query"].shape[:3], inputs["value"].shape[3]), **layout)
    return forward_request(op, prop_kind, {**mds, "dst": dst})


def inferred(op, inputs, threads=1, **layout):
    with using_threads(threads, exactly=True):
        kernel = kernel_named(request_for(op, inputs, **layout), "pdlib:attention")
        return run_guarded(kernel, inputs)["dst"]


def trained(op, inputs, diff_dst, threads=1, attr=NO_ATTR, **layout):
    with using_threads(threads, exactly=True):
        request = evolve(request_for(op, inputs, "forward_training", **layout), attr=attr)
        forward = kernel_named(request, "pdlib:attention")
        pins = {**forward.mds, **{name: forward.mds[name.removeprefix("diff_")] for name in (*GRADIENTS, "diff_dst")}}
        backward = kernel_named(backward_request(request, forward, "backward", pins, attr), "pdlib:attention")
    suffix = "_bf16" * (attr.fpmath_mode == "bf16")
    assert (forward.name, backward.name) == (f"pdlib:attention{suffix}", f"pdlib:attention_backward{suffix}")
    return run_guarded(backward, {**run_guarded(forward, inputs), "diff_dst": diff_dst})


def check_inference(op, inputs, threads=1, **layout):
    actual = inferred(op, inputs, threads, **layout)
    assert_close(actual, by_reference(op, inputs)["dst"])
    return actual


def check_training(op, inputs, rng, threads=1, **layout):
    diff_dst = normal(rng, *inputs["query"].shape[:3], inputs["value"].shape[3])
    actual, expected = trained(op, inputs, diff_dst, threads, **layout), by_reference(op, inputs, diff_dst)
    for name, values in expected.items():  # with one key, two of the gradients are 0 but for rounding
        np.testing.assert_allclose(actual[name], values, rtol=2e-5, atol=4e-5, err_msg=name)
    return actual


def drawn_mask(rng, kind, inputs):
    """Holes, padding on either side or a band, broadcast along any axes but the keys."""
    full, keys = inputs["query"].shape[:3], inputs["key"].shape[2]
    shape = (*(rng.choice([1, size]) for size in full), keys)
    ends = rng.integers(keys + 1, size=(shape[0], shape[1], 1, 1))
    patterns = [
        rng.random(shape) < 0.7,
        np.arange(keys) < ends,
        np.arange(keys) >= ends,
        abs(np.arange(keys) - np.arange(shape[2])[:, None]) < 30,
    ]
    is_open = np.broadcast_to(patterns[rng.integers(4)], shape)
    if kind == "bool":
        return is_open
    return np.where(is_open, normal(rng, *shape) * rng.integers(2), rng.choice([-np.inf, LOWEST])).astype(np.float32)


def drawn_cases(rng, mask, lengths, count):
    for _ in range(count):
        batch, groups, group_size = (int(size) for size in rng.integers(1, 4, 3))
        queries, keys = int(rng.choice(lengths)), int(rng.choice([1, 5, 16, 67, 96, 131, 290]))
        inputs = drawn(rng, batch, groups * group_size, groups, queries, keys)
        yield Attention(0.3, bool(rng.integers(2))), inputs | ({"mask": drawn_mask(rng, mask, inputs)} if mask else {})


def test_the_reference_follows_the_formula_and_its_differences(rng):
    inputs = {name: array.astype(np.float64) for name, array in drawn(rng, 2, 4, 2, 5, 7, 3, 6).items()}
    mask, diff_dst = normal(rng, 2, 1, 5, 7), normal(rng, 2, 4, 5, 6)

    def formula(query, key, value):
        weights = np.exp(0.3 * np.einsum("nhld,nhsd->nhls", query, key.repeat(2, 1)) + mask) * np.tri(5, 7)
        return weights / weights.sum(3, keepdims=True) @ value.repeat(2, 1)

    results = by_reference(Attention(0.3, True), {**inputs, "mask": mask}, diff_dst)
    assert_close(results["dst"], formula(**inputs))
    for name, array in inputs.items():
        step = 1e-5 * normal(rng, *array.shape)
        change = formula(**inputs | {name: array + step}) - formula(**inputs | {name: array - step})
        assert_close((results[f"diff_{name}"] * step).sum(), (change * diff_dst).sum() / 2)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("mask", [None, "bool", "f32"])
@pytest.mark.parametrize("lengths", [(1, 1, 2, 4), (5, 16, 17, 47, 64, 65, 150)], ids=["few", "many"])
def test_inference(rng, lengths, mask, threads):
    for op, inputs in drawn_cases(rng, mask, lengths, 10):
        check_inference(op, inputs, threads)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("mask", [None, "bool", "f32"])
def test_training(rng, mask, threads):
    for op, inputs in drawn_cases(rng, mask, (1, 7, 33, 64, 150), 6):
        check_training(op, inputs, rng, threads)


@pytest.mark.parametrize("widths", [(1, 80), (64, 64), (32, 1), (256, 128)])
def test_widths(rng, widths):
    op = Attention(widths[0] ** -0.5)
    check_inference(op, drawn(rng, 1, 9, 3, 1, 300, *widths), 2)
    check_training(op, drawn(rng, 1, 2, 1, 83, 101, *widths), rng, 2)


@pytest.mark.parametrize("queries", [1, 70])
def test_a_mask_that_broadcasts_along_the_keys(rng, queries):
    check_inference(Attention(0.3), drawn(rng, 2, 4, 2, queries, 101) | {"mask": rng.random((2, 4, queries, 1)) < 0.5})


def test_rows_that_are_not_contiguous_are_reordered(rng):
    check_inference(Attention(0.3), drawn(rng, 2, 2, 2, 9, 11), order=(0, 1, 3, 2), gap=0)


def test_a_nan_in_the_last_causal_key_spoils_only_the_last_query(rng):
    inputs = drawn(rng, 1, 1, 1, 100, 100)
    inputs["key"][0, 0, -1, 3] = np.nan
    assert np.isnan(check_inference(Attention(0.3, True), inputs)).sum(3).ravel().tolist() == [0] * 99 + [20]


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(("opened", "closed"), [(True, False), (np.float32(0), np.float32(-np.inf))])
def test_closed_keys_have_no_effect_and_no_open_key_gives_zeros(rng, queries, opened, closed):
    inputs, is_open = drawn(rng, 2, 2, 1, queries, 140), rng.random((2, 1, 1, 140)) < 0.5
    is_open[1] = False
    inputs["mask"] = np.where(is_open, opened, closed)
    clean = inferred(Attention(0.3), inputs)
    inputs["key"][~is_open[:, :, 0]] = np.resize([np.nan, np.inf, -np.inf], (140 * 2 - is_open.sum(), 1))
    assert np.array_equal(check_inference(Attention(0.3), inputs), clean) and not clean[1].any()
    gradients = check_training(Attention(0.3), inputs, rng)
    assert all(np.isfinite(gradients[name]).all() and not gradients[name][1].any() for name in GRADIENTS)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("bias", [-1e9, LOWEST])
def test_a_finite_bias_closes_nothing(rng, queries, bias):
    inputs = drawn(rng, 3, 1, 1, queries, 140) | {"mask": np.full((3, 1, 1, 140), bias, np.float32)}
    inputs["mask"][1:, ..., :10] = 0
    check_training(Attention(0.3), inputs, rng)
    inputs["key"][2, 0, -1, -1] = np.nan
    actual = check_inference(Attention(0.3), inputs)
    assert_close(actual[0, 0, 0], inputs["value"][0, 0].mean(0))
    assert np.isnan(actual).mean((1, 2, 3)).tolist() == [0, 0, 1]


@pytest.mark.parametrize("queries", [1, 40])
def test_scores_far_apart(rng, queries):
    inputs = drawn(rng, 1, 2, 1, queries, 300)
    inputs |= {name: np.round(30 * inputs[name]) for name in ("query", "key")}  # whole, so that scores are exact
    check_inference(Attention(1.0), inputs, 2)


def test_new_sizes_compile_nothing(rng):
    op = Attention(0.3)
    for queries in (1, 9):
        check_inference(op, drawn(rng, 1, 1, 1, queries, 9))
    before = compiled.cache_info().misses
    for sizes in (2, 6, 3, 1, 500), (3, 2, 2, 77, 1):
        check_inference(Attention(0.1, True), drawn(rng, *sizes), 3)
    assert compiled.cache_info().misses == before


def test_memory_is_linear_in_the_length():
    class Counting(Program):
        def add_generated(self, *arguments):
            pass

    shape = (1, 12, 8192, 20)
    request = forward_request(Attention(0.3, True), "forward_training", dict.fromkeys(("query", "key", "value"), shape))
    with using_threads(2):
        forward = kernel_named(request, "pdlib:attention")
        backward = kernel_named(backward_request(request, forward, "backward", {}), "pdlib:attention")
    for kernel, most in (forward, 2**18), (backward, request.mds["query"].size * 4):
        program = Counting()
        program.add(kernel, dict.fromkeys(kernel.mds))
        assert 0 < program.scratch_nbytes < most
