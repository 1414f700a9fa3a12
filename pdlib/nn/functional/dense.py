"""Linear maps, embeddings and attention."""

import math

import numpy as np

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
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Node, Value
from pdlib.nn.functional.activations import dropout_of, softmax_of
from pdlib.nn.functional.wrapping import on_arrays


@on_arrays
def linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    """`input @ weight.T + bias`."""
    return ops.linear(input, weight, bias)


@on_arrays
def flatten(input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merge the axes from `start_dim` to `end_dim`."""
    shape = input.shape or (1,)
    start, last = axis_index("start_dim", start_dim, len(shape)), axis_index("end_dim", end_dim, len(shape))
    integer("end_dim", last, start, len(shape) - 1)
    return ops.reshape(input, (*shape[:start], math.prod(shape[start : last + 1]), *shape[last + 1 :]))


@on_arrays
def embedding(input: Value, weight: Value, padding_idx: int | None = None) -> Value:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient."""
    expect_ndim("weight", weight.shape, 2, 2)
    rows = ops.take(weight, input, name="input")
    if padding_idx is None:
        return rows
    padding = axis_index("padding_idx", padding_idx, weight.shape[0])

    def gradient(node: Node, incoming: Value) -> dict[str, Value]:
        return {"src_0": ops.on_host(_without_padding, incoming.shape, incoming, input, scalars=(padding,))}

    return ops.on_host(_nothing, rows.shape, rows, in_place=True, gradient=gradient)


def _nothing(out: Array) -> None:
    """Only the gradient differs."""


def _without_padding(padding: int, out: Array, gradient: Array, indices: Array) -> None:
    out[...] = np.where(indices[..., None] == padding, 0, gradient)


@on_arrays
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    """`softmax(query @ key.T * scale + mask) @ value` over the last two axes.

    A bool `attn_mask` says where to attend; a float one is added. A row that may attend nowhere gives zeros.
    """
    for name, tensor in {"query": query, "key": key, "value": value}.items():
        expect_ndim(name, tensor.shape, 2, MAX_NDIM)
    if key.shape[-1] != query.shape[-1]:
        raise ShapeError(f"key: expected the last axis of the query {query.shape}, got shape {key.shape}")
    if value.shape[-2] != key.shape[-2]:
        raise ShapeError(f"value: expected as many rows as the key {key.shape}, got shape {value.shape}")
    broadcast("value", broadcast("key", query.shape[:-2], key.shape[:-2]), value.shape[:-2])
    real("dropout_p", dropout_p, 0, 1)
    if flag("is_causal", is_causal):
        if attn_mask is not None:
            raise ArgumentError("attn_mask: expected None with is_causal=True, got a mask")
        attn_mask = ops.constant(np.tri(query.shape[-2], key.shape[-2], dtype=bool))
    factor = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else real("scale", scale)
    scores = ops.linear_map(ops.matmul(query, ops.swap_axes(key)), factor)
    if attn_mask is None:
        return ops.matmul(dropout_of(softmax_of(scores, -1), dropout_p), value)
    expect_broadcast("attn_mask", with_ndim(attn_mask.shape, scores.ndim), scores.shape)
    mask = ops.reshape(attn_mask, attn_mask.shape or (1,))
    offsets = ops.on_host(_offsets, mask.shape, mask, scalars=(mask.is_bool,), gradient=ops.unchanged)
    weights = dropout_of(softmax_of(ops.binary("add", scores, offsets), -1), dropout_p)
    is_open = ops.on_host(_open_rows, (*mask.shape[:-1], 1), mask, scalars=(mask.is_bool,))
    return ops.binary("mul", ops.matmul(weights, value), is_open)


def _open_rows(is_bool: bool, out: Array, mask: Array) -> None:
    out[...] = (mask != (0 if is_bool else -np.inf)).any(-1, keepdims=True)


def _offsets(is_bool: bool, out: Array, mask: Array) -> None:
    """The mask as addends. A row that is closed everywhere stays open here, and is zeroed afterwards."""
    is_closed = mask == (0 if is_bool else -np.inf)
    out[...] = np.where(is_closed, -np.inf, 0) if is_bool else mask
    out[is_closed.all(-1)] = 0
