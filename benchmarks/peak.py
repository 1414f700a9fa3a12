"""The most f32 arithmetic that this CPU does in a second, from a generated loop of nothing but multiply-adds."""

from functools import cache, partial, reduce
from operator import add

import numpy as np

import pdlib
from benchmarks.measure import take_turn
from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.tiles import multiply_add, zero_tile
from pdlib.cpu.runtime.program import Runner

_ROWS, _VECTORS = 4, 3  # enough independent sums to hide the latency of two units, in 16 registers
_STEPS = 2_000_000


def _multiply_adds(launch: Launch) -> None:
    factors, sums, steps, lanes = launch.pointer(), launch.pointer(), launch.integer(), target().lanes
    left = [factors[row] for row in range(_ROWS)]
    right = [factors.load(column * lanes) for column in range(_VECTORS)]
    tile = multiply_add(zero_tile(_ROWS, _VECTORS), steps, lambda row, _: left[row], lambda _: right)
    sums.store(launch.thread * lanes, reduce(add, (value for row in tile for value in row)))


@cache
def peak_flops() -> float:
    """Operations a second on all of pdlib's threads, at the best of many calls. A multiply-add counts as two."""
    threads, lanes = pdlib.get_num_threads(), target().lanes
    runner = Runner(lambda program, places: program.add_generated(compiled(_multiply_adds), threads, *places, _STEPS))
    sums = np.zeros((threads, lanes), np.float32)
    seconds = min(take_turn(partial(runner.run, [np.ones(_VECTORS * lanes, np.float32), sums]), 0.3))
    return 2 * float(sums.sum(dtype=np.float64)) / seconds  # each multiply-add that ran has added 1
