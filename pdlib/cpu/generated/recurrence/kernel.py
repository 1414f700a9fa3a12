"""Generated RNNs, as an entry of the implementation list."""

from typing import cast

from attrs import evolve

from pdlib.cpu.generated.recurrence.backward import backward_kernel
from pdlib.cpu.generated.recurrence.cells import cell_of
from pdlib.cpu.generated.recurrence.forward import NAME, forward_kernel
from pdlib.cpu.generated.recurrence.stack import stack_kernel
from pdlib.cpu.kernel import Kernel, with_pinned_layouts
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.kinds.rnn.layouts import usual_form
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def recurrence_kernel(request: Request) -> Kernel:
    """Every pass in f32. The relu cell, which oneDNN gets wrong, also runs in bf16."""
    op, mds = cast(Rnn, request.op), request.mds
    cell = cell_of(op)
    if cell is None or "weights_peephole" in mds or "weights_projection" in mds:
        raise UnimplementedError("it covers only vanilla_rnn, lbr_gru, and lstm without peephole and projection")
    if not mds["src_layer"].size:
        raise UnimplementedError("it covers only sequences with elements")
    if request.hint and not request.hint.name.startswith(NAME):
        raise UnimplementedError("another implementation wrote the workspace")
    if request.data_type != "f32":
        if op.activation != "relu":
            raise UnimplementedError("it covers only f32")
        return _through_f32(request)
    if mds["weights_iter"].shape[:2] != (1, 1):
        return stack_kernel(request, recurrence_kernel)
    return forward_kernel(request, cell) if request.is_fwd else backward_kernel(request, cell)


def _through_f32(request: Request) -> Kernel:
    wide = recurrence_kernel(request.with_mds({name: MemoryDesc(md.shape) for name, md in request.mds.items()}))
    narrow = {name: usual_form(request, name) if md.is_any else md for name, md in request.mds.items()}
    return evolve(with_pinned_layouts(wide, request.with_mds(narrow)), name=f"{NAME}+convert")
