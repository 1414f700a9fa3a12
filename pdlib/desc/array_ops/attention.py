"""Scaled dot-product attention, with no matrix of scores among its tensors."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from attrs import evolve, frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Pass, Shapes, Tensor

LOWEST = float(np.finfo(np.float32).min)
_ROWS = 256  # of queries at a time, which keeps the reference's memory linear in the length


@frozen
class Attention(ArrayOp):
    """`dst = softmax(scale * query @ key.T + mask) @ value`, in f32.

    `query` is (N, H, L, D), `key` (N, G, S, D), `value` (N, G, S, E) and `dst` (N, H, L, E). Head `h` reads group
    `h // (H / G)`. `mask` broadcasts to (N, H, L, S): a bool one says where to attend, and a float one is added. With
    `is_causal`, query `i` sees the keys up to `i`. A key that is closed, by False, by -inf or by its position, has no
    effect on that query's weights, whatever it holds; its value must still be finite. A query with no open key gives
    zeros. With `nan_if_closed` it gives NaN, as a plain softmax does, and so does one with no score above `LOWEST`.

    Training also writes `statistics` (N, H, L, 2) for the backward pass: each query's largest score, or 0 if no key
    is open, and the sum of `exp(score - largest)`.
    """

    scale: float
    is_causal: bool = False
    nan_if_closed: bool = False

    kind = "attention"
    tensors = {
        **dict.fromkeys(("query", "key", "value", "dst"), Tensor()),
        "mask": Tensor(optional=True),
        "statistics": Tensor(role="vector"),
    }
    passes = {
        "forward": Pass("", "query key value mask", "dst"),
        "backward": Pass("", "query key value mask dst statistics diff_dst", "diff_query diff_key diff_value"),
    }

    def pass_for(self, prop_kind: str) -> Pass:
        step = super().pass_for(prop_kind)
        return evolve(step, writes="dst statistics") if prop_kind == "forward_training" else step

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        rows = shapes["query"][:3]
        return {"dst": (*rows, shapes["value"][3]), "statistics": (*rows, 2)}

    @np.errstate(all="ignore")
    def reference(self, **arrays: Array) -> None:
        if "diff_dst" in arrays:
            self._backward(arrays)
            return
        for rows, group, weights, statistics in self._weights(arrays):
            arrays["dst"][rows] = weights @ arrays["value"][group]
            if "statistics" in arrays:
                arrays["statistics"][rows] = statistics

    def _backward(self, arrays: dict[str, Array]) -> None:
        diff_key, diff_value = np.zeros(arrays["key"].shape), np.zeros(arrays["value"].shape)
        for rows, group, weights, _ in self._weights(arrays):
            dy = arrays["diff_dst"][rows].astype(np.float64)
            diff_weights = dy @ arrays["value"][group].T
            diff_scores = self.scale * weights * (diff_weights - (weights * diff_weights).sum(1, keepdims=True))
            # A closed key must not spread its NaN, and an open one has already spoilt the weights.
            arrays["diff_query"][rows] = diff_scores @ np.nan_to_num(arrays["key"][group], posinf=0, neginf=0)
            diff_key[group] += diff_scores.T @ arrays["query"][rows]
            diff_value[group] += weights.T @ dy
        arrays["diff_key"][...], arrays["diff_value"][...] = diff_key, diff_value

    def _weights(
        self, arrays: dict[str, Array]
    ) -> Iterator[tuple[tuple[int, int, slice], tuple[int, int], Array, Array]]:
        """For each block of queries: where it is, where its keys are, its softmax and its statistics."""
        (batch, heads, length, _), (_, groups, keys, _) = arrays["query"].shape, arrays["key"].shape
        mask = np.broadcast_to(arrays.get("mask", True), (batch, heads, length, keys))
        for sample, head, start in product(range(batch), range(heads), range(0, length, _ROWS)):
            rows, group = (sample, head, slice(start, start + _ROWS)), (sample, head // (heads // groups))
            scores = self.scale * (arrays["query"][rows].astype(np.float64) @ arrays["key"][group].T)
            is_open = mask[rows] if mask.dtype == bool else mask[rows] != -np.inf
            if self.is_causal:
                is_open = is_open & np.tri(len(scores), keys, start, bool)
            # Rounded as in f32, where a mask of -1e9 swallows the scores.
            scores = scores if mask.dtype == bool else (scores + mask[rows]).astype(np.float32).astype(np.float64)
            scores = np.where(is_open, scores, -np.inf)
            largest = np.nan_to_num(scores.max(1, keepdims=True, initial=-np.inf), nan=np.nan, posinf=np.inf, neginf=0)
            weights = np.exp(scores - largest)
            total = weights.sum(1, keepdims=True)
            if self.nan_if_closed and keys:
                total[(scores <= LOWEST).all(1)] = np.nan
            yield rows, group, weights / np.where(total == 0, 1, total), np.hstack([largest, total])
