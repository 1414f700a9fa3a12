"""Which of a file's arrays are parameters, which are buffers, and which are constants."""

from collections.abc import Iterator

import numpy as np

from pdlib.desc.dtypes import DTYPES, Array
from pdlib.graph.constants import Stored
from pdlib.onnx.parser import Parser
from pdlib.onnx.tensor import F32, HELD, PLAIN_TYPES, SMALL
from pdlib.tracing.parameter import Parameter

# The positions of inputs that are settings of an operator, and of those that are statistics. Neither is learned.
_SETTINGS = {
    **dict.fromkeys(("Resize", "Upsample", "Clip", "Pad", "Dropout", "OneHot"), (1, 2, 3)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1, 2)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), (1, 2, 4, 5, 6, 7)),
}
_STATISTICS = {"BatchNormalization": (3, 4)}
_TAKE_FACTORS = ("Mul", "Div", "Pow", "Where")  # exporters store the numbers in formulas as initializers


class Initializer(Parameter):
    """A parameter that takes over an array without a copy. Quantised weights stay one byte each."""

    __module__ = "pdlib.onnx"  # where pickles find it

    def __init__(self, values: Array, requires_grad: bool = True) -> None:
        dtype = values.dtype if values.dtype in PLAIN_TYPES else DTYPES[HELD[values.dtype]]
        Stored.__init__(self, np.require(values, dtype, ["C", "A"]))
        self._requires_grad = requires_grad and dtype == F32
        self.is_buffer = not self._requires_grad


def initializers(parser: Parser) -> Iterator[tuple[str, Initializer]]:
    """The parameters and buffers, under their names in the file. The other arrays are constants."""
    settings, statistics = (
        {
            name
            for node in parser.nodes
            if node.name in table
            for position, name in enumerate(node.inputs)
            if position in table[node.name]
        }
        for table in (_SETTINGS, _STATISTICS)
    )
    in_layers = {name for node in parser.nodes if node.name not in _TAKE_FACTORS for name in node.inputs}
    for name, array in parser.arrays.items():
        is_number = not array.ndim or (array.size == 1 and name not in in_layers)
        is_weight = name in parser.initializers and HELD.get(array.dtype) == "f32" and not is_number
        if array.dtype in HELD and name not in settings and (is_weight or array.size > SMALL):
            yield name, Initializer(array, is_weight and name not in statistics)
