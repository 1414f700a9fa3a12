"""Element-wise functions of one tensor."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from pdlib.desc import post_ops
from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc


@frozen
class Eltwise(Op):
    """The declaration of eltwise."""

    function: post_ops.Eltwise

    kind = "eltwise"
    tensors = {"src": Tensor(), "dst": Tensor()}
    in_place = {"dst": "src", "diff_src": "diff_dst"}
    attributes = ("post_ops",)

    @property
    def passes(self) -> Mapping[str, Pass]:
        data = "dst" if self.function.algorithm.endswith(post_ops.USE_DST) else "src"
        return {
            "forward": Pass("prop_kind algorithm src dst alpha beta", "src", "dst"),
            "backward": Pass(f"algorithm diff_src diff_dst {data} alpha beta hint", f"{data} diff_dst", "diff_src"),
        }

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["src"]}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        function = self.function
        return {"algorithm": f"eltwise_{function.algorithm}", "alpha": function.alpha, "beta": function.beta}


class EltwiseFwdPD(PrimitiveDesc, op=Eltwise):
    """`dst = f(src)`. `alpha` and `beta` default to the values that give `algorithm` its usual meaning."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        algorithm: str,
        alpha: float | None = None,
        beta: float | None = None,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        self._describe(Eltwise(post_ops.Eltwise(algorithm, alpha, beta)), prop_kind, attr, src=src, dst=dst)


class EltwiseBwdPD(BackwardPD, op=Eltwise, pass_name="backward"):
    """`diff_src` from `diff_dst` and `src`, or `dst` for an algorithm that ends in `_use_dst_for_bwd`."""
