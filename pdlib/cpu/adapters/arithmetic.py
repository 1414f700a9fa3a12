"""Element-wise chains and reductions for recipes, on f32 values in any axis order.

oneDNN is fast for a few patterns of broadcast or reduced axes. Taking the axes in memory order and merging the
neighbours that are treated alike brings nearly every request to one of those patterns. NumPy does the rest.
"""

import math
from collections.abc import Collection, Sequence
from itertools import groupby

import numpy as np

from pdlib.cpu.onednn.faults import LONGEST_SUM
from pdlib.cpu.onednn.kernels import fast_onednn_kernel
from pdlib.cpu.recipe import Recipe, Value
from pdlib.desc import post_ops
from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.binary import Binary
from pdlib.desc.kinds.eltwise import Eltwise
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.reduction import Reduction
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Op
from pdlib.desc.request import forward_request

Step = post_ops.Eltwise | tuple[str, Value]

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


def linear(alpha: float, beta: float = 0.0) -> post_ops.Eltwise:
    """The step `alpha * x + beta`."""
    return post_ops.Eltwise("linear", alpha, beta)


def chain(recipe: Recipe, x: Value, *steps: Step, out: Value | None = None) -> Value:
    """`x` after each step: a function, or a binary algorithm with an operand that broadcasts to `x`.

    `out` is written last, so it may be `x` or an operand.
    """
    x = _like(recipe, x, out or x)
    out = out or recipe.temporary(x.md)
    steps = tuple((step[0], _like(recipe, step[1], x)) if isinstance(step, tuple) else step for step in steps)
    if not steps:
        return out if out.home == x.home else recipe.copy(x, out)
    if _fused(recipe, x, steps, out):
        return out
    if len(steps) > 1:
        return chain(recipe, chain(recipe, x, steps[0]), *steps[1:], out=out)
    if isinstance(steps[0], tuple):
        ufunc = UFUNCS[steps[0][0]]
        recipe.numpy(lambda x, y, out: ufunc(x, y, out=out), x=x, y=steps[0][1], out=out)
    else:
        recipe.run(Eltwise(steps[0]), src=x, dst=out)
    return out


def _like(recipe: Recipe, value: Value, model: Value) -> Value:
    """`value` as dense f32, with its axes in the order of `model`."""
    tag = model.md.channels_last().tag if model.md.blocks else model.md.tag
    return recipe.converted(value, MemoryDesc(value.md.shape).with_format(tag))


def _merged(md: MemoryDesc, shapes: Sequence[Shape]) -> list[Shape]:
    """`shapes`, which broadcast to `md`, in its memory order and with as few axes as tell them apart."""
    axes = [axis for axis in md.tag.order if md.shape[axis] > 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [shape[axis] > 1 for shape in shapes])] or [[]]
    return [tuple(math.prod(shape[axis] for axis in run) for run in runs) for shape in shapes]


def _fused(recipe: Recipe, x: Value, steps: Sequence[Step], out: Value) -> bool:
    """Add the whole chain as one binary primitive with post-ops, if there is a fast one."""
    if not isinstance(steps[0], tuple):
        if len(steps) == 1:
            return False
        # Only binary takes post-ops at speed.
        steps = [("mul", recipe.constant(np.ones((1,) * x.md.ndim))), *steps]
    if len(steps) > 16:
        return False
    operands = {f"src_{index}": step[1] for index, step in enumerate(steps, 1) if isinstance(step, tuple)}
    values = {"src_0": x, "dst": out, **operands}
    shapes = _merged(x.md, [value.md.shape for value in values.values()])
    for lead in [(), (1,)][: max(0, min(2, 4 - len(shapes[0])))]:
        views = {name: value.view(*lead, *shape) for (name, value), shape in zip(values.items(), shapes, strict=True)}
        first, *rest = (
            post_ops.Binary(step[0], views[f"src_{index}"].md, f"src_{index}") if isinstance(step, tuple) else step
            for index, step in enumerate(steps, 1)
        )
        if _add_if_fast(recipe, Binary(first.algorithm), views, Attr(post_ops=rest)):
            return True
    return False


def _add_if_fast(recipe: Recipe, op: Op, values: dict[str, Value], attr: Attr | None = None) -> bool:
    tensors = {name: value.md for name, value in values.items() if op.tensor(name)}
    if kernel := fast_onednn_kernel(forward_request(op, "forward_inference", tensors, attr)):
        recipe.add(kernel, **values)
    return kernel is not None


def reduce(recipe: Recipe, algorithm: str, x: Value, axes: Collection[int], out: Value | None = None) -> Value:
    """The "sum", "mean", "mul", "max" or "min" of `x` over `axes`. `out` has its axes in the order of `x`."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.md.shape))
    out = out or recipe.temporary(MemoryDesc(shape).with_format(x.md.tag))
    full, kept = _merged(x.md, [x.md.shape, shape])
    # The longest run goes first, which leaves the least for the others.
    runs = sorted((run for run in range(len(full)) if full[run] != kept[run]), key=lambda run: -full[run])
    sizes = list(full)
    for run in runs:
        outer, count, inner = math.prod(sizes[:run]), sizes[run], math.prod(sizes[run + 1 :])
        sizes[run] = 1
        result = out if run == runs[-1] else recipe.temporary(MemoryDesc(sizes).plain())
        _reduce_middle(recipe, algorithm, x.view(outer, count, inner), result.view(outer, 1, inner))
        x = result
    return out if runs else recipe.copy(x, out)


def _reduce_middle(recipe: Recipe, algorithm: str, x: Value, out: Value) -> None:
    outer, count, inner = x.md.shape
    parts = next(size for size in range(math.isqrt(count), 0, -1) if count % size == 0) if count > LONGEST_SUM else 1
    if parts > 1:
        # Two short runs keep more digits than a long one, and give every thread a share.
        partial = recipe.temporary(MemoryDesc((outer * parts, 1, inner)).plain())
        _reduce_middle(recipe, algorithm, x.view(outer * parts, count // parts, inner), partial)
        _reduce_middle(recipe, algorithm, partial.view(outer, parts, inner), out)
        return
    if inner == 1:
        values = {"src": x.view(outer, count), "dst": out.view(outer, 1)}
        if _add_if_fast(recipe, Reduction(algorithm, (1,)), values):
            return
    elif algorithm in ("sum", "mean"):
        row = recipe.constant(np.full((1, 1, count), 1 if algorithm == "sum" else 1 / count))
        if _add_if_fast(recipe, Matmul(), {"src": row, "weights": x, "dst": out}):
            return
    function = getattr(np, "prod" if algorithm == "mul" else algorithm)
    recipe.numpy(lambda x, out: function(x, axis=1, out=out, keepdims=True), x=x, out=out)
