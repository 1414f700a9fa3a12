"""ONNX Runtime and OpenVINO, with telemetry off. A process can use these without loading pdlib or PyTorch."""

import os
import sys
from types import ModuleType
from typing import Any


def load_onnxruntime() -> ModuleType:
    """The `onnxruntime` module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def load_openvino() -> ModuleType:
    """The `openvino` module."""
    # Importing the model converter sends telemetry. OpenVINO does without it if that import fails.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def onnxruntime_session(model: bytes | str, threads: int) -> Any:
    """A session for an ONNX model or its path."""
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def openvino_request(model: bytes | str, threads: int) -> Any:
    """An f32 inference request for a model or its path."""
    core = load_openvino().Core()
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    # Without this it runs one thread on each physical core, whatever the count.
    config["ENABLE_HYPER_THREADING"] = True
    return core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
