"""A dense layer whose weights are stored in fewer than 32 bits."""

from collections.abc import Mapping

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Shapes, Tensor

U8_ZERO = 128  # the u8 weight that stands for 0


@frozen
class NarrowProduct(ArrayOp):
    """`dst[n, o, ...]` is the sum over `c` of `src[n, c, ...] * smoothing[c] * weights[o, c]`, times
    `weights_scale[o]`, plus `bias[o]`.

    With the `arithmetic` "f32", s8 or bf16 weights are widened. With "bf16", src is rounded to the weights' type. With
    "int8" the weights are u8, and each row of src is rounded to s8 with scales of its own; only this takes `smoothing`.
    With `is_shared`, another step uses the weights too, so they are read where they are, and not packed.
    """

    arithmetic: str
    is_shared: bool = False

    kind = "narrow_product"

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        weights = Tensor("oi", "data" if self.is_shared else "weights")
        return {
            "src": Tensor("nc*"),
            "weights": weights,
            "smoothing": Tensor("x", "vector", True),
            "weights_scale": Tensor("x", "vector", True),
            "bias": Tensor("x", "vector", True),
            "dst": Tensor("nc*"),
        }

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": (shapes["src"][0], shapes["weights"][0], *shapes["src"][2:])}

    def reference(self, **arrays: Array) -> None:
        """The product without the rounding of src."""
        weights = arrays["weights"].astype(np.float64) - U8_ZERO * (self.arithmetic == "int8")
        rows = np.moveaxis(arrays["src"], 1, -1).astype(np.float64) * arrays.get("smoothing", 1)
        result = rows @ weights.T * arrays.get("weights_scale", 1) + arrays.get("bias", 0)
        arrays["dst"][...] = np.moveaxis(result, -1, 1)
