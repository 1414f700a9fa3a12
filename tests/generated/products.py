"""Requests for the generated products, and their references in float64."""

import numpy as np
from attrs import evolve

from pdlib import MemoryDesc
from pdlib.cpu.kernel import reorder_runner
from pdlib.cpu.runtime.program import allocate
from pdlib.cpu.runtime.threads import using_threads
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.request import forward_request
from tests.generated.support import run_guarded


def laid_out(shape, order=None, gap=0, dtype="f32"):
    """A descriptor whose axes lie in `order`, outermost first, with `gap` unused elements after each of them."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis] + gap
    return MemoryDesc.from_layout(shape, dtype, MemoryDesc(shape, strides=strides).element_strides)


def channels_last(shape, gap=0):
    return laid_out(shape, (0, *range(2, len(shape)), 1), gap)


def request_for(op, term=None, operands=None, attr=None, **tensors):
    """A forward request, with the epilogue `term` over `operands`, which are descriptors by name."""
    request = forward_request(op, "forward_inference", tensors, attr)
    if term is None:
        return request
    return evolve(request.with_mds(operands or {}), epilogue=Epilogue(term, tuple(operands or ())))


def random_inputs(request, seed=0):
    rng = np.random.default_rng(seed)
    names = [*request.reads, *["dst"] * request.attr.has_sum]
    values = {name: rng.standard_normal(request.mds[name].shape) for name in names}
    return {
        name: value > 0 if request.mds[name].dtype == bool else (2 * value).astype(request.mds[name].dtype)
        for name, value in values.items()
    }


def run(offer, request, inputs, threads=1, in_place=None):
    """The tensors after `offer`'s kernel has run between guard pages. It must take pinned layouts as they are."""
    with using_threads(threads, exactly=True):
        kernel = offer(request)
    assert all(md.is_any or md == kernel.mds[name] for name, md in request.mds.items())
    stored = {name: packed(value, kernel.mds[name]) for name, value in inputs.items()}
    return run_guarded(kernel, stored, in_place)


def packed(values, md):
    if md.is_plain:
        return values
    data = allocate(md.nbytes)
    reorder_runner(md.plain(), md).run([values, data])
    return data


def wide(inputs):
    return {name: value.astype(np.float64) for name, value in inputs.items()}


def convolved(src, weights, window):
    """With weights (groups, outputs, inputs, ...) or (outputs, inputs, ...)."""
    rank = src.ndim - 2
    weights = weights if weights.ndim > src.ndim else weights[None]
    padded = np.pad(src, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)])
    views = np.lib.stride_tricks.sliding_window_view(padded, window.extents, range(2, 2 + rank))
    views = views[(..., *(slice(None, None, step) for step in window.strides + window.dilations))]
    views = views.reshape(len(src), len(weights), -1, *views.shape[2:])
    pixel, tap = "yx"[-rank:], "ij"[-rank:]
    result = np.einsum(f"ngc{pixel}{tap},goc{tap}->ngo{pixel}", views, weights, optimize=True)
    return result.reshape(len(src), -1, *result.shape[3:])
