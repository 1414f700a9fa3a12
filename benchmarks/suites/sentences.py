"""The pretrained MiniLM on batches of 1-16 real sentences, from cold, loading aside. One process for each library."""

import json
import re
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import pdlib
from benchmarks import streams
from benchmarks.case import Cases, Row, Settings
from benchmarks.files import kept
from benchmarks.measure import check_agreement
from benchmarks.probes import isolated
from examples.models import minilm

ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def cases(settings: Settings) -> Cases:
    count = 30 if settings.quick else 500
    runs = cache(partial(_runs, settings, count))
    yield f"{count} batches, time", lambda: Row({name: run["seconds"] for name, run in runs().items()}, group="time")
    yield f"{count} batches, peak memory", lambda: _memory(runs())


def _sentences() -> list[str]:
    """The prose of Python's language reference, which comes with Python."""
    paragraphs = (" ".join(paragraph.split()) for text in topics.values() for paragraph in text.split("\n\n"))
    pieces = (piece for paragraph in paragraphs for piece in re.split(r"(?<=\.) (?=[A-Z])", paragraph))
    return sorted({piece for piece in pieces if re.fullmatch(r"[A-Z][^=>*|]{15,}\.", piece)})


def _write_batches(settings: Settings, count: int, path: Path) -> None:
    rng, (ids, mask) = settings.rng(), minilm.tokenize(_sentences())
    rows = [row[:length].tolist() for row, length in zip(ids, mask.sum(1), strict=True)]
    batches = [[rows[at] for at in rng.integers(0, len(rows), size)] for size in rng.integers(1, 17, count)]
    path.write_text(json.dumps(batches))


def _runs(settings: Settings, count: int) -> dict[str, dict[str, Any]]:
    from huggingface_hub import hf_hub_download

    batches = kept(f"sentences-{count}-{settings.seed}.json", partial(_write_batches, settings, count))
    files = {"pdlib": hf_hub_download(minilm.REPOSITORY, "model.safetensors")}
    if "onnxruntime" in settings.peers:
        files["onnxruntime"] = hf_hub_download(ONNX_REPOSITORY, "onnx/model.onnx")
    runs = {name: isolated(streams.encode, name, files[name], pdlib.get_num_threads(), batches) for name in files}
    check_agreement({name: [np.array(run["samples"])] for name, run in runs.items()}, 1e-4)
    return runs


def _memory(runs: dict[str, dict[str, Any]]) -> Row:
    halfway, end = runs["pdlib"]["resident"]
    notes = {"MB halfway": halfway / 1e6, "MB at the end": end / 1e6}
    return Row({name: run["peak"] for name, run in runs.items()}, "B", notes, group="memory")
