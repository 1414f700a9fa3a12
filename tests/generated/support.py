"""Runs kernels on memory that borders on pages which must not be touched."""

import ctypes
import mmap

import numpy as np

from pdlib.cpu.engine import CpuEngine
from pdlib.cpu.runtime.program import Buffer, Program, Ref, view_bytes
from pdlib.desc.dtypes import ITEMSIZES, NARROW_TYPES

GRAPH_TYPES = {name: size for name, size in ITEMSIZES.items() if name not in NARROW_TYPES}
THREAD_COUNTS = (1, 2, 3, 7)
_POISON = 0xFF  # NaN in every float type
_PROT_NONE = 0

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(nbytes, at_end=True):
    """Bytes full of NaN that end just before a forbidden page, or else start just after one."""
    page = mmap.PAGESIZE
    room = -(-nbytes // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    block[:] = _POISON
    for start in (0, page + room):
        assert _mprotect(block.ctypes.data + start, page, _PROT_NONE) == 0
    start = page + room - nbytes if at_end else page
    return block[start : start + nbytes]


def kernel_named(request, prefix):
    """The first of the engine's kernels for `request` whose name starts with `prefix`."""
    names = []
    for kernel in CpuEngine().choices(request):
        if kernel.name.startswith(prefix):
            return kernel
        names.append(kernel.name)
    raise AssertionError(f"expected a kernel named {prefix}..., got {names}")


def run_guarded(kernel, inputs, in_place=None):
    """Run `kernel` on `inputs`, by name, and return all its tensors by name.

    Inputs have their logical shapes, or are the bytes of layouts that are not plain. `in_place` maps an output to the
    input whose memory it shares. The kernel runs twice, with the tensors and the scratch before forbidden pages and
    after them. Both runs must give the same bits, and leave the gaps of strided tensors alone.
    """
    first, second = (_run(kernel, inputs, in_place or {}, at_end) for at_end in (True, False))
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), f"{name} differs between two runs"
    return first


def _run(kernel, inputs, in_place, at_end):
    memory = {name: guarded(_reach(md), at_end) for name, md in kernel.mds.items()}
    memory |= {output: memory[source] for output, source in in_place.items()}
    tensors = {name: view_bytes(memory[name], md) if md.is_plain else memory[name] for name, md in kernel.mds.items()}
    for name, values in inputs.items():
        tensors[name][...] = values
    program = Program()
    program.add(kernel, {name: Ref(Buffer(data)) for name, data in memory.items()})
    program.scratch_buffer.point_at(guarded(program.scratch_nbytes, at_end))
    program.run()
    results = {name: tensor.copy() for name, tensor in tensors.items()}
    for name, md in kernel.mds.items():
        if md.is_plain and not md.is_dense:
            tensors[name][..., None].view(np.uint8)[...] = _POISON
            assert (memory[name] == _POISON).all(), f"the gaps of {name} were written"
    return results


def _reach(md):
    """The bytes up to the last element. A strided view has no gap after that."""
    if not md.is_plain or not md.nbytes:
        return md.nbytes
    last = sum((size - 1) * stride for size, stride in zip(md.shape, md.element_strides, strict=True))
    return (last + 1) * md.dtype.itemsize
