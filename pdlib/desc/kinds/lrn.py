"""Local response normalisation: `dst = src / (k + alpha * mean(src ** 2 over the window)) ** beta`."""

from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, integer, one_of, real
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import ChannelQueries


@frozen
class Lrn(Op):
    """The declaration of LRN."""

    algorithm: str
    local_size: int
    alpha: float
    beta: float
    k: float

    kind = "lrn"
    may_have_workspace = True
    tensors = {"src": Tensor("nc*"), "dst": Tensor("nc*")}
    passes = {
        "forward": Pass("prop_kind algorithm src dst local_size alpha beta k", "src", "dst"),
        "backward": Pass("algorithm diff_src diff_dst src local_size alpha beta k hint", "src diff_dst", "diff_src"),
    }

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        expect_ndim("src", shapes["src"], 2 if self.algorithm == "across_channels" else 3, 5)
        return {"dst": shapes["src"]}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"lrn_{self.algorithm}"}


class LrnFwdPD(ChannelQueries, op=Lrn):
    """LRN of `src` (N, C, ...), "across_channels" or "within_channel". An even size follows PyTorch's window."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        local_size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        algorithm: str = "across_channels",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        one_of("algorithm", algorithm, ("across_channels", "within_channel"))
        op = Lrn(
            algorithm, integer("local_size", local_size, 1), real("alpha", alpha), real("beta", beta), real("k", k)
        )
        self._describe(op, prop_kind, attr, src=src, dst=dst)


class LrnBwdPD(ChannelQueries, BackwardPD, op=Lrn, pass_name="backward"):
    """`diff_src` from `src`, `diff_dst` and the `workspace`, if the forward pass has one."""
