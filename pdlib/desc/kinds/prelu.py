"""PReLU: `dst = src if src > 0 else src * weights`."""

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_broadcast, with_ndim
from pdlib.desc.op import Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc


@frozen
class Prelu(Op):
    """The declaration of PReLU."""

    kind = "prelu"
    tensors = {"src": Tensor("nc*"), "weights": Tensor("nc*"), "dst": Tensor("nc*")}
    passes = {
        "forward": Pass("prop_kind src weights dst", "src weights", "dst"),
        "backward": Pass(
            "src weights diff_src diff_weights diff_dst hint", "src weights diff_dst", "diff_src diff_weights"
        ),
    }

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        return with_ndim(shape, len(shapes["src"]))

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        expect_broadcast("weights", shapes["weights"], shapes["src"])
        return {"dst": shapes["src"]}


class PreluFwdPD(PrimitiveDesc, op=Prelu):
    """PReLU, whose `weights` broadcast to `src` as in NumPy: (1, C, 1, 1) gives one slope for each channel."""

    def __init__(
        self,
        src: TensorLike,
        weights: TensorLike,
        dst: TensorLike | None = None,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        self._describe(Prelu(), prop_kind, attr, src=src, weights=weights, dst=dst)


class PreluBwdPD(BackwardPD, op=Prelu, pass_name="backward"):
    """`diff_src` and `diff_weights` from `src`, `weights` and `diff_dst`."""
