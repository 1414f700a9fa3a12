"""The descriptor classes of RNN."""

from typing import cast

import numpy as np

from pdlib.desc.attr import Attr
from pdlib.desc.checks import expect_ndim, one_of
from pdlib.desc.kinds.rnn.declaration import ACTIVATIONS, DIRECTIONS, GATES, Rnn
from pdlib.desc.kinds.rnn.layouts import check_layouts
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import OptionalTensor, TensorLike, as_memory_desc, expect_type
from pdlib.desc.primitive_desc import BackwardPD, PrimitiveDesc
from pdlib.desc.request import Request
from pdlib.desc.rnn_quantization import RnnQuantization
from pdlib.errors import ArgumentError, LayoutError, ShapeError


def _size(tensor: str, axis: int, doc: str) -> property:
    return property(lambda pd: pd._shape(tensor)[axis], doc=doc)


def _presence(tensor: str) -> property:
    return property(lambda pd: tensor in pd._forward_mds, doc=f"Whether the forward pass has `{tensor}`.")


class _RnnPD(PrimitiveDesc):
    """The queries and the layout check, which both passes share."""

    T = _size("src_layer", 0, "The number of time steps.")
    N = _size("src_layer", 1, "The batch size.")
    L = _size("weights_layer", 0, "The number of layers.")
    D = _size("weights_layer", 1, "The number of directions.")
    G = _size("weights_layer", 3, "The number of gates.")
    slc = _size("src_layer", 2, "The channels of `src_layer`.")
    sic = _size("weights_iter", 2, "The channels of `src_iter`.")
    dhc = _size("weights_layer", 4, "The hidden size: the channels of each gate and of the cell state.")
    dlc = _size("dst_layer", 2, "The channels of `dst_layer`.")

    with_bias = _presence("bias")
    with_src_iter = _presence("src_iter")
    with_src_iter_c = _presence("src_iter_c")
    with_dst_iter = _presence("dst_iter")
    with_dst_iter_c = _presence("dst_iter_c")
    with_attention = _presence("attention")
    with_peephole = _presence("weights_peephole")
    with_projection = _presence("weights_projection")

    @property
    def _op(self) -> Rnn:
        return cast(Rnn, self.request.op)

    @property
    def dic(self) -> int:
        """The channels of `dst_iter`: the projection's size, or else the hidden size."""
        return self._shape("weights_projection" if "weights_projection" in self._forward_mds else "weights_iter")[-1]

    @property
    def cell(self) -> str:
        """The cell, such as "lstm"."""
        return self._op.cell

    @property
    def direction(self) -> str:
        """The direction, such as "left2right"."""
        return self._op.direction

    @property
    def activation(self) -> str | None:
        """The activation of the vanilla cell, or None for the others."""
        return self._op.activation if self.cell == "vanilla_rnn" else None

    @property
    def quantization(self) -> RnnQuantization | None:
        """The parameters of int8 inference, or None."""
        return self._op.quantization

    def check_layout_consistency(self, **pins: TensorLike) -> None:
        """Raise a `LayoutError` that names a tensor, its layout and those allowed, unless every layout fits this pass.

        Construction runs it. Keywords try other layouts in place of this descriptor's: `weights_layer=md`. An array or
        a `Memory` stands for the layout that it really has.
        """
        mds = {name: _real_layout(one_of("argument", name, self.request.mds), pin) for name, pin in pins.items()}
        for name, md in mds.items():
            own = self.request.mds[name]
            if md.shape != own.shape:
                raise ShapeError(f"{name}: expected shape {own.shape}, got {md.shape}")
            expect_type(name, md, [own.data_type])
        check_layouts(self.request.with_mds(mds))

    def _resolve(self, request: Request) -> None:
        check_layouts(request)
        super()._resolve(request)


class RnnFwdPD(_RnnPD, op=Rnn):
    """L recurrent layers in D directions over `src_layer` (T, N, C), with G gates of size H.

    `weights_layer` is (L, D, C, G, H) and `weights_iter` is (L, D, H, G, H). A bias or initial state that is absent
    counts as zero. The final states are outputs unless they are False.

    Only "vanilla_rnn" takes an `activation`, "tanh" by default. Only "lstm" has cell states, `weights_peephole` and
    `weights_projection`. The AUGRU cells always read `attention` (T, N, 1). A u8 `src_layer` needs `quantization`.
    """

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
        attention: OptionalTensor = None,
        weights_peephole: OptionalTensor = None,
        weights_projection: OptionalTensor = None,
        dst_layer: TensorLike | None = None,
        dst_iter: OptionalTensor = True,
        dst_iter_c: OptionalTensor = True,
        direction: str = "left2right",
        activation: str | None = None,
        quantization: RnnQuantization | None = None,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        if one_of("cell", cell, GATES) != "vanilla_rnn" and activation is not None:
            raise ArgumentError(f"activation: expected none for {cell}, whose functions are fixed, got {activation!r}")
        if not isinstance(quantization, RnnQuantization | None):
            raise ArgumentError(f"quantization: expected an RnnQuantization, got {quantization!r}")
        activation = one_of("activation", "tanh" if activation is None else activation, ACTIVATIONS)
        self._describe(
            Rnn(cell, one_of("direction", direction, DIRECTIONS), activation, quantization),
            prop_kind,
            attr,
            src_layer=src_layer,
            weights_layer=weights_layer,
            weights_iter=weights_iter,
            bias=bias,
            src_iter=src_iter,
            src_iter_c=src_iter_c,
            attention=attention,
            weights_peephole=weights_peephole,
            weights_projection=_projection_for(weights_iter) if weights_projection is True else weights_projection,
            dst_layer=dst_layer,
            dst_iter=dst_iter,
            dst_iter_c=cell == "lstm" if dst_iter_c is True else dst_iter_c,
        )


class RnnBwdPD(_RnnPD, BackwardPD, op=Rnn, pass_name="backward"):
    """The gradient of each forward input, from all forward tensors, the workspace and the gradient of each output.

    Gradients overwrite their buffers. A workspace serves one call.
    """


def _real_layout(name: str, tensor: TensorLike) -> MemoryDesc:
    md = as_memory_desc(name, tensor)
    if not isinstance(tensor, np.ndarray):
        return getattr(tensor, "md", md)
    try:
        return MemoryDesc.from_array(tensor)
    except LayoutError:
        raise LayoutError(
            f"{name}: expected positive steps without overlap, got byte strides {tensor.strides}"
        ) from None


def _projection_for(weights_iter: TensorLike) -> MemoryDesc:
    """The projection from the hidden size to the state size that `weights_iter` reads."""
    md = as_memory_desc("weights_iter", weights_iter)
    expect_ndim("weights_iter", md.shape, 5, 5)
    layers, directions, state, _, hidden = md.shape
    return MemoryDesc((layers, directions, hidden, state), md.data_type)
