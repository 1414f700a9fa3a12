"""The method: check that the contenders agree, then time them in interleaved turns."""

import statistics
import time
from collections.abc import Callable
from timeit import Timer

import numpy as np

from benchmarks.case import Contender, Contenders, Row, Settings, leaves, library_of
from pdlib.desc.dtypes import Array

SETTLE = 0.25  # seconds for the spinning threads of one library to sleep before the next one starts
_SAMPLE = 2e-4  # calls shorter than this are timed in batches


class Disagreement(Exception):
    """A contender's result is not the first one's."""


def compare(
    settings: Settings,
    contenders: Contenders,
    *,
    turn: float = 0.1,
    tolerance: float = 1e-4,
    group: str | None = "",
    flops: float = 0,
) -> Row:
    """Each contender's median time for a call, from turns of about `turn` seconds."""
    contenders = settings.join(contenders) if settings.join else contenders
    check_agreement({name: result_of(contender) for name, contender in contenders.items()}, tolerance)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    order, running = list(contenders), ""
    for _ in range(settings.rounds):
        for name in order:
            if library_of(name) != running:
                time.sleep(SETTLE)
            running = library_of(name)
            samples[name] += turn_of(contenders[name], turn / 2 if settings.quick else turn)
        order.reverse()  # evens out drift, and saves a pause
    return Row({name: statistics.median(times) for name, times in samples.items()}, group=group, flops=flops)


def turn_of(contender: Contender, seconds: float) -> list[float]:
    """The times of one turn of a contender."""
    with contender.context():
        return contender.turn(seconds) if contender.turn else take_turn(contender.call, seconds)


def take_turn(call: Callable[[], object], seconds: float) -> list[float]:
    """Times of a call. The first quarter of the turn wakes the threads, and counts only if it took the whole turn."""
    timer, start = Timer(call), time.perf_counter()
    warm_up = [timer.timeit(1)]
    while time.perf_counter() < start + seconds / 4:
        warm_up.append(timer.timeit(1))
    batch, samples = max(1, int(_SAMPLE / min(warm_up))), []
    while time.perf_counter() < start + seconds:
        samples.append(timer.timeit(batch) / batch)
    return samples or warm_up


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest expected value."""
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def result_of(contender: Contender) -> list[Array]:
    """What is compared of one call."""
    with contender.context():
        return [np.array(leaf, np.float32) for leaf in leaves(contender.read(contender.call()))]


def check_agreement(results: dict[str, list[Array]], tolerance: float) -> None:
    """Raise unless every contender's arrays are the first one's, to `tolerance` of their largest values."""
    (first, wanted), *others = results.items()
    for name, result in others:
        if (shapes := [array.shape for array in result]) != [array.shape for array in wanted]:
            raise Disagreement(f"{name} gives other shapes than {first}: {shapes}")
        for error in map(relative_error, result, wanted):
            if not error <= tolerance:
                raise Disagreement(f"{name} differs from {first} by {error:.1e} of the largest value")
