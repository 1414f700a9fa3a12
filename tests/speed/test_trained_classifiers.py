"""Quantised classifiers keep the top class of photographs that were not samples. The first run downloads them."""

import numpy as np
import pytest

import pdlib
from examples.models import resnet

mobilenet = pytest.importorskip("tests.speed.mobilenet")
datasets = pytest.importorskip("sklearn.datasets")
Image = pytest.importorskip("PIL.Image")


def crops(rng, count):
    photos = [Image.fromarray(photo) for photo in datasets.load_sample_images().images]
    images = []
    for number in range(count):
        photo, side = photos[number % 2], int(rng.integers(170, 427))
        left, top = (int(rng.integers(size - side)) for size in photo.size)
        images.append(resnet.preprocess(photo.crop((left, top, left + side, top + side))))
    return np.stack(images)


@pytest.mark.parametrize("network", [mobilenet, resnet], ids=["mobilenet", "resnet"])
def test_clear_inputs_keep_their_class(network):
    rng, model = np.random.default_rng(0), network.pretrained()
    small, images = pdlib.quantize(model, crops(rng, 8)), crops(rng, 64)
    assert sum(precision == "int8" for precision, _ in small.quantization.layers.values()) >= 5
    exact, logits = model(images), small(images)
    assert small.quantization.error <= 0.1 and np.linalg.norm(logits - exact) < 0.1 * np.linalg.norm(exact)
    runner_up, top = np.sort(exact)[:, -2:].T
    agrees = (logits.argmax(1) == exact.argmax(1))[top - runner_up >= np.log(2)]
    assert len(agrees) >= 10 and agrees.mean() >= 0.97
