"""The entry of the implementation list, for the forward and the backward-data pass."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from attrs import evolve

from pdlib.cpu.adapters.arithmetic import Step, chain
from pdlib.cpu.generated.winograd.blocks import Block, blocks
from pdlib.cpu.generated.winograd.cost import Problem, beats_direct, tiles_by_cost
from pdlib.cpu.generated.winograd.pipeline import Pipeline
from pdlib.cpu.generated.winograd.weights import WinogradWeights
from pdlib.cpu.kernel import Kernel, Places, choose, inference_kernel
from pdlib.cpu.recipe import Recipe, Value
from pdlib.cpu.runtime.program import Program, Runner
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc import post_ops
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def winograd_kernels(request: Request) -> Iterator[Kernel]:
    """One kernel for each tile size, the cheapest first. With "auto", only if that one beats direct convolution."""
    op = request.op
    assert isinstance(op, Convolution)
    if op.algorithm == "direct":
        raise UnimplementedError("the algorithm is 'direct'")
    if request.prop_kind == "backward_weights" or request.epilogue:
        raise UnimplementedError("it covers neither backward_weights nor an epilogue")
    if (op.window.kernel, op.window.strides, op.window.dilations, op.groups) != ((3, 3), (1, 1), (1, 1), 1):
        raise UnimplementedError("it covers only 3x3 kernels, with stride 1 and without dilation or groups")
    if any(md.data_type != "f32" for md in request.mds.values()) or request.attr.scales or request.attr.has_sum:
        raise UnimplementedError("it covers only f32, without scales or a Sum post-op")
    problem, pinned = _problem(request, op), request.mds["weights"]
    tiles = tiles_by_cost(problem)
    if isinstance(pinned.opaque, WinogradWeights):
        tiles = [pinned.opaque.tile]
    elif op.algorithm == "auto" and not (pinned.is_any and beats_direct(problem, tiles[0])):
        raise UnimplementedError("direct convolution is faster here")
    return (_kernel(request, problem, tile) for tile in tiles)


def _ends(request: Request) -> tuple[str, str]:
    return ("src", "dst") if request.is_fwd else ("diff_dst", "diff_src")


def _problem(request: Request, op: Convolution) -> Problem:
    src, dst = (request.mds[name].shape for name in _ends(request))
    padding = op.window.before if request.is_fwd else tuple(2 - before for before in op.window.before)
    return Problem(src[0], src[1], dst[1], src[2:], dst[2:], padding, request.prop_kind != "forward_inference")


def _kernel(request: Request, problem: Problem, tile: int) -> Kernel:
    threads = get_num_threads()
    parts = blocks(problem, tile, threads)
    weights = WinogradWeights(tile, not request.is_fwd, _weights_form(problem, tile, parts))
    mds = {name: md.channels_last() for name, md in request.mds.items()} | {"weights": weights.md}

    @cache
    def steps() -> Kernel:
        with using_threads(threads, exactly=True):
            return _steps(request, mds, problem, weights, parts)

    @cache
    def direct() -> Runner:
        op = evolve(request.op, algorithm="direct")  # type: ignore[misc]
        with using_threads(threads):
            return Runner.of(choose(evolve(request, op=op, mds=mds | {"weights": weights.plain})), list(mds))

    def emit(program: Program, at: Places) -> None:
        sampled = steps().mds["samples"]
        samples, plain = program.scratch(sampled.nbytes), {**at, "weights": weights.plain_place(at["weights"])}

        def redo_unless_finite() -> None:
            """A transform spreads NaN or inf over its whole tile, so such input goes through direct convolution."""
            values = samples.view(sampled)
            if not np.vdot(values, values) < np.inf:
                direct().run([plain[name].rest() for name in mds])

        program.add(steps(), {**at, "samples": samples})
        program.add_python(redo_unless_finite)

    return Kernel(f"pdlib:winograd_{tile}x{tile}", mds, emit)


def _weights_form(problem: Problem, tile: int, parts: list[Block]) -> MemoryDesc:
    matrices = MemoryDesc(((tile + 2) ** 2, problem.reads, problem.writes))
    if problem.is_training or any(block.lanes > 1 for block in parts):
        return matrices.plain()
    data = MemoryDesc((matrices.shape[0], parts[0].rows_a_lane * problem.tiles(tile)[1], problem.reads)).plain()
    chosen = inference_kernel(Matmul(), src=data, weights=matrices).mds["weights"]
    return chosen if chosen.blocks and chosen.is_dense else matrices.plain()


def _steps(
    request: Request, mds: dict[str, MemoryDesc], problem: Problem, weights: WinogradWeights, parts: list[Block]
) -> Kernel:
    """The convolution. It has one more output, `samples`, which is finite if all that went in was."""
    recipe, tile, (src, dst) = Recipe(request), weights.tile, _ends(request)
    recipe.mds |= mds
    pipeline, taken = Pipeline(recipe, problem, tile, parts[0]), 0
    samples = recipe.argument("samples", MemoryDesc((sum(block.lanes for block in parts), problem.writes)).plain())
    for block in parts:
        product = pipeline.multiply(pipeline.transform_data(block, recipe[src]), Value(weights.form, "weights"))
        if "bias" in recipe:
            pipeline.add_bias(product, recipe["bias"])
        pipeline.sample(product, samples.part(taken * problem.writes, (block.lanes, problem.writes)))
        taken += block.lanes
        of_block = partial(_part_of, block, tile, problem)
        pipeline.transform_result(block, product, result := of_block(recipe[dst]))
        finish: list[Step] = [
            (post_op.algorithm, of_block(recipe[post_op.name])) if isinstance(post_op, post_ops.Binary) else post_op
            for post_op in request.attr.post_ops
            if not isinstance(post_op, post_ops.Sum)
        ]
        chain(recipe, result, *_with_cheap_relu(recipe, result, finish), out=result)
    return recipe.kernel()


def _with_cheap_relu(recipe: Recipe, result: Value, steps: list[Step]) -> list[Step]:
    """The relu that keeps NaN computes an exponential. It is not needed on `result`, which is finite or made again."""
    match steps:
        case [post_ops.NAN_KEEPING_RELU, *rest]:
            return [post_ops.Eltwise("relu"), *rest]
        case [("add", operand), post_ops.NAN_KEEPING_RELU, *rest]:
            # relu(y + r) is max(-y, r) + y, bit for bit, and a maximum passes on a NaN in its operand.
            return [("mul", recipe.constant(np.full((1, 1, 1, 1), -1))), ("max", operand), ("add", result), *rest]
    return steps


def _part_of(block: Block, tile: int, problem: Problem, value: Value) -> Value:
    """The (image, y, x, channel) of a block in dst, or in an operand that broadcasts to dst."""
    batch, channels, height, width = value.md.shape
    images = block.images if batch == problem.batch else range(1)
    rows = range(height)[block.tile_rows.start * tile : block.tile_rows.stop * tile] if height > 1 else range(1)
    return value.part((images[0] * height + rows[0]) * width * channels, (len(images), len(rows), width, channels))
