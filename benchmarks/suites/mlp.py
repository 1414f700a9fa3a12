"""MLP inference, through `model(x)`."""

from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import MLP_SIZES, Weights, draw_weights, mlp, twin
from benchmarks.peers import peers
from pdlib import nn
from pdlib.desc.dtypes import Array

Problem = tuple[int, tuple[int, ...]]  # the batch, and the sizes from input to output

SHAPES: list[Problem] = [(1, MLP_SIZES), (4, MLP_SIZES), (16, MLP_SIZES), (64, MLP_SIZES), (1, (64, 128, 128, 10))]


def _draw(rng: Generator) -> Problem:
    return int(2 ** rng.uniform(0, 6)), (*rng.integers(32, 1024, 3).tolist(), int(rng.integers(2, 100)))


def cases(settings: Settings) -> Cases:
    for batch, sizes in settings.shapes(SHAPES, _draw):
        yield f"N{batch} {'-'.join(map(str, sizes))}", partial(_run, settings, batch, sizes)


def _in_numpy(weights: Weights, x: Array) -> Contender:
    names = [name.removesuffix("weight") for name in weights if name.endswith("weight")]
    *hidden, (last, last_bias) = [(weights[f"{name}weight"].T.copy(), weights[f"{name}bias"]) for name in names]

    def call() -> object:
        y = x
        for weight, bias in hidden:
            y = np.maximum(y @ weight + bias, 0)
        return y @ last + last_bias

    return Contender(call)


def _run(settings: Settings, batch: int, sizes: tuple[int, ...]) -> Row:
    rng, layers = settings.rng(), partial(mlp, sizes=sizes)
    model, x = layers(nn), normal(rng, batch, sizes[0])
    weights, contenders = draw_weights(model, rng), {"pdlib": Contender(partial(model, x))}
    if "numpy" in settings.peers:
        contenders["numpy"] = _in_numpy(weights, x)
    return compare(settings, contenders | peers(settings, partial(twin, layers, weights), x), turn=0.06)
