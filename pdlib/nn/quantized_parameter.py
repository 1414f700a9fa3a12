"""Weights that are held in int8."""

import math
from typing import Any

import numpy as np

from pdlib.desc.array_ops.views import Transpose
from pdlib.desc.dtypes import Array
from pdlib.graph.constants import Derived, Stored
from pdlib.graph.passes.fold import Folded
from pdlib.graph.passes.schemes import ROWS, Scheme, balanced_codes, channel_codes, channel_steps, name_of
from pdlib.plan.calibration import Layer
from pdlib.plan.coded import Coded
from pdlib.tracing.parameter import Parameter


class QuantizedParameter(Parameter):
    """A parameter whose values are int8 `codes` times `factors` that broadcast to them. It holds nothing else.

    It reads as float32. Once it is assigned other values, it holds them as any parameter does.
    """

    __module__ = "pdlib"  # where pickles find it

    def __init__(self, codes: Array, *factors: Array) -> None:
        super().__init__(np.empty(0, np.float32))
        self.state = Coded(codes, *factors)

    def __reduce__(self) -> tuple[Any, ...]:
        state, (_, arguments, attributes) = self.state, super().__reduce__()
        if isinstance(state, Coded):
            return type(self), (state.codes.array, *state.factors), attributes
        return Parameter, arguments, attributes


def rounded(parameter: Stored, layer: Layer, scheme: Scheme) -> QuantizedParameter | None:
    """`parameter` as the plans of `scheme` round it, so that they find the same codes. None if that is not plain."""
    weights = parameter.state.array
    if weights.dtype != np.float32 or weights.ndim < 2:
        return None
    is_turned = not layer.is_table and _is_transposed(layer)
    matrix = weights.T if is_turned else weights
    depth = math.prod(matrix.shape[1:])
    if not layer.is_table and depth * layer.node.output.shape[1] != math.prod(layer.node.inputs["weights"].shape):
        return None
    factors = [scheme[1].state.array.reshape(1, *matrix.shape[1:])] if name_of(scheme) == ROWS else []
    matrix = matrix / factors[0] if factors else matrix
    codes = balanced_codes(matrix) if matrix.ndim > 2 and not layer.is_table else channel_codes(matrix)
    parts = codes, channel_steps(matrix), *factors
    result = QuantizedParameter(*(np.ascontiguousarray(part.T if is_turned else part) for part in parts))
    assert isinstance(parameter, Parameter)
    result.requires_grad, result.is_buffer = parameter.requires_grad, parameter.is_buffer
    return result


def _is_transposed(layer: Layer) -> bool:
    source, is_transposed = layer.node.inputs["weights"].source, False
    while isinstance(source, Derived):
        is_transposed ^= isinstance(source.function, Folded) and source.function.op == Transpose((1, 0))
        source = source.sources[0]
    return is_transposed
