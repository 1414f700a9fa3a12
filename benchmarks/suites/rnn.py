"""LSTM and GRU inference, single steps and whole sequences: the layer, and the descriptor through `bind`."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator

import pdlib
from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import Weights, draw_weights, twin
from benchmarks.peers import Function, peers
from benchmarks.primitives import Values, bound
from pdlib import nn
from pdlib.desc.dtypes import Array

Problem = tuple[str, int, int, int]  # the layer, steps, batch, channels

SHAPES = [
    (cell, *sizes) for cell in ("LSTM", "GRU") for sizes in ((1, 1, 128), (50, 1, 64), (50, 1, 256), (50, 32, 256))
]


def _draw(rng: Generator) -> Problem:
    cell, steps = str(rng.choice(["LSTM", "GRU"])), int(rng.choice([1, int(rng.integers(10, 100))]))
    return cell, steps, int(2 ** rng.uniform(0, 5)), int(rng.integers(48, 400))


def cases(settings: Settings) -> Cases:
    for problem in settings.shapes(SHAPES, _draw):
        yield "{} T{} N{} C{}".format(problem[0].lower(), *problem[1:]), partial(_run, settings, *problem)


def describe(cell: str, weights: Weights, inputs: Sequence[Array]) -> tuple[pdlib.PrimitiveDesc, Values]:
    """The descriptor that does the work of a one-layer `nn.LSTM` or `nn.GRU`, and values for its inputs."""
    size, gates = inputs[0].shape[-1], [0, 1, 2, 3] if cell == "LSTM" else [1, 0, 2]
    layer, state = (weights[f"weight_{part}_l0"].reshape(-1, size, size)[gates] for part in ("ih", "hh"))
    first, second = (weights[f"bias_{part}_l0"].reshape(-1, size)[gates] for part in ("ih", "hh"))
    bias = first + second if cell == "LSTM" else np.vstack([first[:2] + second[:2], first[2], second[2]])
    stacked = {"weights_layer": layer.transpose(2, 0, 1), "weights_iter": state.transpose(2, 0, 1), "bias": bias}
    values: dict[str, Any] = {"src_layer": inputs[0]} | {name: array[None, None] for name, array in stacked.items()}
    values |= {name: array[None] for name, array in zip(("src_iter", "src_iter_c"), inputs[1:], strict=False)}
    return pdlib.RnnFwdPD(cell="lstm" if cell == "LSTM" else "lbr_gru", prop_kind="forward_inference", **values), values


def _run(settings: Settings, cell: str, steps: int, batch: int, size: int) -> Row:
    def layers(nn: ModuleType) -> Any:
        return getattr(nn, cell)(size, size)

    def in_torch(torch: ModuleType) -> Function:
        peer = twin(layers, weights, torch).requires_grad_(False)
        return (lambda x, *state: peer(x, state)) if cell == "LSTM" else peer

    rng, layer = settings.rng(), layers(nn)
    weights, results = draw_weights(layer, rng), ["dst_layer", "dst_iter", "dst_iter_c"][: 3 if cell == "LSTM" else 2]
    inputs = x, *state = [normal(rng, steps if name == "dst_layer" else 1, batch, size) for name in results]
    step = bound(*describe(cell, weights, inputs), results)
    contenders = {
        "pdlib": Contender(partial(layer, x, tuple(state) if cell == "LSTM" else state[0])),
        "pdlib bind": Contender(step.call, lambda _: [np.reshape(y, (-1, batch, size)) for y in step.read(None)]),
    }
    contenders |= peers(settings, in_torch, *inputs)
    group = "batch 1, up to 256 units" if batch == 1 and size <= 256 else "larger"
    return compare(settings, contenders, turn=0.08, group=group, flops=4 * (4 if cell == "LSTM" else 3) * x.size * size)
