"""pdlib beside other users of the same cores. Times are means, since a median hides stalls."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import mean, median
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

import pdlib
from benchmarks.case import Cases, Row, Settings
from benchmarks.measure import SETTLE
from benchmarks.models import MLP_SIZES, mlp
from benchmarks.probes import isolated
from pdlib import nn

LONG_SPIN = {"GOMP_SPINCOUNT": "300000"}  # libgomp's own default
# For each setting of a product and a layer in turn, the package that it needs.
NEIGHBOURS = {
    "NumPy": "numpy",
    "NumPy, an idle thread": "numpy",
    "NumPy, PyTorch loaded first": "torch",
    "SciPy, loaded first": "scipy",
    "SciPy, loaded later": "scipy",
}


def cases(settings: Settings) -> Cases:
    seconds = 0.1 if settings.quick else 0.5
    for setting, package in NEIGHBOURS.items():
        if find_spec(package):
            yield f"in turn with {setting}", partial(_in_turn, settings.rounds, setting, seconds)
    yield "two processes", partial(_two_processes, settings.rounds, seconds)
    for batch in (1, 64):
        yield f"alone, mlp N{batch}", partial(_alone, settings.rounds, batch, seconds)


def _medians(rounds: int, measure: Callable[[], dict[str, float]]) -> Row:
    results = [measure() for _ in range(rounds)]
    return Row({name: median(result[name] for result in results) for name in results[0]}, group=None)


def _in_turn(rounds: int, setting: str, seconds: float) -> Row:
    return _medians(rounds, lambda: isolated(product_and_layer, setting, seconds))


def _two_processes(rounds: int, seconds: float) -> Row:
    runs = {"one alone": (1, {}), "two": (2, {}), "two, long spin": (2, LONG_SPIN)}
    return _medians(rounds, lambda: {name: _at_once(*run, 64, seconds) for name, run in runs.items()})


def _alone(rounds: int, batch: int, seconds: float) -> Row:
    runs = {"pdlib": {}, "pdlib, long spin": LONG_SPIN}
    return _medians(rounds, lambda: {name: _at_once(1, run, batch, seconds) for name, run in runs.items()})


def _at_once(processes: int, environment: dict[str, str], batch: int, seconds: float) -> float:
    with TemporaryDirectory() as meeting, ThreadPoolExecutor(processes) as pool:
        run = partial(isolated, serve, environment, batch, seconds, meeting, processes)
        return mean(future.result() for future in [pool.submit(run) for _ in range(processes)])


def _mean_time(call: Callable[[], object], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return elapsed / calls


def product_and_layer(setting: str, seconds: float) -> dict[str, float]:
    """The time of a 256x256 product and a `Linear`: the sum of each alone, and both in turn."""
    if "idle thread" in setting:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    if "first" in setting:
        import_module("torch" if "PyTorch" in setting else "scipy.linalg")
    pdlib.info()
    x = np.ones((256, 256), np.float32, order="F")
    layer = partial(nn.Linear(256, 256), x.T)
    product = partial(import_module("scipy.linalg.blas").sgemm, 1, x, x) if "SciPy" in setting else lambda: x @ x

    def settled(call: Callable[[], object]) -> float:
        call()
        time.sleep(SETTLE)
        return _mean_time(call, seconds)

    return {"each alone": settled(product) + settled(layer), "in turn": settled(lambda: (product(), layer()))}


def serve(environment: dict[str, str], batch: int, seconds: float, meeting: str, processes: int) -> float:
    """The time of an MLP's call, from when all the `processes` have left their mark in the folder `meeting`."""
    os.environ.update(environment)  # OpenMP loads with the first call
    call = partial(mlp(nn), np.ones((batch, MLP_SIZES[0]), np.float32))
    call()
    mkdtemp(dir=meeting)
    deadline = time.monotonic() + 60
    while len(os.listdir(meeting)) < processes:
        if time.monotonic() > deadline:
            raise TimeoutError("the other process never became ready")
        time.sleep(0.001)
    return _mean_time(call, seconds)
