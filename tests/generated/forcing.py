"""Runs a kernel on arrays in any layout, between pages that may not be touched."""

import ctypes
import mmap

import numpy as np

import pdlib
from pdlib.cpu.runtime.program import Runner, view_bytes


def _fenced(nbytes, at_end):
    size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + start), mmap.PAGESIZE, 0)
    data = block[mmap.PAGESIZE + (size - nbytes) * at_end :][:nbytes]
    data[:] = 255
    return data


def run_fenced(kernel, inputs, at_end):
    """Every argument that is not among `inputs`: an array, or bytes where it is opaque."""
    data = {name: _fenced(md.nbytes, at_end) for name, md in kernel.mds.items()}
    seen = {name: view_bytes(data[name], md) if md.is_plain else data[name] for name, md in kernel.mds.items()}
    for name, value in inputs.items():
        md = kernel.mds[name]
        seen[name][...] = (
            value if md.is_plain or name == "workspace" else pdlib.Memory.from_array(value).reorder(md)._data
        )
    Runner.of(kernel, list(data)).run(list(data.values()))
    return {name: array for name, array in seen.items() if name not in inputs}
