"""Work whose shapes keep changing. Each function runs in a process of its own, and imports one library alone."""

import json
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.probes import resident_bytes
from benchmarks.runtimes import onnxruntime_session

_COMPARED = 8  # how many channels of each batch's first token are compared


def _padded(sentences: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    ids = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
    for row, sentence in zip(ids, sentences, strict=True):
        row[: len(sentence)] = sentence
    return ids, (ids > 0).astype(np.int64)


def _encoder(library: str, file: str, threads: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    if library == "pdlib":
        from safetensors import safe_open

        from examples.models.minilm import MiniLM

        model = MiniLM()
        for name, _ in model.named_parameters():
            with safe_open(file, "numpy") as checkpoint:
                model.load_state_dict({name: checkpoint.get_tensor(name)}, strict=False)
        return model
    session = onnxruntime_session(file, threads)
    return lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]


def encode(library: str, file: str, threads: int, batches_file: str) -> dict[str, Any]:
    """MiniLM on each batch of token ids in a JSON file, from cold."""
    batches = [_padded(batch) for batch in json.loads(Path(batches_file).read_text())]
    model, samples, resident = _encoder(library, file, threads), [], []
    start = time.perf_counter()
    for half in (batches[: len(batches) // 2], batches[len(batches) // 2 :]):
        samples += [model(*batch)[-1, 0, :_COMPARED].tolist() for batch in half]
        resident.append(resident_bytes("VmRSS"))
    return {"seconds": time.perf_counter() - start, "peak": resident_bytes(), "resident": resident, "samples": samples}


def _generate_in_onnxruntime(session: Any, prompt: list[int]) -> Iterator[int]:
    names, ids = [entry.name for entry in session.get_inputs()], prompt
    cache = [np.zeros((1, entry.shape[1], 0, entry.shape[3]), np.float32) for entry in session.get_inputs()[1:]]
    while True:
        logits, *cache = session.run(None, dict(zip(names, [np.array([ids]), *cache], strict=True)))
        ids = [int(logits.argmax())]
        yield ids[0]


def generate(library: str, file: str, threads: int, prompt: list[int], count: int) -> dict[str, Any]:
    """SmolLM2's next `count` tokens from cold, with the time that each one took."""
    if library == "pdlib":
        from examples.models import smollm

        stream = smollm.generate(smollm.load(file, smollm.Config()), prompt)
    else:
        stream = _generate_in_onnxruntime(onnxruntime_session(file, threads), prompt)
    tokens, moments, loading_peak = [], [time.perf_counter()], resident_bytes()
    for token in islice(stream, count):
        tokens.append(token)
        moments.append(time.perf_counter())
    memory = {"loading peak": loading_peak, "peak": resident_bytes(), "resident": resident_bytes("VmRSS")}
    return {"tokens": tokens, "seconds": np.diff(moments).tolist()} | memory
