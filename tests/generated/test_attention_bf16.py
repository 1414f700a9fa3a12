"""The attention kernels with their products in bf16."""

import ml_dtypes
import numpy as np
import pytest
from attrs import evolve

from pdlib.cpu.codegen.target import target
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.attr import Attr
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.generated.test_attention import GRADIENTS, LOWEST, by_reference, drawn, drawn_cases, request_for, trained
from tests.support import assert_close, normal

pytestmark = pytest.mark.skipif(not target().has_bf16, reason="this CPU has no bf16 arithmetic")

IN_BF16 = Attr(fpmath_mode="bf16")


def rounded(values):
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def kernel_for(op, inputs, **layout):
    return kernel_named(evolve(request_for(op, inputs, **layout), attr=IN_BF16), "pdlib:attention")


def by_rounded_reference(op, inputs, diff_dst=None):
    """The queries are scaled before they are rounded."""
    factors = {"query": inputs["query"] * np.float32(op.scale), "key": inputs["key"], "value": inputs["value"]}
    narrow = inputs | {name: rounded(values) for name, values in factors.items()}
    if diff_dst is None:
        return by_reference(evolve(op, scale=1.0), narrow)
    results = by_reference(evolve(op, scale=1.0), narrow, rounded(diff_dst))
    return results | {"diff_query": results["diff_query"] * op.scale}


def check(op, inputs, threads=1, **layout):
    """The reference gets rounded inputs, so what is left is the rounding of the weights: 2**-8 of each at most."""
    with using_threads(threads, exactly=True):
        kernel = kernel_for(op, inputs, **layout)
        assert kernel.name == "pdlib:attention_bf16"
        actual = run_guarded(kernel, inputs)["dst"]
    assert_close(actual, by_rounded_reference(op, inputs)["dst"], 2**-8)
    return actual


def check_training(op, inputs, rng, threads=1, **layout):
    """The gradients of the scores are rounded too. With one key, two of the results are 0 but for that."""
    diff_dst = normal(rng, *inputs["query"].shape[:3], inputs["value"].shape[3])
    actual, expected = (
        trained(op, inputs, diff_dst, threads, IN_BF16, **layout),
        by_rounded_reference(op, inputs, diff_dst),
    )
    np.testing.assert_allclose(actual["statistics"], expected["statistics"], rtol=2e-4, atol=4e-5)
    for name in ("dst", *GRADIENTS):
        limit = 2**-6 * np.abs(expected[name]).max() + 1e-4
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=limit, equal_nan=False, err_msg=name)
    return actual


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("mask", [None, "bool", "f32"])
def test_training(rng, mask, threads):
    for op, inputs in drawn_cases(rng, mask, (1, 7, 33, 64, 65, 150), 6):
        check_training(op, inputs, rng, threads)


@pytest.mark.parametrize("threads", THREAD_COUNTS)
@pytest.mark.parametrize("mask", [None, "bool", "f32"])
def test_lengths_and_masks(rng, mask, threads):
    for op, inputs in drawn_cases(rng, mask, (5, 16, 17, 47, 64, 65, 150), 8):
        check(op, inputs, threads)


@pytest.mark.parametrize("widths", [(1, 80), (64, 64), (33, 1), (256, 128)])
def test_widths(rng, widths):
    op, inputs = Attention(widths[0] ** -0.5), drawn(rng, 1, 2, 1, 83, 101, *widths)
    for threads in THREAD_COUNTS:
        check_training(op, inputs, rng, threads)
    check(op, inputs, 2)


def test_a_mask_that_broadcasts_along_the_keys(rng):
    inputs = drawn(rng, 2, 4, 2, 71, 101) | {"mask": rng.random((2, 4, 71, 1)) < 0.5}
    check_training(Attention(0.3), inputs, rng, 3)


def test_large_scores_do_not_leak_from_the_unused_half_of_a_pair(rng):
    inputs = drawn(rng, 1, 1, 1, 9, 11)
    inputs["query"][..., 0], inputs["key"][..., 0] = 354, 1  # scores whose exponentials just overflow
    check_training(Attention(0.25), inputs, rng)


def test_one_key_gives_its_rounded_value(rng):
    inputs = drawn(rng, 1, 1, 1, 9, 1)
    inputs["value"][..., 0] = np.inf
    assert np.array_equal(check(Attention(0.3), inputs), rounded(inputs["value"]).repeat(9, 2))


def test_a_nan_spoils_only_the_queries_that_see_it(rng):
    inputs = drawn(rng, 1, 1, 1, 100, 100)
    inputs["key"][0, 0, -1, 3] = inputs["query"][0, 0, 0, -1] = np.nan
    assert np.isnan(check(Attention(0.3, True), inputs)).sum(3).ravel().tolist() == [20] + [0] * 98 + [20]


@pytest.mark.parametrize(("opened", "closed"), [(True, False), (np.float32(0), np.float32(-np.inf))])
def test_closed_keys_have_no_effect_and_no_open_key_gives_zeros(rng, opened, closed):
    inputs, is_open = drawn(rng, 2, 2, 1, 40, 141), rng.random((2, 1, 1, 141)) < 0.5
    is_open[1] = False
    inputs["mask"] = np.where(is_open, opened, closed)
    clean = check(Attention(0.3), inputs)
    inputs["key"][~is_open[:, :, 0]] = np.resize([np.nan, np.inf, -np.inf, LOWEST], (141 * 2 - is_open.sum(), 1))
    assert np.array_equal(check(Attention(0.3), inputs), clean) and not clean[1].any()
    gradients = check_training(Attention(0.3), inputs, rng)
    assert not any(gradients[name][1].any() for name in GRADIENTS)


def test_decoding_stays_f32(rng):
    op, inputs = Attention(0.3), drawn(rng, 1, 2, 1, 1, 70)
    assert_close(run_guarded(kernel_for(op, inputs), inputs)["dst"], by_reference(op, inputs)["dst"])
