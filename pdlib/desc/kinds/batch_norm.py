"""Batch normalisation: statistics for each channel, over the batch and the spatial axes."""

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, flag, real
from pdlib.desc.kinds.normalization import Normalization, normalization_passes, normalization_tensors
from pdlib.desc.op import Descs, OptionalTensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import ChannelQueries


@frozen
class BatchNorm(Normalization):
    """The declaration of batch normalisation."""

    fuse_relu: bool = False

    kind = "batch_normalization"
    tensors = normalization_tensors("nc*")
    passes = normalization_passes("")

    def vector_shapes(self, src: Shape) -> tuple[Shape, Shape]:
        expect_ndim("src", src, 2, 5)
        return src[1:2], src[1:2]

    def flags(self, mds: Descs) -> set[str]:
        return super().flags(mds) | ({"fuse_norm_relu"} if self.fuse_relu else set())


class BatchNormFwdPD(ChannelQueries, op=BatchNorm):
    """Batch norm of `src` (N, C, ...). `variance` is the biased one. `fuse_relu` adds a relu to both passes."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        scale: OptionalTensor = None,
        shift: OptionalTensor = None,
        epsilon: float = 1e-5,
        use_global_stats: bool = False,
        fuse_relu: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        given_statistics = flag("use_global_stats", use_global_stats)
        op = BatchNorm(real("epsilon", epsilon, 0), given_statistics, flag("fuse_relu", fuse_relu))
        self._describe(op, prop_kind, attr, src=src, dst=dst, scale=scale, shift=shift)


class BatchNormBwdPD(ChannelQueries, BackwardPD, op=BatchNorm, pass_name="backward"):
    """`diff_src`, `diff_scale` and `diff_shift` from `src`, `diff_dst`, `scale` and the statistics."""
