"""Where `onnx.reference` would give wrong values. Such a node is put another way, or refused."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import evolve
from onnx import helper

from pdlib.errors import UnimplementedError
from pdlib.onnx.cells import step_by_step
from pdlib.onnx.graph import OnnxNode

Run = Callable[[OnnxNode, Sequence[Any]], list[Any]]


def run_rightly(run: Run, node: OnnxNode, inputs: Sequence[Any]) -> list[Any]:
    """`run(node, inputs)`, with the meaning that the node's opset gives it."""
    if faulty := _faulty_parts(node, inputs):
        raise UnimplementedError(f"{node.name}: in {inputs[0].dtype}, it is not supported with {', '.join(faulty)}")
    if node.name in ("RNN", "GRU", "LSTM"):  # it ignores the lengths and most attributes
        wide = [at.astype(np.float32) if at is not None and at.itemsize == 2 else at for at in inputs]
        results = step_by_step(node.name, node.attributes, wide)[: len(node.outputs)]
        return [result.astype(inputs[0].dtype) for result in results]
    if node.name in ("Softmax", "LogSoftmax", "Hardmax") and node.opset < 13:  # all axes from `axis` on
        (x,), axis = inputs, node.attributes.get("axis", 1)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return [run(evolve(node, opsets={"": 13}, encoded=()), [rows])[0].reshape(x.shape)]
    if node.name == "RoiAlign" and node.opset < 16:  # the default changed
        mode = helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        node = evolve(node, opsets={"": 16}, encoded=(*node.encoded, mode.SerializeToString()))
    if node.name == "BatchNormalization" and 9 <= node.opset < 14 and len(node.outputs) == 1:  # not in training
        node = evolve(node, opsets={"": 14})
    return run(node, inputs)


def _faulty_parts(node: OnnxNode, inputs: Sequence[Any]) -> list[str]:
    attributes, found = node.attributes, dict[str, object]()
    if node.name == "MaxPool":
        found = {"indices": len(node.outputs) > 1, "auto_pad": attributes.get("auto_pad", "NOTSET") != "NOTSET"}
    elif node.name == "ConvTranspose":
        found = {"groups": attributes.get("group", 1) > 1}
    return [name for name, is_there in found.items() if is_there]
