"""Operators that no plan can hold, because the size of the result depends on the data. NumPy computes them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.errors import UnimplementedError
from pdlib.onnx import reference
from pdlib.onnx.graph import OnnxNode, printable


def _non_zero(x: Array) -> Array:
    """A single number has no axes, so its position has no parts."""
    return np.array(x.nonzero(), np.int64) if x.ndim else np.empty((0, int(bool(x))), np.int64)


IN_NUMPY: dict[str, Callable[..., Array]] = {"NonZero": _non_zero}


def evaluate(node: OnnxNode, inputs: Sequence[Any]) -> list[Any]:
    """The node's outputs for real inputs. What is not `IN_NUMPY` goes to `onnx.reference`."""
    if node.name in IN_NUMPY and len(inputs) == 1 and isinstance(inputs[0], np.ndarray):
        return [IN_NUMPY[node.name](*inputs)]
    if not reference.is_defined(node):
        raise UnimplementedError(f"{node.name}: this form of it is not supported, in the node {node.label!r}")
    return reference.evaluate(node, inputs)


def explanation(node: OnnxNode) -> str:
    """What computes the node."""
    library = "NumPy" if node.name in IN_NUMPY else "onnx.reference"
    return f"{node.label}: {printable(node.name)} runs through {library}, between plans"
