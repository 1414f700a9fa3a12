"""Random RNN problems, and the checks that a descriptor solves them."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from ml_dtypes import bfloat16

import pdlib
from tests.kinds.guards import run_between_guard_pages
from tests.rnn import reference
from tests.support import assert_close, normal

GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
DIRECTIONS = ("left2right", "right2left", "bidirectional_concat", "bidirectional_sum")
FORWARD = ("forward_inference", "forward_training")
FINAL_STATES = ("dst_iter", "dst_iter_c")
USUAL = ("bias", "src_iter", "src_iter_c", *FINAL_STATES)
EVERYTHING = (*USUAL, "weights_peephole", "weights_projection")


@dataclass
class Problem:
    options: dict
    inputs: dict
    removed: dict

    def pd(self, prop_kind="forward_training", **pins):
        return pdlib.RnnFwdPD(**(self.options | self.inputs | self.removed | pins), prop_kind=prop_kind)

    def expected(self):
        return reference.forward(self.inputs, **self.options)

    def pin(self, name, tag):
        value = self.inputs[name] if name in self.inputs else self.expected()[name]
        return pdlib.MemoryDesc(value.shape, self.inputs.get(name, self.inputs["src_layer"]).dtype, tag)


def problem(rng, cell="lstm", direction="left2right", tensors=USUAL, activation=None, *, T=3, N=2, C=4, H=5, L=1, P=3):
    """A problem with those of the optional `tensors` that the cell has. A stack sets C to suit itself."""
    tensors = {name for name in tensors if cell == "lstm" or name in ("bias", "src_iter", "dst_iter")}
    G, stack = GATES[cell], (L, 2 if direction.startswith("bi") else 1)
    P = P if "weights_projection" in tensors else H
    C = P if L > 1 else C
    optional = {
        "bias": 0.5 * normal(rng, *stack, G + cell.startswith("lbr"), H),
        "src_iter": np.tanh(normal(rng, *stack, N, P)),
        "src_iter_c": normal(rng, *stack, N, H),
        "weights_peephole": 0.5 * normal(rng, *stack, 3, H),
        "weights_projection": normal(rng, *stack, H, P) / H**0.5,
    }
    inputs = {
        "src_layer": rng.uniform(-1, 1, (T, N, C)).astype(np.float32),
        "weights_layer": normal(rng, *stack, C, G, H) / (2 * C) ** 0.5,
        "weights_iter": normal(rng, *stack, P, G, H) / (2 * P + 2) ** 0.5,
        **{name: value for name, value in optional.items() if name in tensors},
        **({"attention": rng.random((T, N, 1), np.float32)} if "augru" in cell else {}),
    }
    options = {"cell": cell, "direction": direction, "activation": activation}
    return Problem(options, inputs, {name: False for name in FINAL_STATES if name not in tensors})


def random_problem(rng, cells=tuple(GATES), tensors=EVERYTHING, is_large=False):
    """Sizes of 1, sizes with tails, and those at which oneDNN pads its rows, packs or blocks its weights."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    cell = pick(*cells, "lstm")
    direction, layers = ("left2right", 1) if "augru" in cell else (pick("left2right", *DIRECTIONS), pick(1, 1, 2, 3))
    C, H, P = (pick(1, 1, 2, 7, 16, 32, 33, 64, 200) for _ in range(3))
    H = min(pick(H, H, C), 70)
    activation = pick("tanh", "logistic", "relu") if cell == "vanilla_rnn" else None
    present = [name for name in tensors if rng.random() < 0.6]
    T, N = pick(1, 1, 2, 3, 5), pick(1, 1, 2, 5, 16, 17, 130)
    if is_large:
        T, N = pick(1, 2, 7, 20), pick(1, 1, 4, 8, 16, 32, 50, 64, 128)
        C, H, P = pick(28, 80, 128, 300, 512), pick(64, 100, 128, 200, 256, 512), pick(64, 128, 256)
    return problem(rng, cell, direction, present, activation, T=T, N=N, C=C, H=H, L=layers, P=min(P, max(4 * H, 16)))


def poisoned(pd):
    """A buffer for each output but the workspace, in the kernel's own layout and full of NaN."""
    mds = {name: md for name, md in pd.outputs.items() if name != "workspace"}
    buffers = {name: pdlib.Memory(md) for name, md in mds.items()}
    for memory in buffers.values():
        np.asarray(memory)[...] = 77 if memory.dtype == np.uint8 else np.nan
    return buffers


