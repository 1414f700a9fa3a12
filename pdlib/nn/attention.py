"""Multi-head attention."""

import math
from typing import Any

import numpy as np

from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.checks import expect_ndim, flag, integer, real
from pdlib.errors import DTypeError, ShapeError
from pdlib.nn import functional as F
from pdlib.nn import init
from pdlib.nn.dense import Linear
from pdlib.nn.functional.dense import attention_weights
from pdlib.nn.functional.wrapping import floats_of
from pdlib.nn.module import Module
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.traced import Traced, value_of


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the result."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        self.embed_dim, self.num_heads = integer("embed_dim", embed_dim, 1), integer("num_heads", num_heads, 1)
        if embed_dim % num_heads:
            raise ShapeError(f"num_heads: expected a divisor of embed_dim = {embed_dim}, got {num_heads}")
        self.head_dim, self.dropout = embed_dim // num_heads, real("dropout", dropout, 0, 1)
        self.kdim = integer("kdim", embed_dim if kdim is None else kdim, 1)
        self.vdim = integer("vdim", embed_dim if vdim is None else vdim, 1)
        self.add_zero_attn, self.batch_first = flag("add_zero_attn", add_zero_attn), flag("batch_first", batch_first)
        is_joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = _xavier(3 * embed_dim, embed_dim) if is_joint else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_joint else _xavier(embed_dim, size) for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim)) if flag("bias", bias) else None
        self.bias_k, self.bias_v = (
            init.xavier_normal_(Parameter(np.zeros((1, 1, embed_dim)))) if flag("add_bias_kv", add_bias_kv) else None
            for _ in range(2)
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """The result and the weights of attention, or None for those. `need_weights=False` never stores them.

        In a bool mask, True marks what may *not* be attended to. A float mask is added to the scores.
        """
        is_batched = value_of(query, "query").ndim == 3
        q, k, v = self._projected({"query": query, "key": key, "value": value}, is_batched)
        (batch, length, _), keys = q.shape, k.shape[1]
        extras: list[tuple[Any, Any]] = [(self.bias_k, self.bias_v)] if self.bias_k else []
        if self.add_zero_attn:
            extras.append((np.zeros(1), np.zeros(1)))
        if flag("is_causal", is_causal) and (need_weights or extras or key_padding_mask is not None):
            is_causal = False
            attn_mask = ~np.tri(length, keys, dtype=bool) if attn_mask is None else attn_mask
        mask = None
        if attn_mask is not None and not is_causal:
            mask = _offsets("attn_mask", attn_mask, (length, keys), (batch * self.num_heads, length, keys))
            mask = mask.reshape(batch, self.num_heads, length, keys) if mask.ndim == 3 else mask
        if key_padding_mask is not None:
            padding = _offsets("key_padding_mask", key_padding_mask, (batch, keys) if is_batched else (keys,))
            mask = padding.reshape(batch, 1, 1, keys) + (0 if mask is None else mask)
        for extra_key, extra_value in extras:
            k, v = _with_row(k, extra_key), _with_row(v, extra_value)
            mask = None if mask is None else F.pad(mask, (0, 1))
        q, k, v = (x.reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2) for x in (q, k, v))
        weights = None
        if flag("need_weights", need_weights):
            op = Attention(1 / math.sqrt(self.head_dim), is_causal=False)
            weights = Traced(attention_weights(op, q.value, k.value, None if mask is None else mask.value))
            weights = F.dropout(weights, self.dropout)
            mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, self.dropout, is_causal)
        y = self.out_proj(mixed.swapaxes(1, 2).reshape(batch, length, self.embed_dim))
        if not is_batched:
            return y[0], None if weights is None else weights[0]
        return y if self.batch_first else y.swapaxes(0, 1), weights

    def _projected(self, inputs: dict[str, Any], is_batched: bool) -> list[Any]:
        """The queries, keys and values, each (N, L, embed_dim)."""
        arrays: list[Any] = []
        for (name, given), size in zip(inputs.items(), (self.embed_dim, self.kdim, self.vdim), strict=True):
            x = Traced(floats_of(given, name))
            expect_ndim(name, x.shape, 2 + is_batched, 2 + is_batched)
            if x.shape[-1] != size:
                raise ShapeError(f"{name}: expected {size} features along the last axis, got shape {x.shape}")
            arrays.append(x[None] if not is_batched else x if self.batch_first else x.swapaxes(0, 1))
        query, key, value = arrays
        if key.shape[0] != query.shape[0] or value.shape[:2] != key.shape[:2]:
            shapes = [np.shape(given) for given in inputs.values()]
            raise ShapeError(f"key: expected the query's batch and the value's length, got shapes {shapes}")
        joint: Any = self.in_proj_weight
        bias: Any = self.in_proj_bias
        if joint and inputs["query"] is inputs["key"] is inputs["value"]:
            return list(np.split(F.linear(query, joint, bias), 3, -1))
        weights = np.split(joint, 3) if joint else (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        return list(map(F.linear, arrays, weights, np.split(bias, 3) if bias else [None] * 3))


def _xavier(rows: int, columns: int) -> Parameter:
    return init.new_uniform((rows, columns), (rows + columns) / 6)


def _with_row(sequences: Any, row: Any) -> Any:
    batch, _, features = sequences.shape
    return np.concatenate([sequences, np.broadcast_to(Traced(floats_of(row)), (batch, 1, features))], 1)


def _offsets(name: str, given: Any, *shapes: tuple[int, ...]) -> Any:
    """What a mask adds to the scores."""
    mask: Any = Traced(value_of(given, name))
    if mask.shape not in [shape for shape in shapes if len(shape) == mask.ndim]:
        raise ShapeError(f"{name}: expected shape {' or '.join(map(str, shapes))}, got {mask.shape}")
    if mask.dtype.kind in "iu":
        raise DTypeError(f"{name}: expected bool to say what to leave out, or floats to add, got integers")
    return np.where(mask, -np.inf, 0.0) if mask.dtype == bool else mask
