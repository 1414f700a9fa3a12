"""Linear maps, embeddings and attention."""

import math

from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.terms import index
from pdlib.desc.checks import (
    MAX_NDIM,
    axis_index,
    broadcast,
    expect_broadcast,
    expect_ndim,
    flag,
    integer,
    real,
    with_ndim,
)
from pdlib.desc.dtypes import FLOATS
from pdlib.errors import ArgumentError, DTypeError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn.functional.activations import dropout_of, softmax_of
from pdlib.nn.functional.wrapping import Exact, on_arrays


@on_arrays
def linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    """`input @ weight.T + bias`."""
    return ops.linear(input, weight, bias)


@on_arrays
def flatten(input: Exact, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merge the axes from `start_dim` to `end_dim`."""
    shape = input.shape or (1,)
    start, last = axis_index("start_dim", start_dim, len(shape)), axis_index("end_dim", end_dim, len(shape))
    integer("end_dim", last, start, len(shape) - 1)
    return ops.reshape(input, (*shape[:start], math.prod(shape[start : last + 1]), *shape[last + 1 :]))


@on_arrays
def embedding(input: Exact, weight: Value, padding_idx: int | None = None) -> Value:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient."""
    expect_ndim("weight", weight.shape, 2, 2)
    rows = ops.take(weight, input, name="input", wraps=False)
    padding = None if padding_idx is None else axis_index("padding_idx", padding_idx, int(weight.shape[0]))
    if padding is None or not active().has_gradients:
        return rows
    return ops.select(ops.elementwise("eq", ops.reshape(input, (*input.shape, 1)), padding), ops.detach(rows), rows)


@on_arrays
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Exact | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """`softmax(query @ key.T * scale + mask) @ value` over the last two axes.

    A bool `attn_mask` says where to attend; a float one is added. A row that may attend nowhere gives zeros. With
    `enable_gqa`, `key` and `value` may have fewer heads along axis -3, each of which serves a group of the query's.
    """
    for name, tensor in {"query": query, "key": key, "value": value}.items():
        expect_ndim(name, tensor.shape, 3 if flag("enable_gqa", enable_gqa) else 2, MAX_NDIM)
    if key.shape[-1] != query.shape[-1]:
        raise ShapeError(f"key: expected the last axis of the query {query.shape}, got shape {key.shape}")
    if value.shape[-2] != key.shape[-2]:
        raise ShapeError(f"value: expected as many rows as the key {key.shape}, got shape {value.shape}")
    if enable_gqa and (not key.shape[-3] or query.shape[-3] % key.shape[-3] or value.shape[-3] != key.shape[-3]):
        raise ShapeError(
            f"key: expected the value's heads, and a divisor of the query's {query.shape[-3]}, got shape {key.shape}"
        )
    of_key, of_value = ((*tensor.shape[:-3], 1) if enable_gqa else tensor.shape[:-2] for tensor in (key, value))
    leading = broadcast("value", broadcast("key", query.shape[:-2], of_key), of_value)
    if attn_mask is not None:
        if flag("is_causal", is_causal):
            raise ArgumentError("attn_mask: expected None with is_causal=True, got a mask")
        if attn_mask.data_type not in ("bool", *FLOATS):
            raise DTypeError("attn_mask: expected bool to say where to attend, or floats to add, got integers")
        attn_mask = attn_mask if attn_mask.data_type == "bool" else ops.as_float(attn_mask)
        expect_broadcast(
            "attn_mask", with_ndim(attn_mask.shape, len(leading) + 2), (*leading, query.shape[-2], key.shape[-2])
        )
    factor = 1 / math.sqrt(int(query.shape[-1]) or 1) if scale is None else real("scale", scale)
    op = Attention(factor, flag("is_causal", is_causal))
    if real("dropout_p", dropout_p, 0, 1) and active().is_training:
        if enable_gqa:
            groups = ops.elementwise("floor_divide", ops.iota(query.shape[-3:-2]), query.shape[-3] // key.shape[-3])
            key, value = (ops.take(tensor, groups, tensor.ndim - 3) for tensor in (key, value))
        return ops.matmul(dropout_of(attention_weights(op, query, key, attn_mask), dropout_p), value)
    return ops.attention(op, query, key, value, attn_mask, leading)


def attention_weights(op: Attention, query: Value, key: Value, mask: Value | None) -> Value:
    """The whole matrix of attention's weights. A row that may attend nowhere gives zeros."""
    scores = ops.elementwise("mul", ops.matmul(query, ops.swap_axes(key)), op.scale)
    if op.is_causal:
        mask = ops.compute(lambda: index(1) <= index(0), shape=scores.shape[-2:])
    if mask is None:
        return softmax_of(scores, -1)
    is_open = mask if mask.data_type == "bool" else ops.elementwise("ne", mask, -math.inf)
    scores = ops.select(is_open, scores if is_open is mask else ops.elementwise("add", scores, mask), -math.inf)
    has_keys = ops.elementwise("gt", ops.reduce("sum", ops.with_axes(is_open, 1), -1, keepdims=True), 0)
    return ops.select(has_keys, softmax_of(ops.select(has_keys, scores, 0.0), -1), 0.0)
