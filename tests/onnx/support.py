"""Small ONNX models, written in ONNX's text format."""

import numpy as np
import onnx

from pdlib.onnx import load


def proto(text, opset=18, **arrays):
    """`text` is a graph and any functions, and `arrays` are its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(at), name) for name, at in arrays.items())
    return model


def model_of(text, opset=18, **arrays):
    return load(proto(text, opset, **arrays))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def f32(*values):
    return np.array(values, np.float32)
