"""Runs ONNX files. It needs the extra `pdlib[onnx]`."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ModuleNotFoundError(
        "pdlib.onnx needs the package onnx, from the extra pdlib[onnx]: pip install onnx", name="onnx"
    )

from pdlib.onnx.graph import TensorType
from pdlib.onnx.initializers import Initializer
from pdlib.onnx.model import Model, load

__all__ = ["Initializer", "Model", "TensorType", "load"]
