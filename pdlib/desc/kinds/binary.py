"""Element-wise functions of two tensors, with broadcasting."""

from collections.abc import Collection, Mapping
from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, broadcast, expect_broadcast, one_of, with_ndim
from pdlib.desc.dtypes import INT8
from pdlib.desc.features import NO_FEATURES, Features, those_present
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike, expect_type
from pdlib.desc.post_ops import BINARY_ALGORITHMS
from pdlib.desc.primitive_desc import PrimitiveDesc

_TWO_SOURCES = {"": Pass("algorithm src_0 src_1 dst", "src_0 src_1", "dst")}
_THREE_SOURCES = {"": Pass("algorithm src_0 src_1 src_2 dst", "src_0 src_1 src_2", "dst")}


@frozen
class Binary(Op):
    """The declaration of binary. It takes no s32, which oneDNN would round through f32."""

    algorithm: str

    kind = "binary"
    tensors = {"src_0": Tensor(), "src_1": Tensor(), "src_2": Tensor(), "dst": Tensor()}
    in_place = {"dst": "src_0"}
    attributes = ("post_ops", "scales")

    @property
    def passes(self) -> Mapping[str, Pass]:
        return _THREE_SOURCES if self.algorithm == "select" else _TWO_SOURCES

    @property
    def c_suffix(self) -> str:
        return "v2" if self.algorithm == "select" else ""

    def features(self, mds: Descs, attr: Attr) -> Features:
        return those_present(select=True) if self.algorithm == "select" else NO_FEATURES

    def check(self, mds: Descs, prop_kind: str) -> None:
        super().check(mds, prop_kind)
        if "src_2" in mds:
            expect_type("src_2", mds["src_2"], INT8, " for a condition")

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return () if name == "src_2" else (0,)

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        return with_ndim(shape, max(len(shapes["src_0"]), len(shapes["src_1"])))

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        dst = broadcast("src_1", shapes["src_0"], shapes["src_1"])
        if self.algorithm == "select":
            expect_broadcast("src_2", shapes["src_2"], dst)
        return {"dst": dst}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"binary_{self.algorithm}"}


class BinaryPD(PrimitiveDesc, op=Binary):
    """`dst = src_0 <algorithm> src_1`: add, sub, mul, div, max, min, or a comparison that gives 0 or 1.

    "select" gives `src_0` where the condition `src_2`, of s8 or u8, is not 0, and `src_1` elsewhere.
    """

    def __init__(
        self,
        src_0: TensorLike,
        src_1: TensorLike,
        dst: TensorLike | None = None,
        *,
        algorithm: str,
        src_2: TensorLike | None = None,
        attr: Attr | None = None,
    ) -> None:
        op = Binary(one_of("algorithm", algorithm, (*BINARY_ALGORITHMS, "select")))
        self._describe(op, "forward_inference", attr, src_0=src_0, src_1=src_1, src_2=src_2, dst=dst)
