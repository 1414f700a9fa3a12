"""Softmax and log-softmax along one axis."""

from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, axis_index, one_of
from pdlib.desc.features import NO_FEATURES, Features, those_present
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc


@frozen
class Softmax(Op):
    """The declaration of softmax."""

    algorithm: str
    axis: int

    kind = "softmax"
    tensors = {"src": Tensor(), "dst": Tensor()}
    passes = {
        "forward": Pass("prop_kind algorithm src dst axis", "src", "dst"),
        "backward": Pass("algorithm diff_src diff_dst dst axis hint", "dst diff_dst", "diff_src"),
    }
    in_place = {"dst": "src", "diff_src": "diff_dst"}
    attributes = ("scales",)

    @property
    def inner_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def features(self, mds: Descs, attr: Attr) -> Features:
        return those_present(data_scales=True) if attr.scales else NO_FEATURES

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"softmax_{self.algorithm}"}


class SoftmaxFwdPD(PrimitiveDesc, op=Softmax):
    """Softmax (`algorithm="accurate"`) or its logarithm (`"log"`) along `axis`."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        axis: int = -1,
        algorithm: str = "accurate",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        axis = axis_index("axis", axis, as_memory_desc("src", src).ndim)
        op = Softmax(one_of("algorithm", algorithm, ("accurate", "log")), axis)
        self._describe(op, prop_kind, attr, src=src, dst=dst)


class SoftmaxBwdPD(BackwardPD, op=Softmax, pass_name="backward"):
    """`diff_src` from `dst` and `diff_dst`."""
