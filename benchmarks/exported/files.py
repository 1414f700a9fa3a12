"""Exports each file once, into a folder that `PDLIB_EXPORTED` may name."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.exported.catalogue import signatures

EXPORTERS = ("dynamo", "torchscript")
PACKAGES = ("torch", "torchvision", "timm", "transformers", "onnxscript")  # that an export needs


def path_of(name: str, exporter: str, is_full: bool) -> Path:
    """Where a model's file lies once it is exported."""
    folder = Path(os.environ.get("PDLIB_EXPORTED") or Path.home() / ".cache" / "pdlib-exported")
    return folder / f"{name}-{exporter}-{'full' if is_full else 'small'}.onnx"


def exported(name: str, exporter: str, is_full: bool) -> Path:
    """A model's file, which is exported if it is missing."""
    path = path_of(name, exporter, is_full)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings(action="ignore"):
            _export(name, exporter, is_full, draft := Path(folder) / path.name)
            draft.replace(path)
    return path


def _export(name: str, exporter: str, is_full: bool, path: Path) -> None:
    import torch

    from benchmarks.exported.networks import network

    signature = signatures(is_full)[name]
    example = tuple(map(torch.from_numpy, signature.feeds(1, np.random.default_rng(0)).values()))
    free = {
        input_name: {axis: size for axis, size in enumerate(axes) if isinstance(size, str)}
        for input_name, axes in signature.inputs.items()
    }
    if exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(free.values()),), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": free, "opset_version": 14}  # old enough to spell out layer norm and GELU
    model = network(name, is_full, example)
    torch.onnx.export(model, example, path, input_names=list(free), dynamo=exporter == "dynamo", **options)
