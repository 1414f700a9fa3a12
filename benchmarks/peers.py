"""One PyTorch function as a contender in PyTorch, ONNX Runtime and OpenVINO, with NumPy arrays in and out."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import pdlib
from benchmarks.case import Contender, Contenders, Settings, leaves
from pdlib.desc.dtypes import Array

Function = Callable[..., Any]


@cache
def load_torch() -> ModuleType:
    """PyTorch, on as many threads as pdlib."""
    threads = pdlib.get_num_threads()
    import torch

    torch.set_num_threads(threads)
    return torch


def peers(settings: Settings, build: Callable[[ModuleType], Function], *inputs: Array) -> Contenders:
    """The chosen peers on the function that `build` makes from the `torch` module."""
    runtimes = {name: runtime for name, runtime in _RUNTIMES.items() if name in settings.peers}
    if not runtimes and "torch" not in settings.peers:
        return {}
    function = build(load_torch())
    contenders = {"torch": eager(function, *inputs)} if "torch" in settings.peers else {}
    model = _export(function, inputs) if runtimes else b""
    return contenders | {name: runtime(model, inputs) for name, runtime in runtimes.items()}


def eager(function: Function, *inputs: Array) -> Contender:
    """`function` in PyTorch's inference mode, which is entered off the clock."""
    torch = load_torch()
    from_numpy = torch.from_numpy

    def call() -> Any:
        result = function(*map(from_numpy, inputs))
        return [tensor.numpy() for tensor in leaves(result)] if type(result) is tuple else result.numpy()

    return Contender(call, context=torch.inference_mode)


def _export(function: Function, inputs: Sequence[Array]) -> bytes:
    torch, file = load_torch(), io.BytesIO()
    module = torch.nn.Module()
    module.function, module.forward = function, lambda *tensors: tuple(leaves(function(*tensors)))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tuple(map(torch.from_numpy, inputs)), file, dynamo=False, opset_version=17)
    return file.getvalue()


def _onnxruntime(model: bytes, inputs: Sequence[Array]) -> Contender:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = pdlib.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {entry.name: array for entry, array in zip(session.get_inputs(), inputs, strict=True)}
    return Contender(partial(session.run, [entry.name for entry in session.get_outputs()], feed))


def _openvino(model: bytes, inputs: Sequence[Array]) -> Contender:
    # Importing the model converter sends telemetry. OpenVINO does without it if that import fails.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core, threads = openvino.Core(), pdlib.get_num_threads()
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    # Without this it runs one thread on each physical core, whatever the count.
    config["ENABLE_HYPER_THREADING"] = True
    request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
    return Contender(partial(request.infer, list(inputs), share_inputs=True), lambda result: result.to_tuple())


_RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino}
