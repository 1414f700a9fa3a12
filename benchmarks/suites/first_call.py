"""From a new process to a network's first result: imports, reading the weights, planning and generating code.

"pdlib" starts with no compiled kernel on disk, and "pdlib again" finds those that it left.
"""

import compileall
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file, save_file

import pdlib
from benchmarks import probes
from benchmarks.case import Cases, Row, Settings
from benchmarks.files import kept
from benchmarks.measure import check_agreement
from benchmarks.models import draw_weights, twin
from benchmarks.networks import NETWORKS
from benchmarks.peers import exported
from benchmarks.runtimes import load_openvino
from pdlib import nn


def cases(settings: Settings) -> Cases:
    for name in NETWORKS:
        yield name, partial(_run, settings, name)


@cache
def _compile_sources() -> None:
    compileall.compile_dir(pdlib.__path__[0], quiet=1)  # as pip has done for the peer, but not for a checkout


def _files(settings: Settings, name: str, x: np.ndarray) -> dict[str, str]:
    """The file that each contender loads."""
    build, stem = NETWORKS[name].build, f"{name}-{settings.seed}"
    checkpoint = kept(f"{stem}.safetensors", lambda path: save_file(draw_weights(build(nn), settings.rng()), path))
    own = {"pdlib": checkpoint, "pdlib again": checkpoint}
    if "openvino" not in settings.peers:
        return own
    onnx = exported(settings, name, lambda torch: twin(build, load_file(checkpoint), torch), [x])

    def convert(path: Path) -> None:
        openvino = load_openvino()
        openvino.save_model(openvino.Core().read_model(onnx), path, compress_to_fp16=False)

    return own | {"openvino": onnx, "openvino IR": kept(f"{stem}.xml", convert)}


def _run(settings: Settings, name: str) -> Row:
    _compile_sources()
    x = NETWORKS[name].draw_input(settings.rng())
    files, given = _files(settings, name, x), kept(f"{name}-{settings.seed}.npy", lambda path: np.save(path, x))
    runs: dict[str, list[dict[str, float]]] = {contender: [] for contender in files}
    results = {}
    for _ in range(settings.rounds):
        with TemporaryDirectory() as store:
            for contender, file in files.items():
                probes.touch_free_memory()
                stages, result = probes.isolated(
                    probes.first_call, name, file, given, pdlib.get_num_threads(), store=store
                )
                runs[contender].append(stages)
                results[contender] = [np.array(result)]
    check_agreement(results, 1e-4)
    notes = {f"ms to {stage}": 1e3 * median(run[stage] for run in runs["pdlib"]) for stage in runs["pdlib"][0]}
    return Row({contender: median(sum(run.values()) for run in runs[contender]) for contender in runs}, notes=notes)
