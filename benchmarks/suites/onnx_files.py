"""The same ONNX files in pdlib, ONNX Runtime and OpenVINO: a call, and loading with a first call.

The note `reference` is the share of pdlib's time that NumPy steps take. `--quick` takes the small versions.
"pdlib again" finds on disk the kernels that "pdlib" compiled.
"""

import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import pdlib
import pdlib.onnx
from benchmarks import probes
from benchmarks.case import Cases, Contender, Row, Settings
from benchmarks.exported.catalogue import MODELS, signatures
from benchmarks.exported.files import exported
from benchmarks.measure import compare
from benchmarks.peers import onnxruntime_contender, openvino_contender
from benchmarks.runtimes import load_onnxruntime, load_openvino
from pdlib.desc.dtypes import Array

_RUNTIMES = {"onnxruntime": onnxruntime_contender, "openvino": openvino_contender}
_IMPORTS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def cases(settings: Settings) -> Cases:
    for name in MODELS:
        yield f"{name} call", partial(_call, settings, name)
    for name in MODELS:
        yield f"{name} load", partial(_load, settings, name)


def _feeds(name: str, is_full: bool, seed: int) -> dict[str, Array]:
    return signatures(is_full)[name].feeds(0, np.random.default_rng(seed))


def _call(settings: Settings, name: str) -> Row:
    path, feeds = exported(name, "dynamo", not settings.quick), _feeds(name, not settings.quick, settings.seed)
    model, inputs = pdlib.onnx.load(path), list(feeds.values())
    peers = {peer: runtime(str(path), inputs) for peer, runtime in _RUNTIMES.items() if peer in settings.peers}
    row = compare(settings, {"pdlib": Contender(partial(model, *inputs))} | peers, turn=0.25, tolerance=1e-3)
    profile = pdlib.compile(model, *inputs).profile(*inputs, repeat=3)
    in_numpy = [seconds for step, seconds in zip(profile.steps, profile.seconds, strict=True) if "numpy" in step.impl]
    return Row(row.values, notes={"reference": sum(in_numpy) / sum(profile.seconds)}, group="call")


def _load(settings: Settings, name: str) -> Row:
    path = exported(name, "dynamo", not settings.quick)
    arguments = str(path), name, not settings.quick, settings.seed, pdlib.get_num_threads()
    libraries = {"pdlib": "pdlib", "pdlib again": "pdlib"} | {
        peer: peer for peer in _RUNTIMES if peer in settings.peers
    }
    path.read_bytes()  # or the first contender alone would wait for the disk
    times = {}
    with TemporaryDirectory() as store:
        for contender, library in libraries.items():
            probes.touch_free_memory()
            times[contender] = probes.isolated(first_result, library, *arguments, store=store)
    return Row(times, group="load")


def first_result(library: str, path: str, name: str, is_full: bool, seed: int, threads: int) -> float:
    """The time from a file to its first result, in a process that has so far only imported the library."""
    pdlib.set_num_threads(threads)
    inputs = list(_feeds(name, is_full, seed).values())
    if library != "pdlib":
        _IMPORTS[library]()
    start = time.perf_counter()
    if library == "pdlib":
        pdlib.onnx.load(path)(*inputs)
    else:
        _RUNTIMES[library](path, inputs).call()
    return time.perf_counter() - start
