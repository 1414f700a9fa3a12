"""int8 in one call."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

from pdlib.errors import ArgumentError
from pdlib.nn.module import Module
from pdlib.plan.calibration import calibrate

Model = TypeVar("Model", bound=Module)


def quantize(model: Model, samples: Any) -> Model:
    """A copy of `model` whose linear and convolution layers compute in int8.

    `samples` is one batch of typical input as an array, or an iterable of batches, each an array or a tuple of
    arguments. They set the range of each layer's input; values outside it are clamped.
    """
    if not isinstance(model, Module):
        raise ArgumentError(f"model: expected an nn.Module, got {type(model).__name__}")
    if not isinstance(samples, Iterable):
        raise ArgumentError(f"samples: expected an array or an iterable of batches, got {type(samples).__name__}")
    quantised, batches = copy.deepcopy(model), [samples] if hasattr(samples, "shape") else samples
    quantised._int8_ranges = calibrate(quantised, (batch if type(batch) is tuple else (batch,) for batch in batches))
    return quantised
