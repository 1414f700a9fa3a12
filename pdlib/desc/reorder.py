"""Reorder: a copy into another layout or data type."""

from collections.abc import Collection

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import PrimitiveDesc


@frozen
class Reorder(Op):
    """The declaration of reorder."""

    kind = "reorder"
    tensors = {"src": Tensor(), "dst": Tensor()}
    passes = {"": Pass("src engine dst engine", "src", "dst")}
    attributes = ("post_ops", "scales", "zero_points")

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def check(self, mds: Descs, prop_kind: str) -> None:
        """Any type converts to any other."""

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return range(2 ** mds[name].ndim)


class ReorderPD(PrimitiveDesc, op=Reorder):
    """`dst = src_scale * (src - src_zero_point) / dst_scale + dst_zero_point`, rounded and clamped to dst's type."""

    def __init__(self, src: TensorLike, dst: TensorLike | None = None, *, attr: Attr | None = None) -> None:
        self._describe(Reorder(), "forward_inference", attr, src=src, dst=dst)
