"""The kinds that only move elements, of any type: concat, assemble, and reorders of the types that oneDNN lacks."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from pdlib.cpu.adapters.expressions import evaluate, stored
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import cast, number, source
from pdlib.desc.array_ops.views import Assemble
from pdlib.desc.dtypes import ONEDNN_TYPES
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.kinds.variadic import Concat
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def copy(recipe: Recipe, src: Placed, dst: Placed) -> None:
    """Copy between plain layouts. `src` may broadcast."""
    evaluate(recipe, _copying(src.md.data_type, dst.md.data_type), [src], [dst])


def clear(recipe: Recipe, dst: Placed) -> None:
    """Fill a plain tensor with zeros."""
    evaluate(recipe, _clearing(dst.md.data_type), [], [dst])


@cache
def _copying(src_type: str, dst_type: str) -> Expression:
    return Expression(1, (stored(source(0, src_type), dst_type),))


@cache
def _clearing(data_type: str) -> Expression:
    return Expression(0, (number(0, data_type),))


@cache
def _adding(src_type: str, dst_type: str) -> Expression:
    return Expression(2, (cast(source(0, src_type), dst_type) + source(1, dst_type),))


def reorder_kernel(request: Request, op: Reorder) -> Kernel:
    """A plain copy where either side has a type of graphs alone."""
    if all(md.data_type in ONEDNN_TYPES for md in request.mds.values()) or request.attr.changes_values:
        raise UnimplementedError("it covers only plain copies of the types that oneDNN lacks")
    recipe = Recipe(request, takes_strides=True)
    copy(recipe, recipe["src"], recipe["dst"])
    return recipe.kernel()


def concat_kernel(request: Request, op: Concat) -> Kernel:
    """Each source that has elements is copied into its slice of dst."""
    recipe = Recipe(request, takes_strides=True)
    for name, place in concat_slices(recipe, op):
        copy(recipe, recipe[name], place)
    return recipe.kernel()


def concat_slices(recipe: Recipe, op: Concat) -> Iterator[tuple[str, Placed]]:
    """The name of each source that has elements, with its slice of dst."""
    dst = recipe["dst"]
    starts = [0] * dst.md.ndim
    for name in op.sources:
        md = recipe.mds[name]
        if md.size:
            yield name, dst.box(tuple(starts), md.shape)
        starts[op.axis] += md.shape[op.axis]


def assemble_kernel(request: Request, op: Assemble) -> Kernel:
    """Zeros, to which each source is added. Boxes that lie apart are copied, and need no zeros if they fill dst."""
    recipe = Recipe(request, takes_strides=True)
    dst = recipe["dst"]
    pieces, spans = [], []
    for name, starts, steps in zip(op.sources, op.starts, op.steps, strict=True):
        src = recipe[name]
        if src.md.size:
            pieces.append((src, dst.box(starts, src.md.shape, steps)))
            axes = zip(starts, src.md.shape, steps, strict=True)
            spans.append([(start, start + (size - 1) * step) for start, size, step in axes])
    are_apart = any(map(_are_apart, zip(*spans, strict=True)))
    if not are_apart or sum(src.md.size for src, _ in pieces) < dst.md.size:
        clear(recipe, dst)
    for src, place in pieces:
        if are_apart:
            copy(recipe, src, place)
        else:
            evaluate(recipe, _adding(src.md.data_type, dst.md.data_type), [src, place], [place])
    return recipe.kernel()


def _are_apart(spans: Sequence[tuple[int, int]]) -> bool:
    """Whether no two of these (first, last) positions along one axis overlap."""
    return all(last < first for (_, last), (first, _) in pairwise(sorted(spans)))
