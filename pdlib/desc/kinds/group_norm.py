"""Group normalisation: statistics for each sample and group of channels."""

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, flag, integer, real
from pdlib.desc.kinds.normalization import Normalization, normalization_passes, normalization_tensors
from pdlib.desc.op import OptionalTensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import ChannelQueries
from pdlib.errors import ShapeError


@frozen
class GroupNorm(Normalization):
    """The declaration of group normalisation."""

    groups: int

    kind = "group_normalization"
    tensors = normalization_tensors("nc*")
    passes = normalization_passes("groups")

    def vector_shapes(self, src: Shape) -> tuple[Shape, Shape]:
        expect_ndim("src", src, 2, 5)
        if src[1] % self.groups:
            raise ShapeError(f"groups: expected a divisor of the {src[1]} channels, got {self.groups}")
        return src[1:2], (src[0], self.groups)


class GroupNormFwdPD(ChannelQueries, op=GroupNorm):
    """Group norm of `src` (N, C, ...). The statistics are (N, groups); scale and shift are (C,)."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        groups: int,
        scale: OptionalTensor = None,
        shift: OptionalTensor = None,
        epsilon: float = 1e-5,
        use_global_stats: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        given_statistics = flag("use_global_stats", use_global_stats)
        op = GroupNorm(real("epsilon", epsilon, 0), given_statistics, integer("groups", groups, 1))
        self._describe(op, prop_kind, attr, src=src, dst=dst, scale=scale, shift=shift)


class GroupNormBwdPD(ChannelQueries, BackwardPD, op=GroupNorm, pass_name="backward"):
    """`diff_src`, `diff_scale` and `diff_shift` from `src`, `diff_dst`, `scale` and the statistics."""
