"""`pdlib.quantize` against pdlib's own direct f32, with what it costs in accuracy."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from attrs import evolve
from numpy.random import Generator

import pdlib
from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare, relative_error
from benchmarks.models import direct, draw_weights, mlp
from examples.models import digits, resnet
from pdlib import nn
from pdlib.desc.dtypes import Array


def cases(settings: Settings) -> Cases:
    for batch in settings.shapes([1, 16], lambda rng: int(rng.integers(2, 9)), fresh=1):
        yield f"resnet N{batch}", partial(_resnet, settings, batch)
    for batch in settings.shapes([1, 16, 64], lambda rng: int(rng.integers(2, 64)), fresh=1):
        yield f"mlp N{batch}", partial(_mlp, settings, batch)


def _resnet(settings: Settings, batch: int) -> Row:
    """The pretrained network on crops of two photos. They have no labels, so f32's answers stand in for them."""
    rng = settings.rng()
    if find_spec("huggingface_hub") and find_spec("PIL"):
        model, images, note = resnet.pretrained(), _crops(rng, 48), "top-1 shared with f32"
    else:
        model, images, note = resnet.ResNet18(), normal(rng, 48, 3, 224, 224), "top-1 shared with f32, random weights"
        draw_weights(model, rng)
    row, quantized, exact = _run(settings, model, images[:16], images[16:], batch, "resnet")
    return evolve(row, notes=row.notes | {note: float(np.mean(quantized == exact))})


def _crops(rng: Generator, count: int) -> Array:
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    corners = rng.integers(0, (340, 127), (count, 2)).tolist()
    crops = (photos[index % 2].crop((x, y, x + 300, y + 300)) for index, (x, y) in enumerate(corners))
    return np.stack([resnet.preprocess(crop) for crop in crops])


def _mlp(settings: Settings, batch: int) -> Row:
    """The 784-input MLP, trained here on scikit-learn's digits enlarged to 28 pixels."""
    rng, model = settings.rng(), mlp(nn)
    draw_weights(model, rng)
    (train, train_labels), (test, labels) = (
        (np.pad(images.repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)]).reshape(-1, 784), labels)
        for images, labels in digits.load()
    )
    optimiser = nn.optim.Adam(model, lr=1e-3)
    for rows in rng.integers(0, len(train), (200, 64)):
        logits, backward = model.vjp(train[rows])
        optimiser.step(backward(nn.functional.cross_entropy(logits, train_labels[rows])[1])[1])
    row, quantized, exact = _run(settings, model, train[:256], test, batch, "mlp")
    accuracy = {"accuracy": float(np.mean(quantized == labels)), "f32 accuracy": float(np.mean(exact == labels))}
    return evolve(row, notes=row.notes | accuracy)


def _run(
    settings: Settings, model: Any, samples: Array, test: Array, batch: int, group: str
) -> tuple[Row, Array, Array]:
    """The times, then the classes that the int8 and the f32 model give to `test`."""
    models = {"pdlib int8": pdlib.quantize(model, samples), "pdlib direct": direct(model)}
    contenders = {name: Contender(partial(model, test[:batch])) for name, model in models.items()}
    row = compare(settings, contenders, turn=0.2, tolerance=0.3, group=group)
    quantized, exact = (model(test) for model in models.values())
    return evolve(row, notes={"error": relative_error(quantized, exact)}), quantized.argmax(1), exact.argmax(1)
