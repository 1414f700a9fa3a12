"""Convolutions as steps of plans, where other entries lead than for descriptors and an epilogue may follow."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
from attrs import evolve

import pdlib
from pdlib.cpu.generated.winograd import kernel as winograd
from pdlib.cpu.implementations import IMPLEMENTATIONS
from pdlib.desc.op import FORWARD
from pdlib.nn import functional as F
from tests.kinds import cases, harness, reference
from tests.kinds.cases import Case, pick

ADAPTERS = ("phases", "overlapping")
ENDINGS = {
    "nothing": lambda y, residual: y,
    "relu": lambda y, residual: np.maximum(y, 0),
    "residual": lambda y, residual: np.tanh(y + residual),
    "gate": lambda y, residual: y / (1 + np.abs(y)),  # no chain of post-ops computes this
}


@contextmanager
def adapters_met():
    """A set that gains the name of each of `ADAPTERS` that offers a kernel. Its kernel may bear another's name."""
    met, entries = set(), list(IMPLEMENTATIONS)

    def recording(entry):
        def offer(request):
            kernel = entry.offer(request)
            met.add(entry.name)
            return kernel

        return evolve(entry, offer=offer)

    IMPLEMENTATIONS[:] = [recording(entry) if entry.name in ADAPTERS else entry for entry in entries]
    try:
        yield met
    finally:
        IMPLEMENTATIONS[:] = entries


def dilated(rng):
    """A 3x3 convolution that keeps its size, on an image that the dilations may not divide or may exceed."""
    steps = pick(rng, (2, 2), (2, 2), (3, 3), (4, 4), (1, 2), (5, 1), (2, 8))
    channels, outputs = (pick(rng, 64, 64, 67, 96) for _ in range(2))
    src = (pick(rng, 1, 2, 3), channels, *(pick(rng, 1, 3, 8, 13, 16, 21) for _ in range(2)))
    inputs = {"src": src, "weights": (outputs, channels, 3, 3), **pick(rng, {}, {"bias": (outputs,)})}
    options = {"strides": (1, 1), "dilations": steps, "padding": [(step, step) for step in steps], "groups": 1}
    return Case("Convolution", reference.convolution, inputs, options | {"algorithm": "winograd"})


def overlapping(rng):
    """A convolution without groups whose windows overlap, with some millions of multiplications."""

    def suits(case):
        src, (outputs, _, *kernel), strides = case.inputs["src"], case.inputs["weights"], case.options["strides"]
        overlap = math.prod(kernel) / math.prod(strides)
        return overlap > 1 and 5e6 < math.prod(src) * outputs * overlap < 5e7

    return cases.redrawn(cases.LargeSizes(rng.bit_generator), cases.ungrouped_convolution, suits)


def check_plan(rng, case, ending):
    """`case` and `ending`, with weights that are constants or arguments, on an image in either order."""
    inputs, options = harness.draw_inputs(rng, case), case.options
    inputs["weights"] /= math.sqrt(inputs["weights"][0].size)
    result = case.expected(inputs)["dst"]
    src, residual = inputs["src"], rng.standard_normal(result.shape, np.float32)
    if pick(rng, False, True):
        src = np.moveaxis(np.moveaxis(src, 1, -1).copy(), -1, 1)

    def function(src, residual, weights=inputs["weights"]):
        convolve, window = getattr(F, f"conv{src.ndim - 2}d"), ("strides", "padding", "dilations")
        return ending(convolve(src, weights, inputs.get("bias"), *(options[name] for name in window)), residual)

    arguments = (src, residual, *pick(rng, (), (), (inputs["weights"],)))
    actual = pdlib.compile(function, *arguments)(*arguments)
    np.testing.assert_allclose(actual, ending(result, residual), rtol=0, atol=2e-4)


def check_seed(seed):
    rng, draw = np.random.default_rng(seed), (dilated, overlapping)[seed % 2]
    case, ending = draw(rng), list(ENDINGS)[seed // 2 % len(ENDINGS)]
    print(ending, case, flush=True)
    # Winograd is forced on the phases, and kept from the other windows, whatever it costs on this CPU.
    with mock.patch.object(winograd, "beats_direct", lambda *_: draw is dilated), adapters_met() as met:
        check_plan(rng, case, ENDINGS[ending])
    for name in met:
        print(f"met {name} before {ending}")
    if draw is dilated:
        harness.check(rng, case, pick(rng, "any", "channels_last", "strided"), only=pick(rng, *FORWARD))
