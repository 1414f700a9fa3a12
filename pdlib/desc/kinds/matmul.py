"""Matrix multiplication, batched and broadcast: `dst = src @ weights + bias`."""

from collections.abc import Collection
from typing import Self

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import MAX_NDIM, Shape, broadcast, expect_broadcast, expect_ndim, with_ndim
from pdlib.desc.engine import Primitive
from pdlib.desc.kinds.product import MatrixProduct
from pdlib.desc.kinds.runtime_dims import RuntimeMatmul, checked_runtime_dims
from pdlib.desc.op import Descs, OptionalTensor, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.errors import ShapeError


@frozen
class Matmul(MatrixProduct):
    """The declaration of matmul."""

    kind = "matmul"
    tensors = {
        "src": Tensor(),
        "weights": Tensor(role="weights"),
        "bias": Tensor(role="vector", optional=True),
        "dst": Tensor(),
    }
    passes = {"": Pass("src weights bias dst", "src weights bias", "dst")}

    @property
    def attributes(self) -> Collection[str]:
        return *super().attributes, "dropout", "rounding_mode"

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        if name in ("src", "weights"):
            expect_ndim(name, shape, 2, MAX_NDIM)
        return with_ndim(shape, max(len(shapes["src"]), len(shapes["weights"])))

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        src, weights = shapes["src"], shapes["weights"]
        if src[-1] != weights[-2]:
            raise ShapeError(f"weights: expected {src[-1]} rows to go with src {src}, got shape {weights}")
        dst = (*broadcast("weights", src[:-2], weights[:-2]), src[-2], weights[-1])
        bias = shapes.get("bias", with_ndim(dst[-1:], len(dst)))
        expect_broadcast("bias", bias, dst)
        return {"bias": bias, "dst": dst}

    def output_channel_mask(self, mds: Descs) -> int:
        return 1 << (mds["weights"].ndim - 1)


class MatmulPD(PrimitiveDesc, op=Matmul):
    """`src` (..., M, K) times `weights` (..., K, N). Batch axes and `bias` broadcast as in NumPy.

    A transposed operand is a layout: pin it with `MemoryDesc.from_array(w.T)`. `runtime_dims` names the sizes that
    may differ from call to call: some of "B" (the batch axes), "M", "K" and "N". The tensors here are then an example.
    """

    runtime_dims = ""

    def __init__(
        self,
        src: TensorLike,
        weights: TensorLike,
        bias: OptionalTensor = None,
        dst: TensorLike | None = None,
        *,
        attr: Attr | None = None,
        runtime_dims: str = "",
    ) -> None:
        vars(self).update(runtime_dims=checked_runtime_dims(runtime_dims))
        self._describe(Matmul(), "forward_inference", attr, src=src, weights=weights, bias=bias, dst=dst)

    def create_primitive(self) -> Primitive:
        """Generate the kernel and return the object that runs it."""
        if self.runtime_dims:
            return RuntimeMatmul(self.request, self.choice, self.runtime_dims)
        return super().create_primitive()

    def alternatives(self) -> list[Self]:
        """A descriptor for each other kernel that takes the same request."""
        others = super().alternatives()
        for other in others:
            vars(other).update(runtime_dims=self.runtime_dims)
        return others
