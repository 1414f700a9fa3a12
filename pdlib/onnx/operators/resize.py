"""Resize and Upsample: oneDNN's resampling where it means the same, and otherwise a few taps along each axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.resampling import Resampling
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.sizes import same
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import Tensor

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """An axis that goes from `size` to `count` elements. `scale` is None where it is just their ratio."""

    axis: int
    size: int
    count: int  # type: ignore[assignment]
    scale: float | None

    @classmethod
    def scaled(cls, axis: int, size: int, scale: float) -> "_Axis":
        if scale == int(scale):
            return cls(axis, size, size * int(scale), None)
        return cls(axis, size, int(np.float32(scale) * np.float32(int(size))), scale)

    def positions(self, transformation: str) -> tuple[Array, float]:
        """Where in the input each output lies, and the scale."""
        size, count = int(self.size), int(self.count)
        scale, at = self.scale or count / max(size, 1), np.arange(count, dtype=np.float64)
        exact = size * scale if self.scale else count
        centres = (at + 0.5) / scale - 0.5 if self.scale else (at + 0.5) * size / max(count, 1) - 0.5
        return {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + size / 2 * (1 - count / (exact or 1)),
            "pytorch_half_pixel": centres if count > 1 else at,
            "align_corners": at * (size - 1) / (count - 1) if count > 1 else at,
            "asymmetric": at / scale if self.scale else at * size / max(count, 1),
            "tf_half_pixel_for_nn": centres + 0.5,
        }[transformation], scale


def _cubic(distance: Array, a: float) -> Array:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolated(value: Value, axis: int, at: Array, cubic: float | None, width: float, excludes: bool) -> Value:
    """A weighted sum of the elements around each position. `width` stretches the filter."""
    size, reach = int(value.shape[axis]), math.ceil(width * (1 if cubic is None else 2))
    taps = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(taps - at[:, None]) / width
    weights = np.maximum(1 - distance, 0) if cubic is None else _cubic(distance, cubic)
    weights = weights * ((taps >= 0) & (taps < size)) if excludes else weights
    weights = (weights / weights.sum(1, keepdims=True)).reshape(*taps.shape, *[1] * (value.ndim - axis - 1))
    taken = ops.take(value, ops.constant(taps.clip(0, size - 1).astype(np.int64)), axis)
    return ops.reduce("sum", ops.elementwise("mul", taken, ops.constant(weights.astype(np.float32))), axis + 1)


def _resampled(x: Tensor, changed: Sequence[_Axis], mode: str, transformation: str, rounding: str) -> Value | None:
    """By oneDNN, which keeps the sizes symbolic."""
    if not x.is_float or not 3 <= x.ndim <= 5 or any(at.axis < 2 or at.scale or at.size < 1 for at in changed):
        return None
    if mode == "linear":
        fits = transformation in ("half_pixel", "pytorch_half_pixel") and all(at.count > 1 for at in changed)
    else:
        repeats = (transformation, rounding) in [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")]
        fits = mode == "nearest" and repeats and all(at.count % at.size == 0 for at in changed)
    counts = {at.axis: at.count for at in changed}
    shape = tuple(counts.get(axis, size) for axis, size in enumerate(x.shape))
    return ops.primitive(Resampling(mode), {"src": x.value}, dst=shape)["dst"] if fits else None


def _targets(x: Tensor, axes: Sequence[int], scales: Sequence[float], sizes: Tensor | None, policy: str) -> list[_Axis]:
    if scales:
        return [_Axis.scaled(axis, x.shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    counts = dict(zip(axes, sizes.items() if sizes else (), strict=True))
    if policy == "stretch":
        return [_Axis(axis, x.shape[axis], count, None) for axis, count in counts.items()]
    ratios = [int(count) / int(x.shape[axis]) for axis, count in counts.items()]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Axis(axis, x.shape[axis], int(int(x.shape[axis]) * scale + 0.5), scale) for axis in axes]


@rule("Resize", "Upsample")
def resize(
    x: Tensor,
    second: Tensor | None = None,
    third: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    scales: Any = (),
    opset: int,
) -> Value:
    transformation, given = (coordinate_transformation_mode, third) if opset >= 11 else ("asymmetric", second)
    require(transformation != "tf_crop_and_resize" and (x.is_float or mode == "nearest"))
    scales = given.items() if given and math.prod(given.shape) else scales
    targets = _targets(x, [axis % x.ndim for axis in axes or range(x.ndim)], scales, sizes, keep_aspect_ratio_policy)
    changed = [at for at in targets if at.scale or not (same(at.size, at.count) or at.size == at.count)]
    rounding, value = nearest_mode if opset >= 11 else "floor", x.value
    if not antialias and changed and (resampled := _resampled(x, changed, mode, transformation, rounding)):
        return resampled
    for target in changed:
        at, scale = target.positions(transformation)
        if mode == "nearest":
            picks = _ROUNDINGS["ceil" if opset < 11 and scale < 1 else rounding](at).clip(0, int(target.size) - 1)
            value = ops.take(value, ops.constant(picks.astype(np.int64)), target.axis)
        else:
            cubic, width = cubic_coeff_a if mode == "cubic" else None, max(1 / scale, 1) if antialias else 1
            value = _interpolated(value, target.axis, at, cubic, width, bool(exclude_outside))
    return value
