"""oneDNN's RNN kernels, always given a bias and all their states: without them, gradients come out wrong."""

from collections.abc import Iterator

from attrs import evolve

from pdlib.cpu.kernel import Kernel, Places, zeros
from pdlib.cpu.native import native_kernels
from pdlib.cpu.program import Program
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

_ALWAYS = ("bias", "src_iter", "src_iter_c", "dst_iter", "dst_iter_c")


def rnn_kernels(request: Request) -> Iterator[Kernel]:
    """Missing inputs are zeros, and missing outputs go to scratch."""
    full = _completed(request)
    for kernel in native_kernels(full):
        yield _hiding(kernel, full, [name for name in full.mds if name not in request.mds])


def _completed(request: Request) -> Request:
    op, forward = request.op, request.forward or request
    shapes = op.infer({name: md.shape for name, md in forward.mds.items()})
    step, missing = op.pass_for(request.prop_kind), {}
    for name in (*step.reads.split(), *step.writes.split()):
        tensor = name.removeprefix("diff_")
        if tensor in _ALWAYS and name not in request.mds:
            missing[name] = MemoryDesc(shapes[tensor], op.default_type(tensor, forward.mds)).plain()
    return evolve(request.with_mds(missing), forward=request.forward and _completed(request.forward))


def _hiding(kernel: Kernel, full: Request, hidden: list[str]) -> Kernel:
    def emit(program: Program, at: Places) -> None:
        places = {name: (program.scratch if full.is_output(name) else zeros)(full.mds[name].nbytes) for name in hidden}
        program.add(kernel, {**at, **places})

    return evolve(kernel, mds={name: md for name, md in kernel.mds.items() if name not in hidden}, emit=emit)
