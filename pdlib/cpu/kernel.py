"""What an implementation answers with, and the pieces from which kernels are composed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np
from attrs import define, field

from pdlib.cpu.runtime import nibbles
from pdlib.cpu.runtime.program import Buffer, Program, Ref, Runner, allocate
from pdlib.cpu.runtime.threads import thread_setting
from pdlib.cpu.written import checking_outputs
from pdlib.desc.attr import Attr
from pdlib.desc.dtypes import INT4, Array
from pdlib.desc.engine import default_engine
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs, Op
from pdlib.desc.request import Request, forward_request

Places = Mapping[str, Ref]


@define(eq=False)
class Kernel:
    """A way to run a request: the layouts that it takes, and `emit`, which appends its calls to a program.

    `c_descriptor` is the oneDNN descriptor behind it, where one can serve a backward pass as its hint.
    """

    name: str
    mds: Descs
    emit: Callable[[Program, Places], None] = field(repr=False)
    is_slow: bool = False
    c_descriptor: Any = field(default=None, repr=False)


def numpy_kernel(name: str, request: Request, function: Callable[..., object]) -> Kernel:
    """A kernel that calls `function` with each argument as a C-contiguous array. It writes the outputs in place.

    A call that leaves an output unwritten raises `ArgumentError`.
    """
    return python_kernel(name, request, checking_outputs(name, request, function), may_set_threads=True)


def python_kernel(
    name: str,
    request: Request,
    function: Callable[..., object],
    may_set_threads: bool = False,
    mds: Descs | None = None,
) -> Kernel:
    """`numpy_kernel` for pdlib's own functions, which leave OpenMP alone."""
    layouts, writes = mds or {tensor: md.plain() for tensor, md in request.mds.items()}, request.writes
    halved = [tensor for tensor in writes if layouts[tensor].data_type in INT4]  # whose arrays are copies

    def emit(program: Program, at: Places) -> None:
        def call() -> None:
            arrays = {tensor: at[tensor].view(md) for tensor, md in layouts.items()}
            for tensor, array in arrays.items():
                array.flags.writeable = tensor in writes
            function(**arrays)
            for tensor in halved:
                at[tensor].rest()[: layouts[tensor].nbytes] = nibbles.packed(arrays[tensor])

        program.add_python(call, may_set_threads)

    return Kernel(name, layouts, emit)


def choose(request: Request) -> Kernel:
    """The engine's preferred kernel for a request that another kernel makes."""
    return cast(Kernel, default_engine().choose(request))


def inference_kernel(op: Op, attr: Attr | None = None, **tensors: Any) -> Kernel:
    """The kernel for one forward step of a composed kernel."""
    return choose(forward_request(op, "forward_inference", tensors, attr))


def zeros(nbytes: int) -> Ref:
    """A place that holds zeros, for an input."""
    return Ref(Buffer(allocate(nbytes, np.zeros)))


def constant(values: Array) -> Ref:
    """A place that holds `values` in C order, for an input."""
    place = zeros(values.nbytes)
    place.buffer.data[:] = np.ravel(values).view(np.uint8)
    return place


def add_reorder(program: Program, src_md: MemoryDesc, src: Ref, dst_md: MemoryDesc, dst: Ref) -> None:
    """Append a copy from one layout to another."""
    program.add(_reorder(src_md, dst_md, thread_setting())[0], {"src": src, "dst": dst})


def reorder_runner(src_md: MemoryDesc, dst_md: MemoryDesc) -> Runner:
    """Copies its first array to its second."""
    return _reorder(src_md, dst_md, thread_setting())[1]


@lru_cache(maxsize=256)
def _reorder(src_md: MemoryDesc, dst_md: MemoryDesc, threads: tuple[int, bool]) -> tuple[Kernel, Runner]:
    kernel = inference_kernel(Reorder(), src=src_md, dst=dst_md)
    return kernel, Runner.of(kernel, ("src", "dst"))


clear_reorders = _reorder.cache_clear


def with_pinned_layouts(kernel: Kernel, request: Request) -> Kernel:
    """`kernel`, between reorders where it wants another layout than `request` pins."""
    pinned = {name: md for name, md in request.mds.items() if not md.is_any}
    moved = [name for name, md in pinned.items() if md != kernel.mds[name]]

    def emit(program: Program, at: Places) -> None:
        writes, reads = request.writes, {*request.reads, *(["dst"] if request.attr.has_sum else [])}
        inner = {**at, **{name: program.scratch(kernel.mds[name].nbytes) for name in moved}}
        for name in moved:
            if name in reads:
                add_reorder(program, pinned[name], at[name], kernel.mds[name], inner[name])
        program.add(kernel, inner)
        for name in moved:
            if name in writes:
                add_reorder(program, kernel.mds[name], inner[name], pinned[name], at[name])

    name, mds = f"{kernel.name}+reorder" if moved else kernel.name, {**kernel.mds, **pinned}
    return Kernel(name, mds, emit if moved else kernel.emit, kernel.is_slow, kernel.c_descriptor)
