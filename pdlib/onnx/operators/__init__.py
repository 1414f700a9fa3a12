"""ONNX's operators as a table over pdlib's own ops. Importing a file adds its rules."""

from pdlib.onnx.operators import (
    casts,
    elementwise,
    indexing,
    layers,
    quantised,
    recurrent,
    reductions,
    resize,
    shapes,
    transformers,
    windows,
)
from pdlib.onnx.operators.table import RULES, Declined

__all__ = [
    "RULES",
    "Declined",
    "casts",
    "elementwise",
    "indexing",
    "layers",
    "quantised",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "transformers",
    "windows",
]
