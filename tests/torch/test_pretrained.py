"""The pretrained example models, against PyTorch on the same checkpoints. The first run downloads them."""

from functools import partial
from itertools import islice

import numpy as np
import pytest

from examples.models import minilm, resnet, smollm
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


def test_a_small_llama_gives_the_logits_and_tokens_of_transformers_from_two_traces(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = smollm.Config(vocabulary=97, width=48, hidden=80, heads=6, key_heads=2, layers=2)
    torch.manual_seed(0)
    peer = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=config.vocabulary,
            hidden_size=config.width,
            intermediate_size=config.hidden,
            num_attention_heads=config.heads,
            num_key_value_heads=config.key_heads,
            num_hidden_layers=config.layers,
            rms_norm_eps=smollm.EPSILON,
            rope_theta=smollm.ROTARY_BASE,
            tie_word_embeddings=True,
            initializer_range=0.3,
        )
    )
    peer.bfloat16().save_pretrained(tmp_path)
    peer = transformers.LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32).requires_grad_(False)
    model, prompt = smollm.load(tmp_path / "model.safetensors", config), [5, 80, 3, 41, 7]

    tokens = list(islice(smollm.generate(model, prompt), 20))
    expected = peer(torch.tensor([prompt + tokens])).logits[0].numpy()
    assert tokens == expected[len(prompt) - 1 : -1].argmax(1).tolist()
    assert sum(map(len, model._pdlib_plans._templates.values())) <= 2
    _, cache = model(np.array([prompt]))
    np.testing.assert_allclose(model(np.array([tokens]), cache)[0][0], expected[-1], rtol=0, atol=1e-4)


def test_the_capital_of_france_is_named():
    assert "Paris" in run_example("10_generate_text", "What is the capital of France?")
