"""A random RNN for each seed. For a long run: `python -m tests.rnn.sweep FIRST COUNT [SIZE [aimed]]`.

SIZE is "small" or "large". "aimed" draws only the cells and tensors that the generated kernel takes.
"""

import numpy as np

import pdlib
from tests.core import isolation
from tests.rnn import problems


def check_seed(seed, size="small", aim=None):
    rng = np.random.default_rng(seed)
    narrowed = {"cells": ("vanilla_rnn", "lbr_gru"), "tensors": problems.USUAL} if aim else {}
    task = problems.random_problem(rng, **narrowed, is_large=size == "large")
    is_bf16 = rng.random() < 0.15 and "bf16" in pdlib.info().dtypes
    task, prop_kind = problems.in_bf16(task) if is_bf16 else task, problems.FORWARD[rng.integers(2)]
    pins, backward_pins = problems.random_pins(rng, task), problems.random_pins(rng, task, backward=True)
    shapes = {name: value.shape for name, value in task.inputs.items()}
    print(prop_kind, task.options, shapes, f"{is_bf16=}", pins, backward_pins, flush=True)
    with isolation.seeded_threads(seed):
        forward = task.pd(prop_kind, **pins)
    # Weights are packed, and the backward pass is described, under another setting than the forward pass was.
    with isolation.seeded_threads(seed // len(isolation.THREAD_SETTINGS)):
        problems.check_forward(task, forward, 3e-2 if is_bf16 else 2e-5)
        if prop_kind == "forward_training":
            problems.check_backward(rng, task, forward, 0.1 if is_bf16 else 5e-5, **backward_pins)


if __name__ == "__main__":
    isolation.main("tests.rnn.sweep")
