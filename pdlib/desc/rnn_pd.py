"""The descriptor classes of RNN."""

from pdlib.desc.attr import Attr
from pdlib.desc.checks import one_of
from pdlib.desc.op import OptionalTensor, TensorLike
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc
from pdlib.desc.rnn import DIRECTIONS, GATES, Rnn


class RnnFwdPD(PrimitiveDesc, op=Rnn):
    """A stack of recurrent layers over `src_layer` (T, N, C)."""

    def __init__(
        self,
        *,
        cell: str,
        src_layer: TensorLike,
        weights_layer: TensorLike,
        weights_iter: TensorLike,
        bias: OptionalTensor = None,
        src_iter: OptionalTensor = None,
        src_iter_c: OptionalTensor = None,
        direction: str = "left2right",
        activation: str = "tanh",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        op = Rnn(one_of("cell", cell, GATES), one_of("direction", direction, DIRECTIONS), activation)
        self._describe(
            op,
            prop_kind,
            attr,
            src_layer=src_layer,
            weights_layer=weights_layer,
            weights_iter=weights_iter,
            bias=bias,
            src_iter=src_iter,
            src_iter_c=src_iter_c,
            dst_iter=True,
            dst_iter_c=cell == "lstm",
        )


class RnnBwdPD(BackwardPD, op=Rnn, pass_name="backward"):
    """The gradient of every input of the forward pass."""
