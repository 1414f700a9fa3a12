"""The poolings that oneDNN lacks or runs slowly: ceil mode with the padding counted, and dilation."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from itertools import product

import numpy as np
from attrs import evolve

from pdlib.cpu.adapters.arithmetic import chain
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.recipe import Recipe, Value
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.window import Window
from pdlib.errors import UnimplementedError

_LOWEST = np.finfo(np.float32).min  # where oneDNN starts a maximum


def pooling_kernel(request: Request, op: Pooling) -> Kernel:
    """Both passes, with the channels innermost."""
    forward = (request.forward or request).mds
    recipe, sizes = Recipe(request, forward["src"].channels_last().tag), forward["src"].shape[2:]
    src, dst = (recipe[name if request.is_fwd else f"diff_{name}"] for name in ("src", "dst"))
    if max(op.window.dilations) > 1:
        (_dilated_max if op.algorithm == "max" else _dilated_average)(recipe, op, src, dst)
    elif op.has_partial_divisor(sizes):
        _partial_average(recipe, op, src, dst)
    else:
        raise UnimplementedError("it covers only dilation, and ceil mode with the padding counted")
    return recipe.kernel()


def _divisors(op: Pooling, sizes: Shape) -> Array:
    """For each window, its taps on the input and, where that counts, on the padding that was asked for."""
    window, is_counted = op.window, op.algorithm == "avg_include_padding"
    counts = []
    for axis, taps in enumerate(op.full_window(sizes).taps(sizes)):
        low, high = (-window.before[axis], window.after[axis]) if is_counted else (0, 0)
        counts.append(((low <= taps) & (taps < sizes[axis] + high)).sum(axis=1))
    return np.expand_dims(np.maximum(reduce(np.multiply.outer, counts), 1), (0, 1))


def _partial_average(recipe: Recipe, op: Pooling, src: Value, dst: Value) -> None:
    """Average over the input alone, which oneDNN can, then correct the divisor if there is padding to count."""
    sizes, inner = src.md.shape[2:], evolve(op, algorithm="avg_exclude_padding")
    factors = _divisors(inner, sizes) / _divisors(op, sizes)
    steps = [("mul", recipe.constant(factors))] if (factors != 1).any() else []
    if recipe.request.is_fwd:
        recipe.run(inner, src=src, dst=dst)
        chain(recipe, dst, *steps, out=dst)
    else:
        recipe.run_backward(inner, {"src": src.md}, diff_dst=chain(recipe, dst, *steps) if steps else dst, diff_src=src)


def _dilated_average(recipe: Recipe, op: Pooling, src: Value, dst: Value) -> None:
    sizes = src.md.shape[2:]
    taps, divisors = list(_taps(op.full_window(sizes), sizes)), recipe.constant(_divisors(op, sizes))

    def gather(src: Array, dst: Array) -> None:
        dst.fill(0)
        for _, inputs, outputs in taps:
            dst[outputs] += src[inputs]

    def scatter(src: Array, dst: Array) -> None:
        src.fill(0)
        for _, inputs, outputs in taps:
            src[inputs] += dst[outputs]

    if recipe.request.is_fwd:
        recipe.numpy(gather, src=src, dst=dst)
        chain(recipe, dst, ("div", divisors), out=dst)
    else:
        recipe.numpy(scatter, src=src, dst=chain(recipe, dst, ("div", divisors)))


def _dilated_max(recipe: Recipe, op: Pooling, src: Value, dst: Value) -> None:
    """The workspace holds the number of the first tap that gave each maximum, counted from the last tap."""
    request, sizes = recipe.request, src.md.shape[2:]
    taps = list(_taps(op.full_window(sizes), sizes))
    if request.is_fwd:
        recipe.numpy(partial(_maxima, taps), src=src, dst=dst)
    if request.prop_kind == "forward_inference":
        return
    md = MemoryDesc(dst.md.shape, "u8" if math.prod(op.window.kernel) < 256 else "s32").channels_last()
    workspace = workspace_md(request, "pdlib:pooling", {"src": src.md}, md.nbytes)
    if not request.is_fwd and recipe.mds.get("workspace") != workspace:
        raise UnimplementedError("another implementation wrote the workspace")
    winners = evolve(recipe.argument("workspace", workspace), md=md)
    recipe.numpy(partial(_find_winners if request.is_fwd else _route, taps), src=src, dst=dst, winners=winners)


_Tap = tuple[int, tuple[slice, ...], tuple[slice, ...]]


def _taps(window: Window, sizes: Shape) -> Iterator[_Tap]:
    """For each tap of the kernel that meets the input: a falling number, what it reads, and the windows it is in."""
    axes = []
    for positions, size, stride in zip(window.taps(sizes), sizes, window.strides, strict=True):
        inside = [(tap, np.flatnonzero((tap >= 0) & (tap < size))) for tap in positions.T]
        axes.append([(slice(tap[i[0]], tap[i[-1]] + 1, stride), slice(i[0], i[-1] + 1)) for tap, i in inside if i.size])
    count, whole = math.prod(map(len, axes)), (slice(None), slice(None))
    for index, tap in enumerate(product(*axes)):
        inputs, outputs = zip(*tap, strict=True)
        yield count - index, whole + inputs, whole + outputs


def _maxima(taps: list[_Tap], src: Array, dst: Array) -> None:
    dst.fill(_LOWEST)
    for _, inputs, outputs in taps:
        np.fmax(dst[outputs], src[inputs], out=dst[outputs])


def _find_winners(taps: list[_Tap], src: Array, dst: Array, winners: Array) -> None:
    winners.fill(0)
    for number, inputs, outputs in taps:
        np.maximum(winners[outputs], (src[inputs] == dst[outputs]) * winners.dtype.type(number), out=winners[outputs])


def _route(taps: list[_Tap], src: Array, dst: Array, winners: Array) -> None:
    src.fill(0)
    for number, inputs, outputs in taps:
        # Masking the bits takes no branch, and unlike a product of floats it keeps an inf to its own tap.
        src[inputs] += (dst[outputs].view(np.int32) * (winners[outputs] == number)).view(np.float32)
