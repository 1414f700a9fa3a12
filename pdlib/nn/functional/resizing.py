"""Padding and interpolation. Positions are ratios of integers, so no rounding ever picks a neighbour."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from pdlib.desc.array_ops.terms import Term, call, cast, index, where
from pdlib.desc.checks import MAX_DIM, expect_ndim, flag, integer, one_of, real
from pdlib.desc.kinds.resampling import Resampling
from pdlib.errors import ArgumentError, ShapeError, UnimplementedError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import Symbolic, hint, same
from pdlib.nn.functional.windows import PADDING_MODES, adaptive_avg_pool, expect_pixels
from pdlib.nn.functional.wrapping import Exact, on_arrays
from pdlib.tracing.size import size_of, sizes_of
from pdlib.tracing.traced import Traced, value_of

# The number of axes that a mode wants, if it wants one.
MODES = {"nearest": 0, "nearest-exact": 0, "area": 0, "linear": 3, "bilinear": 4, "trilinear": 5, "bicubic": 4}
_CUBIC = -0.75  # the slope of the cubic kernel at distance 1
_LARGEST_DENOMINATOR = 10**6  # of a scale factor


@on_arrays
def pad(input: Exact, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    """Pad by (before, after) pairs, from the last axis backwards. A negative width crops.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    one_of("mode", mode, ("constant", "reflect", "replicate", "circular"))
    flat: list[Any] = [size if type(size) is Symbolic else integer("pad", size, -MAX_DIM) for size in sizes_of(pad)]
    if len(flat) % 2 or len(flat) > 2 * input.ndim:
        raise ShapeError(f"pad: expected pairs for at most {input.ndim} axes, got {pad!r}")
    if value and mode != "constant":
        raise ArgumentError(f"value: expected None with mode={mode!r}, got {value!r}")
    widths = [(0, 0)] * (input.ndim - len(flat) // 2) + list(zip(flat[-2::-2], flat[::-2], strict=True))
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "constant":
        return _cropped(value_of(np.pad(Traced(input), added, constant_values=value or 0)), widths)
    if mode == "circular":
        return ops.pad_with_own(_cropped(input, widths), added, "wrap", "input")
    return _cropped(ops.pad_with_own(input, added, str(PADDING_MODES[mode]), "input"), widths)


def _cropped(x: Value, widths: Sequence[tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(widths):
        start, cut = max(-before, 0), max(-before, 0) + max(-after, 0)
        if cut > x.shape[axis]:
            raise ShapeError(f"pad: expected to crop at most {x.shape[axis]} along axis {axis}, got {cut}")
        x = ops.narrow(x, axis, start, x.shape[axis] - cut)
    return x


@on_arrays
def interpolate(
    input: Value,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """Resize the spatial axes of (N, C, ...) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    """
    ndim = MODES[one_of("mode", mode, MODES)]
    expect_ndim("input", input.shape, ndim or 3, ndim or 5)
    expect_pixels(input)
    if flag("antialias", antialias):
        raise UnimplementedError('antialias: expected False, got True. mode="area" shrinks without aliasing')
    if align_corners is not None and not ndim:
        raise ArgumentError(f"align_corners: expected None with mode={mode!r}, got {align_corners!r}")
    is_aligned, sizes = flag("align_corners", align_corners or False), input.shape[2:]
    counts, steps = _targets(sizes, size, scale_factor)
    if flag("recompute_scale_factor", recompute_scale_factor or False):
        steps = list(zip(sizes, counts, strict=True))
    if mode == "area":
        return value_of(adaptive_avg_pool(Traced(input), tuple(counts), rank=len(sizes)))
    factors = [hint(outputs) // hint(inputs) for inputs, outputs in steps]
    if all(same(inputs * factor, outputs) for (inputs, outputs), factor in zip(steps, factors, strict=True)):
        if not ndim:
            return _repeated(input, factors)
        if mode != "bicubic" and not is_aligned:
            return ops.primitive(Resampling("linear"), {"src": input}, dst=(*input.shape[:2], *counts))["dst"]
    for axis in reversed(range(len(sizes))):  # the last first: single elements are the dearest to gather
        input = _resized(input, axis + 2, counts[axis], steps[axis], mode, is_aligned)
    return input


def _targets(sizes: Sequence[int], size: Any, scale_factor: Any) -> tuple[list[int], list[tuple[int, int]]]:
    """For each axis the new size, and the ratio of input pixels to output pixels."""
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"size: expected either it or scale_factor, got {size!r} and {scale_factor!r}")
    name, given = ("scale_factor", scale_factor) if size is None else ("size", size)
    each = given if isinstance(given, tuple) else (given,) * len(sizes)
    if len(each) != len(sizes):
        raise ShapeError(f"{name}: expected one number, or one for each of {len(sizes)} spatial axes, got {given!r}")
    if size is None:
        ratios = [Fraction(real(name, item, 0, MAX_DIM)).limit_denominator(_LARGEST_DENOMINATOR) for item in each]
        steps = [(ratio.denominator, ratio.numerator) for ratio in ratios]
        counts = [old * outputs // inputs for old, (inputs, outputs) in zip(sizes, steps, strict=True)]
    else:
        counts = [checked_size(name, size_of(item)) for item in each]
        steps = list(zip(sizes, counts, strict=True))
    if 0 in counts:
        raise ShapeError(f"{name}: expected a result that is not empty, got {given!r} for sizes {tuple(sizes)}")
    return counts, steps


def _repeated(x: Value, factors: Sequence[int]) -> Value:
    leading, pairs = x.shape[:2], list(zip(x.shape[2:], factors, strict=True))
    spread = ops.reshape(x, (*leading, *(item for size, _ in pairs for item in (size, 1))))
    stretched = ops.broadcast_to(spread, (*leading, *(item for pair in pairs for item in pair)))
    return ops.reshape(stretched, (*leading, *(size * factor for size, factor in pairs)))


def _resized(x: Value, axis: int, count: int, step: tuple[int, int], mode: str, is_aligned: bool) -> Value:
    """`x` with `count` pixels along `axis`, each a weighted sum of a few neighbours."""
    scalars = [ops.extent(size) for size in (x.shape[axis], count, *step)]

    def position(size: Term, count: Term, inputs: Term, outputs: Term) -> tuple[Term, Term]:
        """Where in the input an output pixel lies, as a numerator and a denominator."""
        if is_aligned:
            return index(0) * (size - 1), call("maximum", count - 1, 1)
        if not MODES[mode]:
            return (2 * index(0) + int(mode == "nearest-exact")) * inputs, 2 * outputs
        centre = (2 * index(0) + 1) * inputs - outputs
        if mode != "bicubic":  # PyTorch copies an axis that keeps its size, whatever the scale factor
            centre = where(call("eq", size, count), 2 * outputs * index(0), call("maximum", centre, 0))
        return centre, 2 * outputs

    def neighbour(offset: int, *sizes: Term) -> Term:
        return call("clip", call("floor_divide", *position(*sizes)) + offset, 0, sizes[0] - 1)

    def weight(offset: int, *sizes: Term) -> Term:
        numerator, denominator = position(*sizes)
        gap = call("abs", call("mod", numerator, denominator) - offset * denominator)
        distance = cast(gap, "f32") / cast(denominator, "f32")
        if mode != "bicubic":
            return 1 - distance
        if offset in (0, 1):
            return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
        return _CUBIC * (distance - 1) * (distance - 2) * (distance - 2)

    def tap(offset: int) -> Value:
        return ops.take(x, ops.compute(partial(neighbour, offset), *scalars, shape=(count,)), axis)

    if not MODES[mode]:
        return tap(0)
    along, offsets = (count, *[1] * (x.ndim - axis - 1)), range(-1, 3) if mode == "bicubic" else range(2)
    weights = {at: ops.reshape(ops.compute(partial(weight, at), *scalars, shape=(count,)), along) for at in offsets}
    return reduce(partial(ops.elementwise, "add"), (ops.elementwise("mul", tap(at), weights[at]) for at in offsets))
