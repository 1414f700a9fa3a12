"""Turns work on constants into constants, which are computed when the weights change."""

import math
from collections.abc import Container

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.array_ops.views import Reshape, Transpose, View
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.kinds.variadic import Concat
from pdlib.graph import ops
from pdlib.graph.constants import Derived, Stored, derived, leaves
from pdlib.graph.node import Node, Value, size_fields
from pdlib.graph.rewriter import Replacement, Rule, Uses
from pdlib.graph.sizes import is_fixed

_DEEPEST = 100  # constants are evaluated by recursion
_FREE_ELEMENTS = 1024  # a folded value may be this much larger than what it is made from


@frozen
class Folded:
    """An op as a function of its input arrays."""

    op: ArrayOp | Concat
    shape: Shape
    data_type: str

    def __call__(self, *arrays: Array) -> Array:
        if isinstance(self.op, Concat):
            return np.concatenate(arrays, self.op.axis)
        if isinstance(self.op, View):
            return self.op.of(*arrays)
        result = np.empty(self.shape, DTYPES[self.data_type])
        self.op.reference(**dict(zip(self.op.tensors, (*arrays, result), strict=True)))
        return result


def folded(node: Node, changing: Container[Stored] = ()) -> Value | None:
    """The constant that `node` gives, unless it depends on the call or on an array that is `changing` at every step."""
    if not node.output.is_fixed:
        return None
    op, sources = node.op, [value.source for value in node.inputs.values() if value.source]
    if not sources or len(sources) < len(node.inputs) or not isinstance(op, ArrayOp | Concat) or "" not in op.passes:
        return None
    shape, data_type = node.output.type
    is_symbolic = not is_fixed(shape) or not all(_is_number(getattr(op, name)) for name in size_fields(op))
    if is_symbolic or len(node.outputs) > 1 or any(leaf in changing for source in sources for leaf in leaves(source)):
        return None
    is_small = math.prod(shape) <= _FREE_ELEMENTS + sum(math.prod(value.shape) for value in node.inputs.values())
    if not is_small or any(isinstance(source, Derived) and source.depth >= _DEEPEST for source in sources):
        return None
    return ops.from_source(derived(Folded(op, shape, data_type), *sources), shape, data_type)


def _is_number(sizes: object) -> bool:
    return all(map(_is_number, sizes)) if isinstance(sizes, tuple) else type(sizes) is int


def fold_constants(changing: Container[Stored] = ()) -> Rule:
    """The rule for `folded`."""

    def fold(node: Node, uses: Uses) -> Replacement:
        return folded(node, changing)

    return fold


def only_rearranges(function: object) -> bool:
    """Whether the function of a derived constant gives all its source's values, in another shape or order."""
    return isinstance(function, Folded) and isinstance(function.op, Reshape | Transpose)
