"""Inner product: `dst[n, o] = sum(src[n] * weights[o]) + bias[o]`."""

import math

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim
from pdlib.desc.kinds.product import MatrixProduct, product_passes
from pdlib.desc.op import OptionalTensor, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import WeightQueries


@frozen
class InnerProduct(MatrixProduct):
    """The declaration of inner product."""

    kind = "inner_product"
    tensors = {
        "src": Tensor("nc*"),
        "weights": Tensor("oi*", "weights"),
        "bias": Tensor("x", "vector", optional=True),
        "dst": Tensor("nc"),
    }
    passes = product_passes()

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        src, channels = shapes["src"], shapes["weights"][0]
        expect_ndim("src", src, 2, 5)
        return {"weights": (channels, *src[1:]), "bias": (channels,), "dst": (src[0], channels)}


class _Queries(WeightQueries):
    @property
    def ic_total(self) -> int:
        """The number of inputs to each output: channels times the spatial sizes."""
        return math.prod(self._shape("src")[1:])

    @property
    def ic_total_padded(self) -> int:
        """`ic_total` with the padding of this pass's source layout."""
        return math.prod(self.md("src" if "src" in self.choice.mds else "diff_src").padded_shape[1:])


class InnerProductFwdPD(_Queries, op=InnerProduct):
    """Inner product of `src` (N, C, ...) and `weights` (O, C, ...), with up to three spatial axes."""

    def __init__(
        self,
        src: TensorLike,
        weights: TensorLike,
        bias: OptionalTensor = None,
        dst: TensorLike | None = None,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        self._describe(InnerProduct(), prop_kind, attr, src=src, weights=weights, bias=bias, dst=dst)


class InnerProductBwdDataPD(_Queries, BackwardPD, op=InnerProduct, pass_name="backward_data"):
    """`diff_src` from `diff_dst` and `weights`."""


class InnerProductBwdWeightsPD(_Queries, BackwardPD, op=InnerProduct, pass_name="backward_weights"):
    """`diff_weights` and `diff_bias` from `src` and `diff_dst`."""
