"""Steps of a recipe that are `Expression` requests, written as formulas over named tensors."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from pdlib.cpu.adapters.post_op_terms import ending_of
from pdlib.cpu.kernel import choose
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.expression import Expression, compacted
from pdlib.desc.array_ops.terms import REDUCTIONS, Term, call, cast, rewritten, source, substituted
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, INT8
from pdlib.desc.request import Request

Terms = dict[str, Term]
# Takes a setting, and by name each tensor that is read, as f32. Returns at least the tensors that are written.
Formula = Callable[..., Terms]
Tensors = Mapping[str, Placed]
_Types = tuple[tuple[str, str], ...]

_LARGEST_S32 = 2**31 - 128  # that f32 can hold


def evaluate(recipe: Recipe, op: Expression, sources: Iterable[Placed], targets: Iterable[Placed]) -> None:
    """Add `op` as a step. Every tensor is plain, and all have one number of axes."""
    tensors = dict(zip(op.tensors, (*sources, *targets), strict=True))
    mds = {name: tensor.md for name, tensor in tensors.items()}
    recipe.add(choose(Request(op, "forward_inference", mds)), **tensors)


def compute(
    recipe: Recipe, formula: Formula, setting: Hashable, reads: Tensors, writes: Tensors, axes: Shape = ()
) -> None:
    """Add `formula` as a step, with its reductions over `axes`. It is called once for each setting and set of types."""
    op, used = _expression(formula, setting, _types(reads), _types(writes), axes)
    sources = list(reads.values())
    evaluate(recipe, op, [sources[position] for position in used], writes.values())


def compute_dst(recipe: Recipe, formula: Formula, setting: Hashable, reads: Tensors, axes: Shape = ()) -> None:
    """`compute` for "dst" alone, followed in the same step by the request's post-ops or epilogue and quantisation."""
    ending, dst = ending_of(recipe.request), recipe["dst"]
    operands = [recipe[name] for name in ending.operands]
    sources = [*reads.values(), *(_against(dst, operand, recipe.request.kind) for operand in operands)]
    last = ending.term, tuple(operand.md.data_type for operand in operands)
    op, used = _expression(formula, setting, _types(reads), _types({"dst": dst}), axes, last)
    evaluate(recipe, op, [sources[position] for position in used], [dst])


def _against(dst: Placed, operand: Placed, kind: str) -> Placed:
    """`operand` with the axes of dst. Only zero points by channel have fewer, and more than one element."""
    ndim = dst.md.ndim
    is_by_channel = operand.md.ndim < ndim and operand.md.size > 1
    return operand.spread((ndim - 1 if kind == "matmul" else 1) if is_by_channel else 0, ndim)


def arguments(recipe: Recipe) -> tuple[dict[str, Placed], dict[str, Placed]]:
    """The op's own tensors that the pass reads, and those that it writes."""
    request = recipe.request
    writes = {name: recipe[name] for name in request.writes}
    return {name: recipe[name] for name in request.mds if name not in writes and request.op.tensor(name)}, writes


def stored(term: Term, data_type: str) -> Term:
    """`term` as oneDNN stores it: into its integer types, rounded and clamped."""
    if data_type == term.data_type or data_type not in (*INT8, "s32"):
        return cast(term, data_type)
    limits = np.iinfo(DTYPES[data_type])
    return cast(call("rint", call("clip", cast(term, "f32"), limits.min, min(limits.max, _LARGEST_S32))), data_type)


def _types(tensors: Tensors) -> _Types:
    return tuple((name, tensor.md.data_type) for name, tensor in tensors.items())


@lru_cache(maxsize=1024)
def _expression(
    formula: Formula,
    setting: Hashable,
    reads: _Types,
    writes: _Types,
    axes: Shape,
    ending: tuple[Term, tuple[str, ...]] | None = None,
) -> tuple[Expression, list[int]]:
    inputs = {name: cast(source(position, data_type), "f32") for position, (name, data_type) in enumerate(reads)}
    terms = formula(setting, **inputs)
    if ending:
        operands = [source(position, data_type) for position, data_type in enumerate(ending[1], len(reads))]
        (terms["dst"],) = substituted([ending[0]], dict(enumerate([terms["dst"], *operands])))
    results = tuple(stored(terms[name], data_type) for name, data_type in writes)
    if not axes:
        results = rewritten(results, lambda term: term.arguments[0] if term.function in REDUCTIONS else term)
    return compacted(results, axes)
