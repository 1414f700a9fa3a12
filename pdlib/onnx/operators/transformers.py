"""The operators for transformers, from opset 23 on."""

import math

import numpy as np

from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.array_ops.terms import where
from pdlib.desc.checks import expect_broadcast, with_ndim
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import F32, Tensor


def _in_heads(x: Value, heads: int) -> Value:
    """(N, L, heads * D) as (N, heads, L, D). Four axes are that already."""
    if x.ndim == 4:
        return x
    require(x.ndim == 3 and heads > 0)
    return ops.swap_axes(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def _like(x: Tensor, heads: Value) -> Value:
    """Undoes `_in_heads`."""
    batch, count, length, width = heads.shape
    return heads if x.ndim == 4 else ops.reshape(ops.swap_axes(heads, 1, 2), (batch, length, count * width))


@rule("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
) -> list[Value]:
    """A node that asks for the scores as a fourth output is declined."""
    require(q.dtype == k.dtype == v.dtype == F32 and not softcap and softmax_precision == 1)
    require((past_key is None) == (past_value is None))
    query, key, value = _in_heads(q.value, q_num_heads), *(_in_heads(x.value, kv_num_heads) for x in (k, v))
    if past_key and past_value:
        key, value = ops.concatenate([past_key.value, key], 2), ops.concatenate([past_value.value, value], 2)
    (batch, heads, length, width), (_, groups, keys, _) = query.shape, key.shape
    require(key.shape == (batch, groups, keys, width) and value.shape[:3] == key.shape[:3])
    require(width and groups and heads % groups == 0)
    mask = None
    if attn_mask:
        require(attn_mask.dtype in (F32, bool) and attn_mask.shape[-1:] == (keys,))  # a shorter one would be padded
        mask = attn_mask.value
        expect_broadcast("attn_mask", with_ndim(mask.shape, 4), (batch, heads, length, keys))
    if is_causal and past_key:
        positions = ops.elementwise("add", ops.iota((length, 1)), past_key.shape[2])
        mask = _within(ops.elementwise("le", ops.iota((keys,)), positions), mask)
    op = Attention(1 / math.sqrt(int(width)) if scale is None else scale, bool(is_causal) and not past_key)
    return [_like(q, ops.attention(op, query, key, value, mask, (batch, heads))), key, value]


def _within(is_open: Value, mask: Value | None) -> Value:
    if mask is None:
        return is_open
    return ops.select(is_open, mask, False if mask.data_type == "bool" else -math.inf)


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    require(x.dtype == F32)
    heads = _in_heads(x.value, num_heads)
    *rows, width = heads.shape
    turned = rotary_embedding_dim or width
    cos, sin = (
        ops.take(cache.value, position_ids.value, 0, "position_ids") if position_ids else cache.value
        for cache in (cos_cache, sin_cache)
    )
    require(0 < turned <= width and cos.ndim == 3 and cos.shape == sin.shape and 2 * cos.shape[2] == turned)
    axis, pair, single = (
        (4, (turned // 2, 2), (turned // 2, 1)) if interleaved else (3, (2, turned // 2), (1, turned // 2))
    )
    pairs = ops.reshape(ops.narrow(heads, 3, 0, turned), (*rows, *pair))
    rotated = ops.compute(
        lambda is_first, a, b, cos, sin: where(is_first, a * cos - b * sin, a * sin + b * cos),
        ops.constant(np.array([True, False] if interleaved else [[True], [False]])),
        *(ops.narrow(pairs, axis, start, 1) for start in (0, 1)),
        *(ops.reshape(angles, (cos.shape[0], 1, cos.shape[1], *single)) for angles in (cos, sin)),
    )
    parts = [ops.reshape(rotated, (*rows, turned))]
    if turned != width:
        parts.append(ops.narrow(heads, 3, turned, width - turned))
    return _like(x, ops.concatenate(parts, 3))
