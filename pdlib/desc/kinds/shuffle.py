"""Shuffle: views an axis as (size / group_size, group_size) and transposes the two."""

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, axis_index, integer
from pdlib.desc.op import Op, Pass, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc
from pdlib.errors import ShapeError


@frozen
class Shuffle(Op):
    """The declaration of shuffle."""

    axis: int
    group_size: int

    kind = "shuffle"
    tensors = {"src": Tensor("nc*"), "dst": Tensor("nc*")}
    passes = {
        "forward": Pass("prop_kind src dst axis group_size", "src", "dst"),
        "backward": Pass("diff_src diff_dst axis group_size hint", "diff_dst", "diff_src"),
    }

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        size = shapes["src"][self.axis]
        if size % self.group_size:
            raise ShapeError(f"group_size: expected a divisor of {size} along axis {self.axis}, got {self.group_size}")
        return {"dst": shapes["src"]}


class ShuffleFwdPD(PrimitiveDesc, op=Shuffle):
    """Interleaves the groups of `group_size` neighbours along `axis`."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        group_size: int,
        axis: int = 1,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        op = Shuffle(axis_index("axis", axis, as_memory_desc("src", src).ndim), integer("group_size", group_size, 1))
        self._describe(op, prop_kind, attr, src=src, dst=dst)


class ShuffleBwdPD(BackwardPD, op=Shuffle, pass_name="backward"):
    """`diff_src` from `diff_dst`."""
