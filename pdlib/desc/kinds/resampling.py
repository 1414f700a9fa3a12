"""Resampling to other spatial sizes, with pixel centres at half-integers."""

from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, one_of
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import ChannelQueries
from pdlib.errors import ShapeError


@frozen
class Resampling(Op):
    """The declaration of resampling."""

    algorithm: str

    kind = "resampling"
    tensors = {"src": Tensor("nc*"), "dst": Tensor("nc*")}
    passes = {
        "forward": Pass("prop_kind algorithm factors src dst", "src", "dst"),
        "backward": Pass("algorithm factors diff_src diff_dst hint", "diff_dst", "diff_src"),
    }
    attributes = ("post_ops",)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        src, dst = shapes["src"], shapes["dst"]
        expect_ndim("src", src, 3, 5)
        expect_ndim("dst", dst, len(src), len(src))
        if 0 in src[2:]:
            raise ShapeError(f"src: expected spatial sizes of at least 1, got shape {src}")
        return {"dst": (*src[:2], *dst[2:])}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"resampling_{self.algorithm}", "factors": None}


class ResamplingFwdPD(ChannelQueries, op=Resampling):
    """Resamples `src` (N, C, ...) to the spatial sizes of `dst`. `algorithm` is "nearest" or "linear"."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike,
        *,
        algorithm: str = "nearest",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        op = Resampling(one_of("algorithm", algorithm, ("nearest", "linear")))
        self._describe(op, prop_kind, attr, src=src, dst=dst)


class ResamplingBwdPD(ChannelQueries, BackwardPD, op=Resampling, pass_name="backward"):
    """`diff_src` from `diff_dst`."""
