"""Public architectures from both of PyTorch's exporters, and files from the hub, against ONNX Runtime."""

import json
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pdlib
from benchmarks.exported.catalogue import MODELS, signatures
from benchmarks.exported.files import EXPORTERS, PACKAGES, exported, path_of
from benchmarks.measure import relative_error
from benchmarks.peers import onnxruntime_contender
from benchmarks.runtimes import load_onnxruntime
from tests.graph.support import kinds, leaves
from tests.test_examples import run_example

onnx = pytest.importorskip("pdlib.onnx")
try:
    load_onnxruntime()
except ImportError:
    pytest.skip("needs onnxruntime", allow_module_level=True)

ATTENTIONS = dict.fromkeys(("vit", "bert", "gpt2", "smollm2", "whisper_encoder"), 2)
ATTENTIONS |= {"swin": 4, "t5": 6, "whisper_decoder": 4}


def small_file(name, exporter):
    if not path_of(name, exporter, False).exists():
        for package in PACKAGES:
            pytest.importorskip(package)
    return exported(name, exporter, False)


def hub_file(repository, name):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, name)


def assert_matches(model, path, feeds, tolerance=2e-4):
    expected = onnxruntime_contender(str(path), [feeds[name] for name in model.inputs]).call()
    results = leaves(model(**feeds))
    assert [(array.shape, array.dtype) for array in results] == [(array.shape, array.dtype) for array in expected]
    assert max(map(relative_error, results, expected)) <= tolerance


def traces_in(function):
    with mock.patch.object(onnx.model, "walk_nodes", wraps=onnx.model.walk_nodes) as walk:
        function()
    return walk.call_count


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_at_two_sizes_with_one_trace(rng, name, exporter):
    path, signature = small_file(name, exporter), signatures(False)[name]
    model = onnx.load(path)
    feeds = [signature.feeds(which, rng) for which in (1, 0)]
    assert [traces_in(partial(assert_matches, model, path, at)) for at in feeds] == [1, 0]
    # Random weights could drown the input in the biases, and hide any error.
    assert relative_error(*(leaves(model(**signature.feeds(0, rng)))[0] for _ in range(2))) > 0.005


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_plans_like_one_written_in_nn(rng, name, exporter):
    plan = pdlib.compile(onnx.load(small_file(name, exporter)), **signatures(False)[name].feeds(1, rng))
    assert kinds(plan).count("attention") == ATTENTIONS.get(name, 0)
    assert not [step.name for step in plan.steps if step.impl.startswith("numpy")]
    assert "normal_cdf" not in plan.graph


@pytest.mark.parametrize(("name", "tolerance"), [("model", 1e-4), ("model_quantized", 0.1)])
def test_minilm_from_the_hub(rng, name, tolerance):
    """A rounding that falls the other way moves a quantised value by a whole step, and that spreads."""
    path = hub_file("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    model = onnx.load(path)
    for which in (1, 0):
        feeds = signatures(False)["bert"].feeds(which, rng)
        ids = feeds["input_ids"] + 2000
        assert_matches(model, path, feeds | {"input_ids": ids, "token_type_ids": np.zeros_like(ids)}, tolerance)


def test_a_piper_voice_speaks():
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, settings = (hub_file("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json"))
    model, codes = onnx.load(path), json.loads(Path(settings).read_text(encoding="utf-8"))["phoneme_id_map"]
    for phonemes in ("^həloʊ$", "^ɡʊd mɔɹnɪŋ$"):  # noqa: RUF001
        ids = np.array([[code for phoneme in phonemes for code in codes[phoneme] + codes["_"]]])
        feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
        assert_matches(model, path, feeds, 2e-3)
    speech = model(**feeds | {"scales": np.array([0.667, 1, 0.8], np.float32)})
    assert speech.size > 8000
    assert 0.05 < np.abs(speech).max() <= 1
    explanation = model.explain(**feeds)
    assert "onnx.reference" not in explanation
    assert explanation.count("numpy:") == explanation.count("numpy:random")


def test_the_example_finds_the_likest_sentence():
    pytest.importorskip("tokenizers")
    same, alike, unlike = (float(line.split()[0]) for line in run_example("12_run_onnx").splitlines())
    assert same == 1
    assert alike > 0.5 > 0.2 > unlike
