"""The vector language, through small kernels."""

import numpy as np
import pytest

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import in_vectors, loop, when
from pdlib.cpu.codegen.memory import Variable
from pdlib.cpu.codegen.registers import across, intrinsic, lane_numbers, maximum, transposed, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.tiles import multiply_add, widest_tile, zero_tile
from pdlib.cpu.runtime.program import Runner
from tests.support import assert_close, normal


def run(body, arrays, *scalars, threads=1, on_failure=None):
    def emit(program, places):
        program.add_generated(compiled(body), threads, *places, *scalars, on_failure=on_failure)

    Runner(emit).run(arrays)


def scaled_roots(launch):
    src, dst, count, scale = launch.pointer(), launch.pointer(), launch.integer(), launch.real()
    for at, mask in in_vectors(*launch.share(count)):
        dst.store(at, intrinsic("sqrt", abs(src.load(at, mask))) * scale, mask)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("count", [0, 1, 16, 37, 1000])
def test_threads_share_the_work_and_stop_at_its_end(rng, count, threads):
    src, dst = normal(rng, count), np.full(count + 20, 7, np.float32)
    run(scaled_roots, [src, dst], count, -2.5, threads=threads)
    assert_close(dst, [*(-2.5 * np.sqrt(abs(src))), *[7] * 20])


def largest_after_a_barrier(launch):
    src, parts, count = launch.pointer(), launch.pointer(), launch.integer()
    largest = Variable(vector(-np.inf))
    for at, mask in in_vectors(*launch.share(count)):
        largest.value = maximum(largest.value, src.load(at, mask, -np.inf))
    parts[launch.thread] = across(maximum, largest.value)
    launch.barrier()
    with when(launch.thread.eq(0)), loop(1, launch.threads) as other:
        parts[0] = maximum(parts[0], parts[other])


def test_a_barrier(rng):
    src, parts = normal(rng, 999) - 9, np.zeros(3, np.float32)
    run(largest_after_a_barrier, [src, parts], src.size, threads=3)
    assert parts[0] == src.max()


def turn_and_pick(launch):
    src, turned, picked, lanes = launch.pointer(), launch.pointer(), launch.pointer(), target().lanes
    for row, values in enumerate(transposed([src.load(row * lanes) for row in range(lanes)])):
        turned.store(row * lanes, values)
    picked.scatter(lane_numbers() * 2, src.gather(lane_numbers() * (lanes + 1)))
    src.prefetch(10**9)


def test_transposing_gathering_and_scattering(rng):
    lanes = target().lanes
    src, turned, picked = normal(rng, lanes, lanes), np.zeros((lanes, lanes), "f"), np.zeros(2 * lanes, "f")
    run(turn_and_pick, [src, turned, picked])
    assert np.array_equal(turned, src.T) and np.array_equal(picked[::2], src.diagonal())


def one_tile(launch):
    left, right, dst, depth = launch.pointer(), launch.pointer(), launch.pointer(), launch.integer()
    (rows, vectors), lanes = widest_tile(), target().lanes
    tile = multiply_add(
        zero_tile(rows, vectors),
        depth,
        lambda row, k: left[row * depth + k],
        lambda k: [right.load((k * vectors + j) * lanes) for j in range(vectors)],
    )
    for position, values in enumerate(value for row in tile for value in row):
        dst.store(position * lanes, values)


def test_a_tile_of_a_product(rng):
    rows, vectors = widest_tile()
    left, right = normal(rng, rows, 33), normal(rng, 33, vectors * target().lanes)
    run(one_tile, [left, right, dst := np.zeros((rows, right.shape[1]), "f")], 33)
    assert_close(dst, left.astype(float) @ right)


def fail_if_negative(launch):
    with when(launch.integer() < 0):
        launch.fail()


def test_a_failure_reaches_python():
    run(fail_if_negative, [], 1, threads=2, on_failure=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(fail_if_negative, [], -1, threads=2, on_failure=lambda: 1 / 0)
