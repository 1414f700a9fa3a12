"""The pretrained SmolLM2-135M with a cache that grows by concatenation. Each library has its own process."""

from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

import pdlib
from benchmarks import streams
from benchmarks.case import Cases, Row, Settings
from benchmarks.files import kept
from benchmarks.measure import check_agreement
from benchmarks.peers import export, load_torch
from benchmarks.probes import isolated
from examples.models import smollm
from examples.models.text import tokenizer

QUESTION = "Write a long story about a lighthouse keeper who finds a map."
WEIGHTS_BYTES = 4 * 134_515_008
COLD = 2  # tokens: one from the prompt, and the first from a cache

Runs = dict[str, dict[str, Any]]


def cases(settings: Settings) -> Cases:
    runs = cache(partial(_runs, settings))
    yield "smollm, a token", lambda: _token(runs())
    yield "smollm, the first two tokens", lambda: _start(runs())
    yield "smollm, peak memory", lambda: _memory(runs())


def _export(checkpoint: str, path: Path) -> None:
    from safetensors.torch import load_file

    from benchmarks import torch_networks

    torch, config = load_torch(), smollm.Config()
    weights = {name: tensor.float() for name, tensor in load_file(checkpoint).items()}
    past = [np.zeros((1, config.key_heads, 3, config.width // config.heads), np.float32)] * (2 * config.layers)
    axes = {"ids": {1: "new"}} | {f"past_{index}": {2: "past"} for index in range(len(past))}
    with torch.no_grad():
        inputs = [np.ones((1, 2), np.int64), *past]
        model = export(partial(torch_networks.smollm, weights), inputs, input_names=list(axes), dynamic_axes=axes)
    path.write_bytes(model)


def _runs(settings: Settings) -> Runs:
    from huggingface_hub import hf_hub_download

    prompt = tokenizer(smollm.REPOSITORY).encode(smollm.chat_prompt(QUESTION)).ids
    files = {"pdlib": hf_hub_download(smollm.REPOSITORY, "model.safetensors")}
    if "onnxruntime" in settings.peers:
        files["onnxruntime"] = kept("smollm.onnx", partial(_export, files["pdlib"]))
    arguments = pdlib.get_num_threads(), prompt, 12 if settings.quick else 128
    runs = {name: isolated(streams.generate, name, file, *arguments) for name, file in files.items()}
    check_agreement({name: [np.array(run["tokens"])] for name, run in runs.items()}, 0)
    return runs


def _token(runs: Runs) -> Row:
    times = {name: mean(run["seconds"][COLD:]) for name, run in runs.items()}
    return Row(times, notes={"tokens a second": 1 / times["pdlib"]}, group="a token")


def _start(runs: Runs) -> Row:
    return Row({name: sum(run["seconds"][:COLD]) for name, run in runs.items()}, group=None)


def _memory(runs: Runs) -> Row:
    notes = {
        f"{kind} over weights": runs["pdlib"][kind] / WEIGHTS_BYTES for kind in ("loading peak", "peak", "resident")
    }
    return Row({name: run["peak"] for name, run in runs.items()}, "B", notes, group="memory")
