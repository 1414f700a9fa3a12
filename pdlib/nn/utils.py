"""Tools for the gradients that `backward` returns."""

import math
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from pdlib.desc.checks import flag, real
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.nn.functional.norms import norm_of
from pdlib.nn.whole_model import is_ready, run_as_plan
from pdlib.tracing.arrays import F32, as_f32
from pdlib.tracing.traced import Traced

__all__ = ["clip_grad_norm_"]


def clip_grad_norm_(
    grads: MutableMapping[str, Any], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> float:
    """Scale the entries of `grads` so that their joint norm is at most `max_norm`. Returns the norm that they had."""
    if not isinstance(grads, MutableMapping):
        raise ArgumentError(f"grads: expected the dict of gradients from `backward`, got {type(grads).__name__}")
    limit, order = np.array(real("max_norm", max_norm, 0), F32), real("norm_type", norm_type, math.ulp(0))
    arrays = [gradient if is_ready(gradient) else as_f32(name, gradient) for name, gradient in grads.items()]
    norm, *clipped = run_as_plan(_clipped, [limit, *arrays], order)
    if flag("error_if_nonfinite", error_if_nonfinite) and not math.isfinite(norm):
        raise ArgumentError(f"grads: expected a finite norm, got {norm}")
    grads.update(zip(list(grads), clipped, strict=True))
    return float(norm)


def _clipped(arrays: Sequence[Any], order: float) -> tuple[Any, ...]:
    limit, *gradients = arrays
    norms = [norm_of(gradient.reshape(-1).value, order, 0) for gradient in gradients if gradient.size]
    norm: Any = Traced(norm_of(ops.concatenate(norms or [ops.filled((1,))]), order, 0))
    factor = np.minimum(limit / (norm + 1e-6), 1)
    return norm.reshape(()), *((gradient.reshape(-1) * factor).reshape(gradient.shape) for gradient in gradients)
