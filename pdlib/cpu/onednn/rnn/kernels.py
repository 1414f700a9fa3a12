"""oneDNN's RNN kernels, asked only for what they compute correctly."""

from collections.abc import Iterator
from itertools import chain
from typing import cast

import numpy as np
from attrs import evolve

from pdlib.cpu.kernel import Kernel, Places, with_pinned_layouts
from pdlib.cpu.onednn import faults
from pdlib.cpu.onednn.c_memory_desc import LibraryPacked
from pdlib.cpu.onednn.faults import rnn as rnn_faults
from pdlib.cpu.onednn.kernels import onednn_kernels
from pdlib.cpu.onednn.rnn.chunks import in_chunks
from pdlib.cpu.onednn.rnn.complete import with_every_tensor
from pdlib.cpu.reference.gru_backward import gru_backward_kernel
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.attr import NO_ATTR
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.kinds.rnn.layouts import plain_form, usual_form
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.tags import parse_tag
from pdlib.errors import UnimplementedError

_MATRICES = ("weights_layer", "weights_iter", "weights_projection")


def rnn_kernels(request: Request) -> Iterator[Kernel]:
    """The kernels for an RNN request. Where one has another layout than the request pins, the engine reorders."""
    if reason := faults.request_fault(request):
        raise UnimplementedError(reason)
    if rnn_faults.LOST_NAN.applies(request):
        raise UnimplementedError(rnn_faults.LOST_NAN.reason)
    if request.hint and cast(Kernel, request.hint).c_descriptor is None:
        raise UnimplementedError("another implementation wrote the workspace")
    return with_every_tensor(request, lambda full: in_chunks(full, _sound_kernels))


def _sound_kernels(request: Request) -> Iterator[Kernel]:
    if rnn_faults.SATURATED_SUM.applies(request):
        return _summed_in_f32(request)
    if rnn_faults.WIDE_PROJECTION.applies(request):
        raise UnimplementedError(
            f"{rnn_faults.WIDE_PROJECTION.reason}: expected at most {rnn_faults.widest_projection(request)} channels "
            f"from weights_projection, got {rnn_faults.projected_size(request)}"
        )
    if rnn_faults.AUGRU_GRADIENTS.applies(request) or rnn_faults.WIDE_GRU_INPUT.applies(request):
        return iter([_converting(gru_backward_kernel(request), request)])
    kernels = _kernels_for_weights(_sound_request(request))
    return (_converting(_with_spare_scratch(kernel, request), request) for kernel in kernels)


def _sound_request(request: Request) -> Request:
    mds = {name: _sound_md(request, name) for name in request.mds}
    # An fpmath_mode only permits less precision, and most of the kernels refuse it.
    return evolve(request, mds=mds, attr=NO_ATTR, forward=request.forward and _sound_request(request.forward))


def _sound_md(request: Request, name: str) -> MemoryDesc:
    """The type and layout in which oneDNN gets the tensor `name`."""
    md = request.mds[name]
    # Its gradients are always f32, and it wants one type for both cell states.
    is_f32_only = name.startswith("diff_") or name.endswith(("bias", "peephole", "_c"))
    if md.data_type == "bf16" and (is_f32_only or rnn_faults.BF16_PROJECTION.applies(request)):
        return MemoryDesc(md.shape)
    # It ignores the strides of attention and, going backward, some of src_layer's. int8 takes only tnc.
    if md.ndim == 3 and (name == "attention" or not request.is_fwd or request.data_type == "u8"):
        return md.plain()
    # Going backward, it takes no padding in a projection.
    if name.endswith("projection") and not request.is_fwd:
        return usual_form(request, name)
    # It misreads blocked or packed weights unless they are the ones that it would choose.
    return (md.is_plain and plain_form(request, name)) or md.with_format("any")


def _kernels_for_weights(request: Request) -> Iterator[Kernel]:
    """oneDNN gets all the weights open or all plain: given a mix, it reads blocked weights as if they were plain."""
    weights = {name: request.mds[name] for name in _MATRICES if name in request.mds}
    opened = request.with_mds({name: md.with_format("any") for name, md in weights.items()})
    if not rnn_faults.BLOCKED_ATTENTION.applies(request):
        kernels = onednn_kernels(opened)
        first = next(kernels)
        if all(md.is_any or md == first.mds[name] for name, md in weights.items()):
            return chain([first], kernels)
    plain = {name: usual_form(request, name) for name, md in weights.items() if md.is_any}
    return onednn_kernels(request.with_mds(plain))


def _with_spare_scratch(kernel: Kernel, request: Request) -> Kernel:
    """The brgemm GRU kernel ends its scratch with a list of blocks for each thread, and uses twice what it asks for."""
    if not rnn_faults.SHORT_SCRATCH.applies(request, kernel.name):
        return kernel
    *_, channels, _, hidden = request.mds["weights_layer"].shape
    spare = get_num_threads() * (max(channels, hidden) // 32 + 2) * 64  # blocks of 32 or more, 64 bytes for each

    def emit(program: Program, at: Places) -> None:
        kernel.emit(program, at)  # unlike `program.add`, this keeps the kernel's scratch, so the spare part follows it
        program.scratch(spare)

    return evolve(kernel, emit=emit)


def _converting(kernel: Kernel, request: Request) -> Kernel:
    """`kernel`, between conversions where it wants other types than `request` has."""
    mds = {name: _named(md, request) for name, md in kernel.mds.items()}
    converted = {
        name: usual_form(request, name) if md.is_any else md
        for name, md in request.mds.items()
        if md.dtype != mds[name].dtype
    }
    converting = with_pinned_layouts(evolve(kernel, mds=mds), request.unpinned().with_mds(converted))
    return evolve(converting, name=f"{kernel.name}+convert" if converted else kernel.name)


def _named(md: MemoryDesc, request: Request) -> MemoryDesc:
    """`md` with a name that tells one packing from another, in the letters of RNN weights."""
    if not isinstance(md.opaque, LibraryPacked):
        return md
    steps, batch, _ = request.mds["src_layer"].shape
    if md.opaque.threads:
        return evolve(md.opaque, name=f"packed(T={steps}, N={batch}, threads={md.opaque.threads})").md
    tag, plus, extra = md.opaque.name.partition("+")
    spelled = parse_tag(tag)._replace(letters="ldigo" if md.ndim == 5 else "ldio")
    return evolve(md.opaque, name=f"{spelled}{plus}{extra}").md


def _summed_in_f32(request: Request) -> Iterator[Kernel]:
    """oneDNN adds the two directions in u8, where they saturate. Have them side by side, and add them here."""
    total = request.mds["dst_layer"].plain()
    steps, batch, channels = total.shape
    both = MemoryDesc((steps, batch, 2 * channels), "f32", "tnc")
    op = evolve(cast(Rnn, request.op), direction="bidirectional_concat")

    def summed(kernel: Kernel) -> Kernel:
        def emit(program: Program, at: Places) -> None:
            place = program.scratch(both.nbytes)

            def add() -> None:
                halves = place.view(both)
                np.add(halves[..., :channels], halves[..., channels:], out=at["dst_layer"].view(total))

            program.add(kernel, {**at, "dst_layer": place})
            program.add_python(add)

        return evolve(kernel, mds={**kernel.mds, "dst_layer": total}, emit=emit)

    return map(summed, _sound_kernels(evolve(request.with_mds({"dst_layer": both}), op=op)))
