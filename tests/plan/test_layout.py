"""Layouts of views, against NumPy's strides."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import pdlib
from pdlib.cpu.runtime.program import view_bytes
from pdlib.desc.array_ops.views import Slice
from pdlib.nn import functional as F
from pdlib.plan.layout import Layout


@settings(max_examples=300)
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
def test_a_reshaped_view_holds_the_same_elements_and_copies_only_when_numpy_does(data, shape):
    base = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    axes = tuple(data.draw(st.permutations(range(len(shape)))))
    steps = tuple(data.draw(st.sampled_from([1, 1, 1, 2])) for _ in shape)
    view = base.transpose(axes)[tuple(slice(None, None, step) for step in steps)]
    layout, _ = (
        Layout.dense(base.shape, "f32").transposed(axes).sliced(Slice((0,) * len(shape), view.shape, steps), view.shape)
    )
    new, rest = [], view.size
    while rest > 1 or not new:
        new.append(data.draw(st.sampled_from([size for size in range(1, rest + 1) if rest % size == 0][::-1])))
        rest //= new[-1]
    reshaped = layout.reshaped(tuple(new))
    assert (reshaped is not None) == np.shares_memory(view.reshape(new), base)
    if reshaped:
        np.testing.assert_array_equal(view_bytes(base, reshaped.md(int)), view.reshape(new))


def test_a_bias_that_is_looked_up_by_position_is_written_as_attention_reads_it(rng):
    def attend(x, table, buckets, mask):
        bias = table[buckets].transpose(2, 0, 1) + mask
        return F.scaled_dot_product_attention(x, x, x, attn_mask=bias)

    x, table, mask = (rng.standard_normal(shape, np.float32) for shape in [(2, 4, 6, 8), (9, 4), (2, 1, 1, 6)])
    buckets = rng.integers(0, 9, (6, 6))
    plan = pdlib.compile(attend, x, table, buckets, mask)
    assert "reorder" not in " ".join(f"{step.kind} {step.impl}" for step in plan.steps)
    weights = np.exp(x @ x.swapaxes(2, 3) / np.sqrt(8) + table[buckets].transpose(2, 0, 1) + mask)
    np.testing.assert_allclose(plan(x, table, buckets, mask), weights / weights.sum(-1, keepdims=True) @ x, atol=1e-5)
