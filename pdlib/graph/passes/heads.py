"""Undoes the copies with which a model arranges its heads for a batched product."""

from collections.abc import Sequence

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.views import Reshape
from pdlib.desc.checks import Shape
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.sizes import same


def without_broadcast(value: Value) -> Value:
    """What `value` repeats."""
    op = value.node.op
    is_copy = isinstance(op, Expression) and op.results == (terms.source(0, value.data_type),)
    return without_broadcast(value.node.inputs["src_0"]) if is_copy else value


def in_own_heads(operands: Sequence[Value], scores: Shape, result: Shape) -> tuple[Shape, Sequence[Value]] | None:
    """The leading axes for a query, a key and a value, and those three. Batch and heads that were merged come apart."""
    leading = result[:-2]
    if len(leading) == 1 and all(same(operand.shape[:-2], leading) for operand in operands):
        query = operands[0]
        apart = query.node.inputs["src"].shape if isinstance(query.node.op, Reshape) else ()
        if len(apart) == 4 and same(apart[2:], query.shape[1:]):
            return apart[:2], [ops.add(Reshape((*apart[:2], *operand.shape[1:])), operand) for operand in operands]
    return (leading, operands) if same(scores[:-2], leading) else None


def ungrouped(key: Value, value: Value) -> tuple[Value, Value]:
    """A key and a value from before each head of both was repeated for a group of the query's."""
    few_keys, few_values = _before_repeat(key), _before_repeat(value)
    if few_keys and few_values and same(few_keys.shape[:-2], few_values.shape[:-2]):
        return few_keys, few_values
    return key, value


def _before_repeat(heads: Value) -> Value | None:
    if not isinstance(heads.node.op, Reshape) or heads.ndim < 3:
        return None
    repeated, outer, matrix = heads.node.inputs["src"], heads.shape[:-3], heads.shape[-2:]
    single = without_broadcast(repeated)
    if single is repeated or repeated.ndim != heads.ndim + 1:
        return None
    groups, count = repeated.shape[-4:-2]
    is_repeat = same(repeated.shape, (*outer, groups, count, *matrix)) and same(
        single.shape, (*outer, groups, 1, *matrix)
    )
    return ops.add(Reshape((*outer, groups, *matrix)), single) if is_repeat else None
