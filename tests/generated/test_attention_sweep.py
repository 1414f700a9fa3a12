"""Every attention kernel at drawn widths, lengths, masks and layouts, with guard pages and at each thread count.

`python -m tests.generated.test_attention_sweep FIRST COUNT` runs more seeds.
"""

import sys

import numpy as np
import pytest
from attrs import evolve

from pdlib.cpu.codegen.target import target
from pdlib.desc.array_ops.attention import Attention
from tests.generated import test_attention as in_f32
from tests.generated import test_attention_bf16 as in_bf16
from tests.generated.support import THREAD_COUNTS, kernel_named, run_guarded
from tests.support import assert_close


@pytest.mark.parametrize("seed", range(3))
def test_drawn_problem(seed):
    rng = np.random.default_rng(seed)
    widths, mask = rng.integers(1, 100, 2).tolist(), rng.choice(["", "bool", "f32"])
    for threads in THREAD_COUNTS:
        batch, groups, group_size = rng.integers(1, 4, 3).tolist()
        queries, keys = rng.integers((5, 2), 160).tolist()
        op = Attention(widths[0] ** -0.5, bool(rng.integers(2)))
        layout = {"order": (*rng.permutation(3).tolist(), 3), "gap": int(rng.integers(2))}
        many, one = (in_f32.drawn(rng, batch, groups * group_size, groups, n, keys, *widths) for n in (queries, 1))
        for inputs in (many, one):
            inputs |= {"mask": in_f32.drawn_mask(rng, mask, inputs)} if mask else {}
            in_f32.check_inference(op, inputs, threads, **layout)
        in_f32.check_training(op, many, rng, threads, **layout)
        if target().has_bf16:
            in_bf16.check(op, many, threads, **layout)
            in_bf16.check_training(op, many, rng, threads, **layout)


@pytest.mark.skipif(target().has_bf16, reason="this CPU has bf16 arithmetic")
@pytest.mark.parametrize("prop_kind", ["forward_inference", "forward_training"])
def test_narrower_vectors_answer_bf16_in_f32(rng, prop_kind):
    op, inputs = Attention(0.3), in_f32.drawn(rng, 1, 2, 1, 40, 70)
    kernel = kernel_named(evolve(in_f32.request_for(op, inputs, prop_kind), attr=in_bf16.IN_BF16), "pdlib:attention")
    assert_close(run_guarded(kernel, inputs)["dst"], in_f32.by_reference(op, inputs)["dst"])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(seed, end=" ", flush=True)
        test_drawn_problem(seed)
