"""Dense layers and tables with narrow weights. Their results depend on no other row of the batch."""

from collections.abc import Container, Sequence

import numpy as np
from attrs import frozen

from pdlib.cpu.codegen.target import target
from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.indexing import Gather
from pdlib.desc.array_ops.narrow_product import U8_ZERO, NarrowProduct
from pdlib.desc.array_ops.views import Reshape, Transpose
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.graph import ops
from pdlib.graph.constants import Derived, Source, Stored, derived, leaves
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.fold import Folded
from pdlib.graph.passes.schemes import (
    ROWS,
    WEIGHTS,
    Scheme,
    Schemes,
    channel_codes,
    channel_steps,
    is_dense,
    name_of,
    table_of,
    weights_of,
)
from pdlib.graph.rewriter import Replacement, Uses, rewrite


@frozen
class _Matrix:
    """Weights as a matrix in `data_type`, after the smoothing of their input channels is made up for."""

    shape: Shape
    data_type: str

    def __call__(self, weights: Array, *smoothing: Array) -> Array:
        matrix = self._smoothed(weights, *smoothing)
        if self.data_type == "bf16":
            return np.asarray(matrix, DTYPES["bf16"])
        codes = channel_codes(matrix)
        return codes if self.data_type == "s8" else codes.view(np.uint8) ^ np.uint8(U8_ZERO)

    def steps(self, weights: Array, *smoothing: Array) -> Array:
        return channel_steps(self._smoothed(weights, *smoothing))

    def _smoothed(self, weights: Array, smoothing: Array | None = None) -> Array:
        return weights.reshape(self.shape) if smoothing is None else weights.reshape(self.shape) / smoothing


def tables_to_int8(roots: Sequence[Value], schemes: Schemes) -> list[Value]:
    """The graph with each table of `schemes` as codes and a scale for each row, which are both looked up."""

    def look_up(node: Node, uses: Uses) -> Replacement:
        key = table_of(node)
        if key is None or name_of(schemes.get(key)) != WEIGHTS or not isinstance(node.op, Gather):
            return None
        table, matrix = node.inputs["src"], _Matrix(key.state.shape, "s8")
        source = without_views(table.source)
        codes = ops.add(node.op, ops.from_source(derived(matrix, source), table.shape, "s8"), node.inputs["indices"])
        steps = ops.from_source(derived(matrix.steps, source), (*table.shape[:2], 1))
        steps = ops.add(node.op, steps, node.inputs["indices"])
        return ops.compute(lambda code, step: terms.cast(code, "f32") * step, codes, steps)

    return rewrite(roots, look_up) if schemes else list(roots)


def without_views(source: Source | None) -> Source:
    """`source` before any reshapes and pairs of transposes, so that all readers of a table derive the same codes."""
    assert source is not None
    if isinstance(source, Derived) and isinstance(source.function, Folded):
        op, inner = source.function.op, source.sources[0]
        if isinstance(op, Reshape):
            return without_views(inner)
        before = inner.function.op if isinstance(inner, Derived) and isinstance(inner.function, Folded) else None
        if isinstance(inner, Derived) and op == before == Transpose((1, 0)):
            return without_views(inner.sources[0])
    return source


def looked_up(nodes: Sequence[Node]) -> set[Stored]:
    """The arrays that tables are made from. A product reads such weights in place, or they would be held twice."""
    sources = [node.inputs["src"].source for node in nodes if isinstance(node.op, Gather)]
    return {leaf for source in sources if source for leaf in leaves(source)}


def dense_to_int8(roots: Sequence[Value], schemes: Schemes) -> list[Value]:
    """The graph with int8 weights in each dense layer whose scheme asks for no grid."""
    if not schemes:
        return list(roots)
    tables = looked_up(ordered(roots))

    def narrow(node: Node, uses: Uses) -> Replacement:
        key = weights_of(node)
        if key is None or name_of(schemes.get(key)) not in (ROWS, WEIGHTS) or not is_dense(node):
            return None
        return _int8_product(node, schemes[key], tables).outputs

    return rewrite(roots, narrow)


def _int8_product(node: Node, scheme: Scheme, tables: Container[Stored]) -> Node:
    (name, smoothing), weights = scheme, node.inputs["weights"]
    shape, shared = weights.shape[:2], is_shared(node, tables)
    scales_rows = name == ROWS and target().has_vnni and not shared and smoothing.state.shape == shape[1:]
    matrix = _Matrix(shape, "u8" if scales_rows else "s8")
    sources = without_views(weights.source), *[smoothing] * scales_rows
    inputs = {"weights": ops.from_source(derived(matrix, *sources), shape, matrix.data_type)}
    inputs |= {"smoothing": ops.stored(smoothing)} if scales_rows else {}
    note = "int8 with a scale for each row" if scales_rows else "int8 weights, f32 arithmetic"
    op = NarrowProduct("int8" if scales_rows else "f32", shared)
    return as_narrow_product(node, op, inputs, note, derived(matrix.steps, *sources))


def bf16_product(node: Node, tables: Container[Stored]) -> Node:
    """The dense `node` with bf16 weights."""
    weights, shared = node.inputs["weights"], is_shared(node, tables)
    source = derived(_Matrix(weights.shape[:2], "bf16"), without_views(weights.source))
    op, note = NarrowProduct("f32" if shared else "bf16", shared), "bf16" + " weights, f32 arithmetic" * shared
    return as_narrow_product(node, op, {"weights": ops.from_source(source, weights.shape[:2], "bf16")}, note)


def is_shared(node: Node, tables: Container[Stored]) -> bool:
    """Whether the weights of `node` are made from one of `tables`."""
    source = node.inputs["weights"].source
    return source is not None and any(leaf in tables for leaf in leaves(source))


def as_narrow_product(
    node: Node, op: NarrowProduct, inputs: dict[str, Value], note: str, steps: Source | None = None
) -> Node:
    """`node` as `op`, with other weights among `inputs`, and their `steps`. Its bias and epilogue stay."""
    scale = {"weights_scale": ops.from_source(steps, node.output.shape[1:2])} if steps else {}
    return node.but(note, op=op, inputs={**node.inputs, **inputs, **scale}, prop_kind="forward_inference")
