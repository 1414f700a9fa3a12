"""Layouts of views, against NumPy's strides."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pdlib.cpu.runtime.program import view_bytes
from pdlib.desc.array_ops.views import Slice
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
