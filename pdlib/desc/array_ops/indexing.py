"""Picking elements by index, and running sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import Apply, ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Descs, Shapes, Tensor
from pdlib.errors import ArgumentError


@frozen
class Gather(ArrayOp):
    """`dst[a, j, b] = src[a, indices[a, j, b], b]`. The s64 `indices` may broadcast along `a` and along `b`.

    An index out of range is an error that names `argument`. With `wraps`, negative ones count from the end.
    """

    wraps: bool = True
    argument: str = "indices"

    kind = "gather"
    tensors = {"src": Tensor(), "indices": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        outer, _, inner = shapes["src"]
        return {"dst": (outer, shapes["indices"][1], inner)}

    def check_indices(self, indices: Array, size: int) -> None:
        """Raise for the first index that picks nothing from `size` elements."""
        low = -size if self.wraps else 0
        if (is_outside := (indices < low) | (indices >= size)).any():
            wanted = f"whole numbers from {low} to {size - 1}" if size else "no index into an axis of size 0"
            raise ArgumentError(f"{self.argument}: expected {wanted}, got {indices[is_outside][0]}")

    def reference(self, **arrays: Array) -> None:
        self.check_indices(arrays["indices"], arrays["src"].shape[1])
        arrays["dst"][...] = np.take_along_axis(arrays["src"], arrays["indices"], 1)

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {"src": apply(Scatter(), tensors["diff_dst"], tensors["indices"], shape=tensors["src"].shape)}


@frozen
class Scatter(ArrayOp):
    """The gradient of `Gather`: from zeros, `dst[a, indices[a, j, b], b] += src[a, j, b]`. The indices are in range."""

    kind = "scatter"
    tensors = {"src": Tensor(), "indices": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["dst"]}

    def reference(self, **arrays: Array) -> None:
        outer, _, inner = arrays["dst"].shape
        total = np.zeros(arrays["dst"].shape)
        np.add.at(total, (np.arange(outer)[:, None, None], arrays["indices"], np.arange(inner)), arrays["src"])
        arrays["dst"][...] = total


@frozen
class WholeNumbers(ArrayOp):
    """Floats that are used as indices, as s64. A fraction is an error that names `argument`."""

    argument: str

    kind = "whole_numbers"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def default_type(self, name: str, given: Descs) -> str:
        return "s64"

    def reference(self, **arrays: Array) -> None:
        values = arrays["src"]
        # From 2**24 on, f32 may have rounded the index that the caller meant.
        if not (is_whole := (values == np.floor(values)) & (abs(values) < 2**24)).all():
            found = values[~is_whole][0]
            raise ArgumentError(f"{self.argument}: expected whole numbers, as integers from 2**24 on, got {found:g}")
        arrays["dst"][...] = values


@frozen
class RunningSum(ArrayOp):
    """`np.cumsum` along the middle of three axes, from the end if `is_reversed`."""

    is_reversed: bool = False

    kind = "running_sum"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    @np.errstate(all="ignore")
    def reference(self, **arrays: Array) -> None:
        src, dst = (arrays[name][:, :: -1 if self.is_reversed else 1] for name in ("src", "dst"))
        dst[...] = np.cumsum(src, 1, np.float64 if src.dtype.kind == "f" else np.int64)

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {"src": apply(RunningSum(not self.is_reversed), tensors["diff_dst"])}
