"""A pretrained network that int8 easily ruins. The first run downloads it."""

import io

import numpy as np
import pytest

import pdlib

onnx = pytest.importorskip("pdlib.onnx")
pytest.importorskip("torchvision")
torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")


def crops(rng, count):
    photos = pytest.importorskip("sklearn.datasets").load_sample_images().images
    corners = rng.integers(0, (200, 400), (count, 2))
    pixels = np.stack([photos[i % 2][top : top + 224, left : left + 224] for i, (top, left) in enumerate(corners)])
    return ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2).astype(np.float32)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_quantised_mobilenet_keeps_to_the_tolerance_on_other_images(rng):
    network, file = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval(), io.BytesIO()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, file, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    model = onnx.load(file.getvalue())
    small, images = pdlib.quantize(model, crops(rng, 16)), crops(rng, 64)
    expected, found = model(images), small(images)
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)
    assert np.sum(found.argmax(1) == expected.argmax(1)) >= 40
