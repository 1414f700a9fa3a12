"""Element-wise functions of two tensors, with broadcasting."""

from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, broadcast, one_of, with_ndim
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.post_ops import BINARY_ALGORITHMS
from pdlib.desc.primitive_desc import PrimitiveDesc


@frozen
class Binary(Op):
    """The declaration of binary. It takes no s32, which oneDNN would round through f32."""

    algorithm: str

    kind = "binary"
    tensors = {"src_0": Tensor(), "src_1": Tensor(), "dst": Tensor()}
    passes = {"": Pass("algorithm src_0 src_1 dst", "src_0 src_1", "dst")}
    in_place = {"dst": "src_0"}
    attributes = ("post_ops", "scales")

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        return with_ndim(shape, max(len(shapes["src_0"]), len(shapes["src_1"])))

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": broadcast("src_1", shapes["src_0"], shapes["src_1"])}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"binary_{self.algorithm}"}


class BinaryPD(PrimitiveDesc, op=Binary):
    """`dst = src_0 <algorithm> src_1`: add, sub, mul, div, max, min, or a comparison that gives 0 or 1."""

    def __init__(
        self,
        src_0: TensorLike,
        src_1: TensorLike,
        dst: TensorLike | None = None,
        *,
        algorithm: str,
        attr: Attr | None = None,
    ) -> None:
        op = Binary(one_of("algorithm", algorithm, BINARY_ALGORITHMS))
        self._describe(op, "forward_inference", attr, src_0=src_0, src_1=src_1, dst=dst)
