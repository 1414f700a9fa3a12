"""The peak resident memory of a process that loads ResNet-18 from safetensors and runs it."""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file

import pdlib
from benchmarks import probes
from benchmarks.case import Cases, Row, Settings
from benchmarks.measure import check_agreement
from benchmarks.models import draw_weights
from examples.models.resnet import ResNet18


def cases(settings: Settings) -> Cases:
    for batch in (1,) if settings.quick else (1, 16):
        yield f"resnet N{batch}", partial(_run, settings, batch)


def _run(settings: Settings, batch: int) -> Row:
    peaks, logits = {}, {}
    with TemporaryDirectory() as folder:
        save_file(dict(draw_weights(ResNet18(), settings.rng())), checkpoint := f"{folder}/model.safetensors")
        for library in ("pdlib", *{"torch"}.intersection(settings.peers)):
            peaks[library], found = probes.isolated(
                probes.resnet_peak, library, checkpoint, batch, pdlib.get_num_threads()
            )
            logits[library] = [np.array(found)]
    check_agreement(logits, 1e-4)
    return Row(peaks, "B")
