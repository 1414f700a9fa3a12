"""MLP inference, through `model(x)`."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import MLP_SIZES, Weights, draw_weights, mlp, twin
from benchmarks.peers import peers
from pdlib import nn
from pdlib.desc.dtypes import Array

Problem = tuple[int, tuple[int, ...]]  # the batch, and the sizes from input to output

SHAPES: list[Problem] = [(1, MLP_SIZES), (4, MLP_SIZES), (16, MLP_SIZES), (64, MLP_SIZES)]
# A call of these takes a few microseconds.
TINY: list[Problem] = [(1, (17, 64, 64, 6)), (1, (30, 64, 64, 2)), (1, (64, 128, 128, 10)), (8, (17, 64, 64, 6))]


def _draw(rng: Generator) -> Problem:
    return int(2 ** rng.uniform(0, 6)), (*rng.integers(32, 1024, 3).tolist(), int(rng.integers(2, 100)))


def _draw_tiny(rng: Generator) -> Problem:
    return int(rng.integers(1, 5)), tuple(rng.integers((4, 24, 24, 1), (64, 129, 129, 11)).tolist())


def cases(settings: Settings) -> Cases:
    groups = {"usual": settings.shapes(SHAPES, _draw), "tiny": settings.shapes(TINY, _draw_tiny, fresh=1)}
    for group, problems in groups.items():
        for batch, sizes in problems:
            yield f"{group} N{batch} {'-'.join(map(str, sizes))}", partial(_run, settings, group, batch, sizes)


def _in_numpy(weights: Weights, x: Array) -> Contender:
    names = [name.removesuffix("weight") for name in weights if name.endswith("weight")]
    *hidden, (last, last_bias) = [(weights[f"{name}weight"].T.copy(), weights[f"{name}bias"]) for name in names]

    def call() -> object:
        y = x
        for weight, bias in hidden:
            y = np.maximum(y @ weight + bias, 0)
        return y @ last + last_bias

    return Contender(call)


def _run(settings: Settings, group: str, batch: int, sizes: tuple[int, ...]) -> Row:
    rng, layers = settings.rng(), partial(mlp, sizes=sizes)
    model, x = layers(nn), normal(rng, batch, sizes[0])
    weights, contenders = draw_weights(model, rng), {"pdlib": Contender(partial(model, x))}
    if "numpy" in settings.peers:
        contenders["numpy"] = _in_numpy(weights, x)
    contenders |= peers(settings, partial(twin, layers, weights), x)
    return compare(settings, contenders, turn=0.06, group=group, flops=2 * batch * sum(map(math.prod, pairwise(sizes))))
