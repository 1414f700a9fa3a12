"""Layer normalisation: statistics over the last axis."""

from attrs import evolve, frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, flag, real
from pdlib.desc.features import NO_FEATURES, Features, those_present
from pdlib.desc.kinds.normalization import Normalization, normalization_passes, normalization_tensors
from pdlib.desc.op import Descs, OptionalTensor, Pass, TensorLike
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc


@frozen
class LayerNorm(Normalization):
    """The declaration of layer normalisation. An RMS norm takes the mean to be 0, and has no such tensor."""

    rms_norm: bool = False

    kind = "layer_normalization"
    tensors = normalization_tensors("")
    passes = normalization_passes("variance")
    attributes = ("scales",)

    def pass_for(self, prop_kind: str) -> Pass:
        step = super().pass_for(prop_kind)
        if not self.rms_norm:
            return step
        return evolve(step, reads=step.reads.replace(" mean", ""), writes=step.writes.replace(" mean", ""))

    def flags(self, mds: Descs) -> set[str]:
        return super().flags(mds) | ({"rms_norm"} if self.rms_norm else set())

    def features(self, mds: Descs, attr: Attr) -> Features:
        if not (self.rms_norm or attr.scales):
            return NO_FEATURES
        return those_present(rms_norm=self.rms_norm, data_scales=attr.scales)

    def vector_shapes(self, src: Shape) -> tuple[Shape, Shape]:
        expect_ndim("src", src, 2, 5)
        return src[-1:], src[:-1]


class LayerNormFwdPD(PrimitiveDesc, op=LayerNorm):
    """Layer norm over the last axis of `src`. The statistics have the shape of the other axes.

    With `rms_norm` there is no `mean`, and `variance` is the mean of the squares.
    """

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        scale: OptionalTensor = None,
        shift: OptionalTensor = None,
        epsilon: float = 1e-5,
        use_global_stats: bool = False,
        rms_norm: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        op = LayerNorm(
            real("epsilon", epsilon, 0), flag("use_global_stats", use_global_stats), flag("rms_norm", rms_norm)
        )
        self._describe(op, prop_kind, attr, src=src, dst=dst, scale=scale, shift=shift)


class LayerNormBwdPD(BackwardPD, op=LayerNorm, pass_name="backward"):
    """`diff_src`, `diff_scale` and `diff_shift` from `src`, `diff_dst`, `scale` and the statistics."""
