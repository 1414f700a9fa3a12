"""oneDNN's RNN kernels, always given a bias and all their states: without them it refuses, or gets gradients wrong."""

from collections.abc import Callable, Iterator
from typing import cast

from attrs import evolve, frozen

from pdlib.cpu.kernel import Kernel, Places, zeros
from pdlib.cpu.opaque import Workspace
from pdlib.cpu.runtime.program import Program, Ref, aligned
from pdlib.desc.kinds.rnn.declaration import STATES
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.request import Request

Offer = Callable[[Request], Iterator[Kernel]]

_ALWAYS = ("src_layer", "bias", *STATES, *STATES.values())


@frozen
class _LongerWorkspace(Workspace):
    """oneDNN's workspace, and after it the final states that the caller did not ask for: backward reads those too."""

    inner: MemoryDesc
    offsets: tuple[tuple[str, int], ...]


def with_every_tensor(request: Request, offer: Offer) -> Iterator[Kernel]:
    """The kernels that `offer` has for `request` with no optional tensor missing. Missing inputs are zeros."""
    missing = _missing(request)
    full = request.with_mds(missing)
    if request.forward:
        full = evolve(full, forward=request.forward.with_mds(_missing(request.forward)))
    workspace = request.hint.mds.get("workspace") if request.hint else None
    if workspace and isinstance(workspace.opaque, _LongerWorkspace):
        full = evolve(full, hint=evolve(cast(Kernel, request.hint), mds={"workspace": workspace.opaque.inner}))
    for kernel in offer(full):
        if request.prop_kind == "forward_training":
            workspace = _longer_workspace(kernel.mds["workspace"], missing)
        yield _hiding(kernel, full, missing, workspace)


def _missing(request: Request) -> Descs:
    op, given = request.op, (request.forward or request).mds
    shapes, step = {name: md.shape for name, md in given.items()}, op.pass_for(request.prop_kind)
    shapes |= op.infer(shapes)
    return {
        name: MemoryDesc(shapes[tensor], op.default_type(tensor, given)).plain()
        for name in (*step.reads.split(), *step.writes.split())
        if (tensor := name.removeprefix("diff_")) in _ALWAYS and name not in request.mds
    }


def _longer_workspace(inner: MemoryDesc, missing: Descs) -> MemoryDesc:
    offsets, end = {}, inner.nbytes
    for name in filter(missing.__contains__, STATES):
        offsets[name] = aligned(end)
        end = offsets[name] + missing[name].nbytes
    return MemoryDesc.from_layout(
        (end,), "u8", opaque=_LongerWorkspace(end, tuple(missing), inner, tuple(offsets.items()))
    )


def _hiding(kernel: Kernel, full: Request, missing: Descs, workspace: MemoryDesc | None) -> Kernel:
    kept = dict(workspace.opaque.offsets) if workspace and isinstance(workspace.opaque, _LongerWorkspace) else {}

    def emit(program: Program, at: Places) -> None:
        def place(name: str, nbytes: int) -> Ref:
            if name in kept:
                return at["workspace"].after(kept[name])
            return program.scratch(nbytes) if full.is_output(name) else zeros(nbytes)

        program.add(kernel, {**at, **{name: place(name, md.nbytes) for name, md in missing.items()}})

    mds = {name: md for name, md in kernel.mds.items() if name not in missing}
    return evolve(kernel, mds=mds | ({"workspace": workspace} if workspace else {}), emit=emit)
