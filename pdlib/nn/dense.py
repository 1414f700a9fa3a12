"""Linear and embedding layers, and those that only rearrange or resize."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdlib.desc.checks import Shape, axis_index, flag, integer, one_of
from pdlib.desc.dtypes import Array
from pdlib.nn import functional as F
from pdlib.nn import init
from pdlib.nn.functional.resizing import MODES
from pdlib.nn.module import Module


class Linear(Module):
    """`x @ weight.T + bias`, over the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = integer("in_features", in_features), integer("out_features", out_features)
        self.weight = init.new_uniform((out_features, in_features), in_features)
        self.bias = init.new_uniform((out_features,), in_features) if flag("bias", bias) else None

    def forward(self, x: Any) -> Any:
        return F.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors, looked up by number. The row `padding_idx` starts as zeros and gets no gradient."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings = integer("num_embeddings", num_embeddings, 1)
        self.embedding_dim = integer("embedding_dim", embedding_dim)
        self.padding_idx = None if padding_idx is None else axis_index("padding_idx", padding_idx, num_embeddings)

        def draw(rng: np.random.Generator, shape: Shape) -> Array:
            table = rng.standard_normal(shape, np.float32)
            if padding_idx is not None:
                table[padding_idx] = 0
            return table

        self.weight = init.drawn((num_embeddings, embedding_dim), draw)

    def forward(self, indices: Any) -> Any:
        return F.embedding(indices, self.weight, self.padding_idx)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        return F.flatten(x, self.start_dim, self.end_dim)


class Upsample(Module):
    """Resizes the spatial axes of (N, C, ...). See `F.interpolate`."""

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, one_of("mode", mode, MODES)
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Any) -> Any:
        return F.interpolate(
            x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class Identity(Module):
    """Passes its input on."""

    def forward(self, x: Any) -> Any:
        return x
