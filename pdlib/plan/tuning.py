"""Chooses kernels by timing them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from attrs import evolve

from pdlib.cpu.engine import CpuEngine
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn import faults
from pdlib.cpu.runtime.program import Runner, allocate
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.request import Request
from pdlib.plan.task import Tuner

_TIMED = ("inner_product", "matmul", "convolution", "deconvolution", "rnn", "pooling")  # the kinds with a choice
_ROUNDS = 5
_SECONDS_A_ROUND = 0.002
_CLEAR_LOSS = 1.5  # a candidate this much behind after a round is dropped
_CLEAR_WIN = 0.97  # less of a lead over the default is noise


@contextmanager
def timing_tuner(count: int) -> Iterator[Tuner]:
    """A tuner that shows its progress through `count` requests."""
    from tqdm import tqdm  # late, since most programs never tune and it slows `import pdlib`

    with tqdm(total=count, desc="tuning", unit="step", leave=False) as bar:

        def tune(request: Request, default: Kernel) -> tuple[Kernel, tuple[str, ...]]:
            found = _fastest(request, default)
            bar.update()
            return found

        yield tune


def _fastest(request: Request, default: Kernel) -> tuple[Kernel, tuple[str, ...]]:
    if request.kind not in _TIMED:
        return default, ()
    candidates = {"the default": default}
    for threads in dict.fromkeys([get_num_threads(), 1]):
        with using_threads(threads, exactly=True):
            for kernel in _kernels(request):
                if not kernel.is_slow and _may_saturate(request, kernel) <= _may_saturate(request, default):
                    candidates[f"{kernel.name} on {threads} thread{'s' * (threads > 1)}"] = kernel
    timers = {name: _Timer(kernel) for name, kernel in candidates.items()}
    best = dict.fromkeys(candidates, np.inf)
    for _ in range(_ROUNDS):
        best |= {name: min(best[name], timer.seconds()) for name, timer in timers.items()}
        timers = {name: timer for name, timer in timers.items() if best[name] < _CLEAR_LOSS * min(best.values())}
    winner = min(best, key=best.__getitem__)
    usual = best["the default"]
    if best[winner] > _CLEAR_WIN * usual:
        return default, (f"tuned: the default holds at {usual * 1e6:.1f} µs among {len(best) - 1} candidates",)
    return candidates[winner], (f"tuned: {winner}, {best[winner] * 1e6:.1f} µs against {usual * 1e6:.1f} by default",)


def _kernels(request: Request) -> Iterator[Kernel]:
    """Every kernel, those that the cost model would pass over included."""
    yield from CpuEngine().choices(request)
    if isinstance(request.op, Convolution) and request.op.algorithm == "auto":
        yield from _kernels(evolve(request, op=evolve(request.op, algorithm="winograd")))


def _may_saturate(request: Request, kernel: Kernel) -> bool:
    return faults.int8_weights_check(request, kernel.name) is not None


class _Timer:
    def __init__(self, kernel: Kernel) -> None:
        self._runner = Runner.of(kernel, list(kernel.mds))
        self._arrays = [allocate(md.nbytes) for md in kernel.mds.values()]
        for array in self._arrays:
            array.fill(0)  # touched, since untouched pages all share one place in the cache
        self._runner.run(self._arrays)

    def seconds(self) -> float:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _SECONDS_A_ROUND or not calls:
            self._runner.run(self._arrays)
            calls += 1
        return elapsed / calls