def check_forward(task, pd, tolerance=2e-5):
    """Run every kernel into buffers full of NaN, and compare with the reference."""
    expected = task.expected()
    for kernel in [pd, *pd.alternatives()]:
        buffers = poisoned(kernel)
        kernel.create_primitive().execute(**task.inputs, **buffers)
        for name, memory in buffers.items():
            assert_near(memory, expected[name], tolerance, f"{name} of {kernel!r}")
        _check_between_guard_pages(kernel, task.inputs, buffers)


def _check_between_guard_pages(pd, inputs, expected):
    if pd.impl.startswith("pdlib:"):
        for name, result in run_between_guard_pages(pd, inputs).items():
            np.testing.assert_array_equal(*(np.asarray(x).astype(float) for x in (result, expected[name])), name)


def assert_near(actual, expected, tolerance, name):
    """Like `assert_close`, but never relative to less than 1: a lone value near 0 is a sum of larger ones."""
    assert_close(actual, expected, tolerance / np.clip(np.nanmax(np.abs(expected), initial=0), 1e-9, 1), name)


def output_gradients(rng, fwd):
    mds = {name: md for name, md in fwd.outputs.items() if name != "workspace"}
    return {f"diff_{name}": normal(rng, *md.shape).astype(md.dtype) for name, md in mds.items()}


def gradients(task, fwd, bwd, diffs):
    """One forward and one backward pass into buffers full of NaN."""
    outputs = fwd.create_primitive().execute(**task.inputs)
    results = bwd.create_primitive().execute(**task.inputs, **outputs, **diffs, **poisoned(bwd))
    _check_between_guard_pages(bwd, task.inputs | dict(outputs) | diffs, results)
    return {name: np.asarray(memory).astype(np.float64) for name, memory in results.items()}


def check_backward(rng, task, fwd, tolerance=5e-5, **pins):
    """Compare each gradient of every kernel with the reference's derivative along two random directions."""
    diffs, results = output_gradients(rng, fwd), []
    for forward in [fwd, *fwd.alternatives()]:  # a backward kernel is offered only for a workspace that it can read
        bwd = pdlib.RnnBwdPD(forward, **pins)
        results += [(kernel, gradients(task, forward, kernel, diffs)) for kernel in [bwd, *bwd.alternatives()]]
    assert all(result.keys() == {f"diff_{name}" for name in task.inputs} for _, result in results)
    for name in 2 * list(task.inputs):
        along = rng.standard_normal(task.inputs[name].shape)
        expected = reference.slope(task.inputs, name, along, diffs, **task.options)
        for bwd, result in results:
            gradient = result[f"diff_{name}"]
            error = abs((gradient * along).sum() - expected)
            assert error <= tolerance * max(np.linalg.norm(gradient), 1), f"diff_{name} of {bwd!r}: {error}"


def each_optional_tensor():
    """For each cell: no optional tensor, each alone, all but each, and all."""
    for cell in GATES:
        names = EVERYTHING if cell == "lstm" else ("bias", "src_iter", "dst_iter")
        for tensors in [(), names, *((name,) for name in names), *(set(names) - {name} for name in names)]:
            yield pytest.param(cell, tensors, id="-".join([cell, *sorted(tensors)]))


def each_cell_and_direction():
    """With one layer and, where oneDNN stacks them, with three."""
    cells = [("vanilla_rnn", activation) for activation in reference.ACTIVATIONS]
    for cell, activation in cells + [(cell, None) for cell in GATES if cell != "vanilla_rnn"]:
        stacks = [("left2right", 1)] if "augru" in cell else itertools.product(DIRECTIONS, (1, 3))
        yield from ((cell, activation, direction, layers) for direction, layers in stacks)


def random_pins(rng, task, backward=False):
    """Some tensors, or their gradients, pinned to a plain layout that is not always the library's choice."""
    tags = {"src_layer": "ntc", "dst_layer": "ntc", "attention": "ntc"}
    tags |= {"weights_layer": "ldigo", "weights_iter": "ldigo", "weights_projection": "ldio"}
    pins = {name: task.pin(name, tag) for name, tag in tags.items() if name in (*task.inputs, "dst_layer")}
    if backward:
        read = {name: md.with_format(tags[name].replace("igo", "goi").replace("io", "oi")) for name, md in pins.items()}
        pins = read | {f"diff_{name}": md for name, md in pins.items()}
    return {name: md for name, md in pins.items() if rng.random() < 0.2}


def in_bf16(task):
    """`task` with its data and weight matrices in bf16, or a skip on a CPU without it."""
    if "bf16" not in pdlib.info().dtypes:
        pytest.skip("this CPU has no bf16")
    stays = ("bias", "weights_peephole", "src_iter_c")
    inputs = {name: value if name in stays else value.astype(bfloat16) for name, value in task.inputs.items()}
    return Problem(task.options, inputs, task.removed)
