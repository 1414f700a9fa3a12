"""What a shape that MiniLM has not seen costs above a warm call, after the first few."""

from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from timeit import timeit

import numpy as np

from benchmarks.case import Cases, Row, Settings
from benchmarks.models import draw_weights
from examples.models.minilm import MiniLM

FIRST_FEW = 8


def cases(settings: Settings) -> Cases:
    yield "minilm N1-4 T4-64", partial(_run, settings, 4, 64)
    yield "minilm N1-16 T4-128", partial(_run, settings, 16, 128)


def _new_and_warm(call: Callable[[], object]) -> tuple[float, float]:
    new, *later = (timeit(call, number=1) for _ in range(3))
    return new, min(later)


def _run(settings: Settings, batch: int, length: int) -> Row:
    rng, model = settings.rng(), MiniLM()
    draw_weights(model, rng)
    shapes = rng.permutation(list(product(range(1, batch + 1), range(4, length + 1))))
    times = [
        _new_and_warm(partial(model, rng.integers(0, 30000, shape), np.ones(shape, np.int64)))
        for shape in shapes[: FIRST_FEW + (4 if settings.quick else 50)]
    ][FIRST_FEW:]
    (new, warm), extra = zip(*times, strict=True), [1e3 * (new - warm) for new, warm in times]
    notes = {"ms extra, median": median(extra), "ms extra, worst": max(extra)}
    return Row({"warm": median(warm), "new": median(new)}, notes=notes, group=None)
