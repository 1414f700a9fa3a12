"""Ops that only check values."""

import numpy as np
from attrs import field, frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Shapes, Tensor
from pdlib.errors import ArgumentError


@frozen
class WithinRange(ArrayOp):
    """The same integers, or an error that names `argument` if one lies outside the range from `low` to `high`."""

    argument: str
    low: int
    high: int = field(metadata={"sizes": True})

    kind = "within_range"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def reference(self, **arrays: Array) -> None:
        arrays["dst"][...] = values = arrays["src"]
        if (is_outside := (values < self.low) | (values > self.high)).any():
            found = values[is_outside][0]
            raise ArgumentError(f"{self.argument}: expected whole numbers from {self.low} to {self.high}, got {found}")


@frozen
class RefuseNan(ArrayOp):
    """Zeros, or an error if `src` holds a NaN."""

    kind = "refuse_nan"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def reference(self, **arrays: Array) -> None:
        if np.isnan(arrays["src"]).any():
            raise ArgumentError("input: expected no NaN in a quantised model, since int8 cannot carry it, got one")
        arrays["dst"][...] = 0
