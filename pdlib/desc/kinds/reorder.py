"""Reorder: a copy into another layout or data type."""

from collections.abc import Collection

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.errors import ArgumentError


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
        # oneDNN misreads the scales unless their axes are neighbours.
        ends = range(mds[name].ndim + 1)
        return sorted({2**stop - 2**start for stop in ends for start in range(stop + 1)})


def resolved_ends(mds: Descs) -> Descs:
    """A reorder's src and dst, in C order where they are open."""
    return {name: mds[name].plain() if mds[name].is_any else mds[name] for name in ("src", "dst")}


class ReorderPD(PrimitiveDesc, op=Reorder):
    """`dst = src_scale * (src - src_zero_point) / dst_scale + dst_zero_point`, rounded and clamped to dst's type."""

    def __init__(self, src: TensorLike, dst: TensorLike | None = None, *, attr: Attr | None = None) -> None:
        if isinstance(attr, Attr) and len({mask for _, mask in attr.scales} - {0}) > 1:
            raise ArgumentError(f"scales: expected the same mask for src and dst, or 0, got {dict(attr.scales)}")
        self._describe(Reorder(), "forward_inference", attr, src=src, dst=dst)
