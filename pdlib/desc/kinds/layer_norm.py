"""Layer normalisation: statistics over the last axis."""

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, flag, real
from pdlib.desc.kinds.normalization import Normalization, normalization_passes, normalization_tensors
from pdlib.desc.op import OptionalTensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc


@frozen
class LayerNorm(Normalization):
    """The declaration of layer normalisation."""

    kind = "layer_normalization"
    tensors = normalization_tensors("")
    passes = normalization_passes("mean")

    def vector_shapes(self, src: Shape) -> tuple[Shape, Shape]:
        expect_ndim("src", src, 2, 5)
        return src[-1:], src[:-1]


class LayerNormFwdPD(PrimitiveDesc, op=LayerNorm):
    """Layer norm over the last axis of `src`. The statistics have the shape of the other axes."""

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        scale: OptionalTensor = None,
        shift: OptionalTensor = None,
        epsilon: float = 1e-5,
        use_global_stats: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        op = LayerNorm(real("epsilon", epsilon, 0), flag("use_global_stats", use_global_stats))
        self._describe(op, prop_kind, attr, src=src, dst=dst, scale=scale, shift=shift)


class LayerNormBwdPD(BackwardPD, op=LayerNorm, pass_name="backward"):
    """`diff_src`, `diff_scale` and `diff_shift` from `src`, `diff_dst`, `scale` and the statistics."""
