"""Chooses kernels by timing them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

import numpy as np
from attrs import evolve

from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn import faults
from pdlib.cpu.runtime.program import Runner, allocate
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError
from pdlib.graph.lowering import Tuner
from pdlib.graph.node import Node

_ROUNDS = 5
_SECONDS_A_ROUND = 0.002
_CLEAR_LOSS = 1.5  # a candidate this much behind after a round is dropped
_CLEAR_WIN = 0.97  # less of a lead over the default is noise


@contextmanager
def timing_tuner(nodes: Sequence[Node]) -> Iterator[Tuner | None]:
    """A tuner that shows its progress through `nodes`, or None if there are none."""
    if not nodes:
        yield None
        return
    from tqdm import tqdm  # late, since most programs never tune and it slows `import pdlib`

    known: dict[object, tuple[PrimitiveDesc, list[str]]] = {}
    with tqdm(total=sum(node.request is not None for node in nodes), desc="tuning", unit="step", leave=False) as bar:

        def tune(pd: PrimitiveDesc) -> tuple[PrimitiveDesc, list[str]]:
            key = pd.request.op, pd.attr, tuple(pd.request.mds.items())
            if key not in known:
                known[key] = _fastest(pd)
            bar.update()
            return known[key]

        yield tune


def _fastest(default: PrimitiveDesc) -> tuple[PrimitiveDesc, list[str]]:
    candidates = {"the default": default}
    for threads in dict.fromkeys([get_num_threads(), 1]):
        with using_threads(threads, exactly=True):
            for pd in _descriptors(default.request):
                if not pd.choice.is_slow and _may_saturate(pd) <= _may_saturate(default):
                    candidates[f"{pd.impl} on {threads} thread{'s' * (threads > 1)}"] = pd
    timers = {name: _Timer(pd) for name, pd in candidates.items()}
    best = dict.fromkeys(candidates, np.inf)
    for _ in range(_ROUNDS):
        best |= {name: min(best[name], timer.seconds()) for name, timer in timers.items()}
        timers = {name: timer for name, timer in timers.items() if best[name] < _CLEAR_LOSS * min(best.values())}
    winner = min(best, key=best.__getitem__)
    usual = best["the default"]
    if best[winner] > _CLEAR_WIN * usual:
        return default, [f"tuned: the default holds at {usual * 1e6:.1f} µs among {len(best) - 1} candidates"]
    return candidates[winner], [f"tuned: {winner}, {best[winner] * 1e6:.1f} µs against {usual * 1e6:.1f} by default"]


def _descriptors(request: Request) -> Iterator[PrimitiveDesc]:
    """One for every kernel, those that the cost model would pass over included."""
    first = PrimitiveDesc.from_request(request)
    yield from (first, *first.alternatives())
    if isinstance(request.op, Convolution) and request.op.algorithm == "auto":
        with suppress(UnimplementedError):
            yield from _descriptors(evolve(request, op=evolve(request.op, algorithm="winograd")))


def _may_saturate(pd: PrimitiveDesc) -> bool:
    return faults.int8_weights_check(pd.request, pd.impl) is not None


class _Timer:
    def __init__(self, pd: PrimitiveDesc) -> None:
        kernel = cast(Kernel, pd.choice)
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
