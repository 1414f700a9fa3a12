"""The entry of the implementation list."""

import math
from collections.abc import Iterator
from functools import partial

from pdlib.cpu.generated.product.finish import finish_of, with_adjacent
from pdlib.cpu.generated.winograd.convolve import emit_convolution
from pdlib.cpu.generated.winograd.cost import (
    Method,
    Problem,
    Schedule,
    beats_direct,
    cheapest,
    gradient_schedule,
    in_order_of_choice,
    methods_for,
)
from pdlib.cpu.generated.winograd.gradient import emit_gradient
from pdlib.cpu.generated.winograd.transforms import POINTS
from pdlib.cpu.generated.winograd.weights import TAPS, WinogradWeights, blocked_md
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

# For each backward pass: the tensor that is read in patches, the one that is cut into tiles, and the weights.
_ROLES = {
    "backward_data": ("diff_dst", "diff_src", "weights"),
    "backward_weights": ("src", "diff_dst", "diff_weights"),
}
_FORWARD_ROLES = "src", "dst", "weights"


def winograd_kernels(request: Request) -> Iterator[Kernel]:
    """One kernel for each tile size, the cheapest first. With "auto", only if that one beats direct convolution."""
    op = request.op
    assert isinstance(op, Convolution)
    if op.algorithm == "direct":
        raise UnimplementedError("the algorithm is 'direct'")
    if (op.window.kernel, op.window.strides, op.window.dilations, op.groups) != ((3, 3), (1, 1), (1, 1), 1):
        raise UnimplementedError("it covers only 3x3 kernels, with stride 1 and without dilation or groups")
    own = [md for name, md in request.mds.items() if op.tensor(name)]
    if any(md.data_type != "f32" or not md.size for md in own) or request.attr.scales:
        raise UnimplementedError("it covers only f32 tensors with elements, and no scales")
    if op.algorithm == "auto" and request.attr.fpmath_mode != "strict":
        raise UnimplementedError("direct convolution may use less precision here")
    source, tiled, weights = _ROLES.get(request.prop_kind, _FORWARD_ROLES)
    batch, writes, *size = request.mds[tiled].shape
    is_backward = request.prop_kind == "backward_data"
    padding = tuple(2 - before for before in op.window.before) if is_backward else op.window.before
    problem = Problem(batch, request.mds[source].shape[1], writes, tuple(size), padding, is_backward)
    threads = threads_for_work(TAPS * problem.reads * writes * batch * math.prod(size))
    asked, blocked = request.mds[weights], blocked_md(problem.reads, writes, is_backward)
    schedules = in_order_of_choice(_schedules(request, problem, asked, threads))
    is_reordered = not asked.is_any and asked != blocked
    if op.algorithm == "auto" and not (
        _is_packed_for(problem, asked) or beats_direct(problem, schedules[0], threads, is_reordered)
    ):
        raise UnimplementedError("direct convolution is faster here")
    return (_kernel(request, problem, schedule) for schedule in schedules)


def _is_packed_for(problem: Problem, weights: MemoryDesc) -> bool:
    return isinstance(weights.opaque, WinogradWeights) and weights.opaque.is_backward == problem.is_backward


def _schedules(request: Request, problem: Problem, weights: MemoryDesc, threads: int) -> list[Schedule]:
    if request.prop_kind == "backward_weights":
        return [gradient_schedule(problem, tile, threads) for tile in POINTS]
    if isinstance(weights.opaque, WinogradWeights) and _is_packed_for(problem, weights):
        return [cheapest(problem, weights.opaque.tile, (Method.PACKED,), threads)]
    # In training the weights change at every step, so packing them gains nothing.
    may_pack = weights.is_any and request.prop_kind == "forward_inference"
    return [cheapest(problem, tile, methods_for(problem, tile, may_pack), threads) for tile in POINTS]


def _kernel(request: Request, problem: Problem, schedule: Schedule) -> Kernel:
    source, tiled, weights = _ROLES.get(request.prop_kind, _FORWARD_ROLES)
    mds = {**request.mds, source: with_adjacent(request.mds[source], 1)}
    layout = WinogradWeights(schedule.tile, problem.reads, problem.writes, problem.is_backward)
    if schedule.method is not Method.PACKED:
        mds[weights] = layout.plain
    else:
        mds[weights] = layout.md if request.mds[weights].is_any else request.mds[weights]
    if schedule.method is Method.NEVER:
        mds[tiled] = with_adjacent(mds[tiled], 1)
        if "diff_bias" in mds:
            mds["diff_bias"] = mds["diff_bias"].plain()
        emit = partial(emit_gradient, problem, schedule, mds)
    else:
        emit = partial(emit_convolution, problem, schedule, finish_of(request, mds, tiled, 1), source, mds)
    return Kernel(f"pdlib:winograd_{schedule.tile}x{schedule.tile}", mds, emit)
