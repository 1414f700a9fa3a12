"""Ten times the work should take ten times the time and memory at most, and a long life should take no more."""

import gc
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import pdlib
from benchmarks.case import Cases, Row, Settings
from benchmarks.measure import take_turn
from benchmarks.models import cnn, conv_stack, mlp
from benchmarks.probes import isolated, resident_bytes
from pdlib import nn


def _train(model: Any) -> Callable[[Any], object]:
    def step(x: Any) -> object:
        y, backward = model.vjp(x)
        return backward((y[0], None) if isinstance(y, tuple) else y)

    return step


# From a factor to a model and the shape of its input.
WORK: dict[str, Callable[[int], tuple[Callable[[Any], object], tuple[int, ...]]]] = {
    "batch, conv stack": lambda k: (conv_stack(nn, 64), (4 * k, 64, 56, 56)),
    "batch, cnn training": lambda k: (_train(cnn(nn)), (32 * k, 3, 32, 32)),
    "length, lstm": lambda k: (nn.LSTM(256, 256), (100 * k, 16, 256)),
    "length, lstm training": lambda k: (_train(nn.LSTM(128, 128)), (50 * k, 16, 128)),
    "depth, mlp": lambda k: (mlp(nn, (128,) * (50 * k + 1)), (32, 128)),
    "depth, conv stack": lambda k: (conv_stack(nn, 64, 10 * k), (1, 64, 28, 28)),
}


def cases(settings: Settings) -> Cases:
    for name in list(WORK)[:: 2 if settings.quick else 1]:
        yield name, partial(_tenfold, name)
    counts = (100_000, 3_000) if settings.quick else (1_000_000, 10_000)
    for count, noun in zip(counts, ("calls", "shapes"), strict=True):
        yield f"{count:,} {noun}", partial(_level, count, noun == "shapes")


def _tenfold(name: str) -> Row:
    usual, large = (isolated(cost, name, factor) for factor in (1, 10))
    notes = {"first call grows by": large["first"] / usual["first"]}
    notes |= {"MB at 1x": usual["bytes"] / 1e6, "MB at 10x": large["bytes"] / 1e6}
    return Row({"1x": usual["warm"], "10x": large["warm"]}, notes=notes, group=None)


def cost(name: str, factor: int) -> dict[str, float]:
    """The time of the first call and of a warm one, and the memory that the model, its input and the calls add."""
    nn.Linear(1, 1)(np.ones((1, 1)))  # loads oneDNN
    before, (model, shape) = resident_bytes(), WORK[name](factor)
    x, start = np.random.default_rng(0).standard_normal(shape, np.float32), time.perf_counter()
    model(x)
    first, warm = time.perf_counter() - start, median(take_turn(partial(model, x), 0.5))
    return {"first": first, "warm": warm, "bytes": resident_bytes() - before}


def _level(count: int, new_shapes: bool) -> Row:
    (halfway, early_handles), (end, handles) = isolated(wear, count, new_shapes)
    notes = {"handles halfway": early_handles, "handles at the end": handles}
    return Row({"halfway": halfway, "at the end": end}, "B", notes, group=None)


def wear(count: int, new_shapes: bool) -> list[tuple[int, int]]:
    """Resident bytes and live handles after each half of `count` calls. The first half fills the bounded caches."""
    layer, readings = nn.Linear(16, 16), []
    rows = np.ones((count if new_shapes else 1, 16), np.float32)
    # Shuffled, so that both halves see shapes of the same sizes.
    batches = np.random.default_rng(0).permutation(count) + 1 if new_shapes else np.ones(count, int)
    for half in np.array_split(batches, 2):
        for batch in half:
            layer(rows[:batch])
        gc.collect()
        readings.append((resident_bytes("VmRSS"), pdlib.live_handles()))
    return readings
