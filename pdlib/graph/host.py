"""The NumPy steps of plans. Each takes its scalars, then the array to write, then its inputs."""

import itertools
from typing import Any

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.desc.window import Window
from pdlib.errors import ArgumentError
from pdlib.graph.node import Slice

MAX_INDEXED = 2**24  # indices travel as f32, which counts exactly this far


def whole_numbers(name: str, values: Array, low: int, high: int) -> Array:
    """`values` as integers, which must lie from `low` to `high`."""
    is_valid = (values >= low) & (values <= high) & (values == np.floor(values))
    if not is_valid.all():
        raise ArgumentError(f"{name}: expected whole numbers from {low} to {high}, got {values[~is_valid][0]:g}")
    return values.astype(np.intp)


def take(axis: int, name: str, out: Array, values: Array, indices: Array) -> None:
    """Gather along `axis`."""
    # Already checked, and only the "raise" mode goes through a buffer.
    np.take(values, whole_numbers(name, indices, 0, values.shape[axis] - 1), axis, out, mode="clip")


def add_at(axis: int, out: Array, gradient: Array, indices: Array) -> None:
    """The gradient of `take`."""
    out.fill(0)
    where: Any = (*[slice(None)] * axis, indices.astype(np.intp))
    np.add.at(out, where, gradient)


def add_slices(slices: tuple[Slice, ...], out: Array, *gradients: Array) -> None:
    """The gradient of several slices of one value."""
    out.fill(0)
    for part, gradient in zip(slices, gradients, strict=True):
        part(out)[...] += gradient


def broadcast(out: Array, values: Array) -> None:
    """Stretch `values` over `out`."""
    out[...] = values


def logical(function: np.ufunc, out: Array, *masks: Array) -> None:
    """Combine masks."""
    function(*masks, out=out)


def keep_nan(out: Array, src: Array) -> None:
    """Mend an element-wise function."""
    if np.isnan(src.min(initial=0)):
        out[np.isnan(src)] = np.nan


def compare_nan(result: bool, out: Array, first: Array, second: Array) -> None:
    """Mend a comparison, some of which oneDNN makes true for NaN."""
    if np.isnan(first.min(initial=0)) or np.isnan(second.min(initial=0)):
        out[np.isnan(first) | np.isnan(second)] = result


def softmax_nan(axis: int, out: Array) -> None:
    """Mend a softmax: oneDNN leaves a NaN in one place where the whole row should have it."""
    if np.isnan(out.max(initial=0)):
        np.copyto(out, np.nan, where=np.isnan(out).any(axis, keepdims=True))


def max_pool_nan(window: Window, out: Array, src: Array) -> None:
    """Mend a max pooling, which skips NaN and stops short of -inf."""
    if src.min(initial=0) > -np.inf:
        return
    padded = np.pad(src, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)], constant_values=-np.inf)
    out.fill(-np.inf)
    for tap in itertools.product(*map(range, window.kernel)):
        axes = zip(tap, window.dilations, window.strides, out.shape[2:], strict=True)
        picks = (slice(at * gap, at * gap + step * (size - 1) + 1, step) for at, gap, step, size in axes)
        np.maximum(out, padded[(slice(None), slice(None), *picks)], out=out)
