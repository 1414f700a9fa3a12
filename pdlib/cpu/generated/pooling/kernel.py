"""Generated pooling, as an entry of the implementation list."""

import math
from functools import lru_cache
from typing import cast

import numpy as np

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.generated.pooling.passes import Variant, backward, forward
from pdlib.cpu.generated.product.finish import with_adjacent
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.dtypes import DTYPES, INT8, ITEMSIZES
from pdlib.desc.kinds.pooling import Pooling
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

NAME = "pdlib:pooling"
UNROLLED_KERNELS = ((1, 2), (1, 3), (2, 2), (3, 3))
MOST_F32_TERMS = 256  # a longer average adds in f64
FEWEST_CHANNELS = 8  # with fewer, the mean of a whole image is faster with its vectors along the pixels
WORK_OF_A_TAP = 4  # in multiply-adds
_UNIT_AXIS = (1, 1, 1, 1, 1, 0, 0, 1, 0, 0)  # the fields of an `Axis` of one pixel, for those that an image lacks


def pooling_kernel(request: Request) -> Kernel:
    """Both passes in f32, and an int8 maximum in inference."""
    op, names = cast(Pooling, request.op), ("src", "dst") if request.is_fwd else ("diff_src", "diff_dst")
    _check(request, op)
    if request.is_fwd and _is_mean_of_thin_image(op, request.mds["src"]):
        raise UnimplementedError("the mean of a whole image of few channels is faster as a reduction")
    variant = _variant(op, request.data_type, request.prop_kind != "forward_inference")
    src, dst = (with_adjacent(request.mds[name], 1) for name in names)
    mds = {names[0]: src, names[1]: dst}
    if variant.winner_kind:
        mds["workspace"] = _workspace(request, dst.size * ITEMSIZES[variant.winner_kind])
    threads = threads_for_work(WORK_OF_A_TAP * dst.size * math.prod(op.window.kernel))

    def emit(program: Program, at: Places) -> None:
        places = [at[name] for name in (*names, "workspace" if variant.winner_kind else names[1])]
        code = compiled(forward if request.is_fwd else backward, variant)
        program.add_generated(code, threads, *places, *_geometry(op, src, dst))

    is_moved = any(not request.mds[name].is_any and request.mds[name] is not mds[name] for name in names)
    return Kernel(NAME, mds, emit, is_slow=is_moved and _is_ordinary(op, src))


def _check(request: Request, op: Pooling) -> None:
    types = {md.data_type for md in request.mds.values()}
    takes_int8 = op.algorithm == "max" and request.prop_kind == "forward_inference"
    if len(types) > 1 or request.data_type not in ("f32", *(INT8 if takes_int8 else ())):
        raise UnimplementedError("it covers only f32, and an int8 maximum in inference")
    if request.attr.changes_values or not all(md.size for md in request.mds.values()):
        raise UnimplementedError("it covers only tensors with elements, and no post-ops")
    if math.prod(op.window.kernel) >= 2**31:
        raise UnimplementedError("it covers only kernels of fewer than 2**31 taps")


def _is_mean_of_thin_image(op: Pooling, src: MemoryDesc) -> bool:
    is_whole = op.window.kernel == src.shape[2:] and not any(op.window.before + op.window.after)
    return op.algorithm != "max" and is_whole and max(op.window.dilations) == 1 and src.shape[1] < FEWEST_CHANNELS


@lru_cache(maxsize=256)
def _variant(op: Pooling, kind: str, is_training: bool) -> Variant:
    window, taps = op.window, math.prod(op.window.kernel)
    depth, height, width = (1, 1, *window.kernel)[-3:]
    is_unrolled = depth == 1 and (height, width) in UNROLLED_KERNELS and max(window.dilations) == 1
    unrolled = (height, width) if is_unrolled else (0, 0)
    if op.algorithm != "max":
        return Variant(kind, "f32" if taps <= MOST_F32_TERMS else "f64", 0, "", unrolled)
    if kind in INT8:
        return Variant(kind, "", np.iinfo(DTYPES[kind]).min, "", unrolled)
    lowest = -np.inf if op.keeps_nan else float(np.finfo(np.float32).min)
    return Variant(kind, "", lowest, ("u8" if taps <= 256 else "s32") if is_training else "", unrolled)


def _workspace(request: Request, nbytes: int) -> MemoryDesc:
    if request.hint is None:
        return workspace_md(request, NAME, {"src": request.mds["src"].with_format("any")}, nbytes)
    if not request.hint.name.startswith(NAME):
        raise UnimplementedError("another implementation wrote the workspace")
    return request.hint.mds["workspace"]


def _is_ordinary(op: Pooling, src: MemoryDesc) -> bool:
    """Whether oneDNN is fast in the right format. Then a bad pin earns its warning, and no reorders hide it."""
    return not (op.keeps_nan or max(op.window.dilations) > 1 or op.has_partial_divisor(src.shape[2:]))


def _geometry(op: Pooling, src: MemoryDesc, dst: MemoryDesc) -> list[int]:
    """The code's integer arguments, which end with the fields of three `Axis`."""
    window, src_steps, dst_steps = op.window, src.element_strides, dst.element_strides
    words = [*src.shape[:2], src_steps[0], dst_steps[0], *_UNIT_AXIS * (5 - src.ndim)]
    for axis, size in enumerate(src.shape[2:]):
        before = window.before[axis]
        counted = (-before, size + window.after[axis]) if op.algorithm == "avg_include_padding" else (0, size)
        words += [size, dst.shape[axis + 2], window.kernel[axis], window.strides[axis], window.dilations[axis], before]
        words += [*counted, src_steps[axis + 2], dst_steps[axis + 2]]
    return words
