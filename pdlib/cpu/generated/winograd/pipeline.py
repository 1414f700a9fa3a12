"""The steps of a Winograd convolution on channels-last data.

Each transform is a small matrix times long contiguous rows, the one shape of product that oneDNN runs at the speed of
memory. A reorder between the two axes of a transform makes the rows long again. In the layouts below, `a` and `b` are
positions in a tile, down and across; `i` counts a lane's rows of tiles and `j` the tiles in a row. The lane is always
outermost, so that every step gives each thread the data that its own cache holds.
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from pdlib.cpu.generated.winograd.blocks import Block
from pdlib.cpu.generated.winograd.cost import Problem
from pdlib.cpu.generated.winograd.transforms import LONGEST_BANDED, data_runs, transforms
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.onednn.native import native_kernels
from pdlib.cpu.recipe import Recipe, Value
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc import post_ops
from pdlib.desc.attr import NO_ATTR, Attr
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import forward_request

_ADDING = Attr(post_ops=(post_ops.Sum(),))


class Pipeline:
    """Adds the steps for one block after another to a recipe."""

    def __init__(self, recipe: Recipe, problem: Problem, tile: int, largest: Block) -> None:
        self._recipe, self._problem, self._tile, self._span = recipe, problem, tile, tile + 2
        self._across = problem.tiles(tile)[1]
        rows = largest.lanes * largest.rows_a_lane * self._span
        room = MemoryDesc((rows, max(self._across * self._span, problem.src[1]), max(problem.reads, problem.writes)))
        # With lanes, stages of unequal size get separate buffers, or one lane would write where another has just been.
        buffers = [recipe.temporary(room.plain()) for _ in range(4 if largest.lanes > 1 else 2)]
        self._buffers, (self._data, self._product) = buffers[:2], buffers[-2:]
        self._wide_product: Callable[..., Kernel] = cache(_wide_product)

    def transform_data(self, block: Block, src: Value) -> Value:
        """From `src` to (lane, a b, j i, channel)."""
        (height, width), channels, span = self._problem.src, self._problem.reads, self._span
        (ping, pong), lanes, rows, across = self._buffers, block.lanes, block.rows_a_lane, self._across
        images, down, row = len(block.images), len(block.tile_rows), width * channels
        source = src.part(block.images[0] * height * row, (images, height, row))
        padding = self._problem.padding[0] - block.tile_rows[0] * self._tile
        # Positions go outside rows where they can: the reorder then takes short steps, and prefetches in its own lane.
        if images % lanes == 0:
            self._along(source, ping.part(0, (images, span, down, row)).transposed(0, 2, 1, 3), padding)
            halfway = ping.part(0, (lanes, images // lanes, span, down, width, channels)).transposed(0, 2, 4, 1, 3, 5)
        elif images == 1 and self._has_inner_bands(block, padding):
            self._along_bands(source, ping.part(0, (lanes, span, rows, row)).transposed(0, 2, 1, 3), padding)
            halfway = ping.part(0, (lanes, span, rows, width, channels)).transposed(0, 1, 3, 2, 4)
        else:
            self._along(source, ping.part(0, (images, down, span, row)), padding)
            halfway = ping.part(0, (lanes, rows, span, width, channels)).transposed(0, 2, 3, 1, 4)
        turned = self._recipe.copy(halfway, pong.part(0, halfway.md.shape)).view(lanes * span, width, rows * channels)
        target = self._data.part(0, (lanes * span, span, across, rows * channels)).transposed(0, 2, 1, 3)
        self._along(turned, target, self._problem.padding[1])
        return self._data.part(0, (lanes, span * span, across * rows, channels))

    def multiply(self, data: Value, weights: Value) -> Value:
        """The product at each position, in the same layout. Only plain weights can serve several lanes."""
        result = self._product.part(0, (*data.md.shape[:3], self._problem.writes))
        if weights.md.is_plain:
            self._recipe.run(Matmul(), src=data, weights=weights.view(1, *weights.md.shape), dst=result)
        else:
            src, dst = (value.view(*value.md.shape[1:]) for value in (data, result))
            self._recipe.run(Matmul(), src=src, weights=weights, dst=dst)
        return result

    def add_bias(self, product: Value, bias: Value) -> None:
        """The position (1, 1) goes into each result of its tile with the factor 1, so the bias is added there."""
        centres = self._positions(product, self._span + 1, 1)
        lanes, rows, channels = centres.md.shape
        with using_threads(lanes, exactly=True):
            self._times(np.ones((lanes, rows, 1)), bias.view(1, 1, channels), centres, _ADDING)

    def sample(self, product: Value, samples: Value) -> None:
        """Write sums, one for each lane and channel, in which every input, weight and bias has a part."""
        # The position (1, 1) mixes all of a tile but its rim, and with padding all round no input lies on rims alone.
        axes = zip(self._problem.padding, self._problem.src, self._problem.dst, strict=True)
        is_padded = all(0 < before <= out - size + 1 for before, size, out in axes)
        sampled = self._positions(product, *((self._span + 1, 1) if is_padded else (0, self._span**2)))
        lanes, rows, channels = sampled.md.shape
        with using_threads(lanes, exactly=True):
            self._times(np.ones((1, rows)), sampled, samples.view(lanes, 1, channels))

    def transform_result(self, block: Block, product: Value, dst: Value) -> None:
        """From the product to `dst`, the block's own (image, y, x, channel). What lies past an edge is left out."""
        (images, height, width, channels), span, tile = dst.md.shape, self._span, self._tile
        (ping, pong), lanes, rows, across = self._buffers, block.lanes, block.rows_a_lane, self._across
        matrix, rest = transforms(tile).result, across * rows * channels
        self._times(matrix, product.view(lanes * span, span, rest), ping.part(0, (lanes * span, tile, rest)))
        halfway = ping.part(0, (lanes, span, tile, across, rows, channels)).transposed(0, 4, 1, 3, 2, 5)
        turned = self._recipe.copy(halfway, pong.part(0, halfway.md.shape))
        row, wide_row, (whole, left) = width * channels, across * tile * channels, divmod(height, tile)
        strides = len(block.tile_rows) * span * wide_row, span * wide_row, wide_row, 1
        for first, count, kept in ((0, whole, tile), (whole, 1, left)):
            if count and kept:
                source = turned.part(first * span * wide_row, (images, count, span, row), strides)
                target = dst.part(first * tile * row, (images, count, kept, row), (height * row, tile * row, row, 1))
                self._times(matrix[:kept], source, target)

    @staticmethod
    def _positions(product: Value, first: int, count: int) -> Value:
        lanes, positions, rows, channels = product.md.shape
        strides = positions * rows * channels, channels, 1
        return product.part(first * rows * channels, (lanes, count * rows, channels), strides)

    def _has_inner_bands(self, block: Block, padding: int) -> bool:
        """Whether each lane has many rows of tiles, of which only the first and the last can meet the padding."""
        end = (len(block.tile_rows) - 1) * self._tile + 2 - padding
        is_long = (block.rows_a_lane - 2) * self._tile + 2 > LONGEST_BANDED  # a banded matrix cannot skip rows of dst
        return is_long and padding <= self._tile and end <= self._problem.src[0]

    def _along_bands(self, src: Value, dst: Value, padding: int) -> None:
        """`_along` for one image, whose lanes are the outer axis of `dst`."""
        (lanes, rows, span, row), strides, tile = dst.md.shape, dst.md.element_strides, self._tile
        inner = src.part((tile - padding) * row, (lanes, (rows - 2) * tile + 2, row), (rows * tile * row, row, 1))
        self._along(inner, dst.part(row, (lanes, rows - 2, span, row), strides), 0)
        for lane, at in itertools.product(range(lanes), (0, rows - 1)):
            target = dst.part(lane * strides[0] + at * row, (1, 1, span, row), strides)
            self._along(src, target, padding - (lane * rows + at) * tile)

    def _along(self, src: Value, dst: Value, padding: int) -> None:
        """Transform the middle axis of `src` (outer, size, inner) into `dst` (outer, tile, position, inner)."""
        (outer, size, inner), (_, tiles, span, _) = src.md.shape, dst.md.shape
        outer_step, tile_step, position_step, _ = dst.md.element_strides
        for matrix, start, first, repeats in data_runs(self._tile, tiles, size, padding):
            strides = src.md.element_strides[0], 2 * self._tile * inner, inner, 1
            source = src.part(start * inner, (outer, repeats, matrix.shape[1], inner), strides)
            row_step = position_step if len(matrix) == span else inner
            if row_step < position_step:  # a banded matrix has its rows in the order of dst
                matrix = matrix.reshape(tiles, span, -1).swapaxes(0, 1).reshape(matrix.shape)
            strides = outer_step, 2 * tile_step, row_step, 1
            self._times(matrix, source, dst.part(first * tile_step, (outer, repeats, len(matrix), inner), strides))

    def _times(self, matrix: Array, src: Value, dst: Value, attr: Attr = NO_ATTR) -> None:
        factor = self._recipe.constant(matrix.reshape((1,) * (src.md.ndim - matrix.ndim) + matrix.shape))
        kernel = self._wide_product(factor.md, src.md, dst.md, attr, get_num_threads())
        self._recipe.add(kernel, src=factor, weights=src, dst=dst)


def _wide_product(matrix: MemoryDesc, src: MemoryDesc, dst: MemoryDesc, attr: Attr, threads: int) -> Kernel:
    """oneDNN's GEMM kernel, which runs along a whole row where its first choice makes a call for every 64 values."""
    request = forward_request(Matmul(), "forward_inference", {"src": matrix, "weights": src, "dst": dst}, attr)
    kernels = native_kernels(request)
    first = next(kernels)
    return next((kernel for kernel in itertools.chain([first], kernels) if kernel.name.startswith("gemm")), first)
