"""The two pretrained example models, against PyTorch on the same checkpoints. The first run downloads them."""

from functools import partial

import numpy as np
import pytest

from examples.models import minilm, resnet
from tests.test_examples import run_example

torch = pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")
torch_networks = pytest.importorskip("benchmarks.torch_networks")


def in_torch(network, repository, *inputs):
    from safetensors.torch import load_file

    function = partial(network, load_file(hub.hf_hub_download(repository, "model.safetensors")))
    return function(*map(torch.from_numpy, inputs)).numpy()


@pytest.mark.parametrize("winograd", [True, False])
def test_resnet_matches(winograd):
    from PIL import Image
    from sklearn.datasets import load_sample_images

    images = np.stack([resnet.preprocess(Image.fromarray(photo)) for photo in load_sample_images().images])
    expected = in_torch(torch_networks.resnet18, resnet.REPOSITORY, images)
    np.testing.assert_allclose(resnet.pretrained().configure(winograd=winograd)(images), expected, rtol=0, atol=1e-4)


def test_minilm_matches_and_ignores_padding():
    sentences, model = ["Short.", "A longer sentence, so that the first one needs padding."], minilm.pretrained()
    inputs = minilm.tokenize(sentences)
    expected = in_torch(torch_networks.minilm, minilm.REPOSITORY, *inputs)
    np.testing.assert_allclose(model(*inputs), expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(minilm.embed(model, sentences)[:1], minilm.embed(model, sentences[:1]), atol=1e-5)


def test_the_summer_palace_is_recognised():
    from sklearn.datasets import load_sample_images

    photo = next(path for path in load_sample_images().filenames if path.endswith("china.jpg"))
    assert "%  palace\n" in run_example("04_classify_image", photo)


def test_paraphrases_find_each_other():
    lines = run_example("05_embed_sentences").splitlines()
    sentences, nearest = lines[::2], [line.split(": ")[1] for line in lines[1::2]]
    assert nearest == sentences[2:] + sentences[:2]
