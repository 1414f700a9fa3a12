"""Panels: groups of output channels whose weights lie side by side, one step of depth after another."""

from functools import lru_cache

from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import LINE
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.tags import Tag

TALLEST_TILE = 6
# For each arithmetic, the steps of depth that a lane takes at once. For operands that come in words, a word is a step.
IN_A_WORD = {"f32": 1, "bf16": 2, "int8": 4, "bf16_words": 1, "u8_words": 1}


def widest_panel() -> int:
    """The most columns in a tile."""
    return 4 * LINE if target().registers == 32 else LINE


def tile_height() -> int:
    """The most rows in a tile. Its sums share the registers with a row of the panel, a factor and a product."""
    vectors = widest_panel() // target().lanes
    return min((target().registers - vectors - 2) // vectors, TALLEST_TILE)


def panel_width(columns: int) -> int:
    """The widest panel, or the next narrower if that halves the columns more evenly or leaves no thin rest."""
    widest = widest_panel()
    if columns <= widest or widest == LINE:
        return min(-(-columns // LINE) * LINE, widest)

    def cost(width: int) -> float:
        panels = -(-columns // width)
        first_half = panels // 2 * width
        has_thin_rest = 0 < columns % width <= LINE
        return max(first_half, columns - first_half) * (1 if width == widest else 1.03) + has_thin_rest * LINE / 4

    return min(widest, widest - LINE, key=cost)


@lru_cache(maxsize=1024)
def in_panels(weights: MemoryDesc, column_axis: int, width: int, in_a_word: int = 1) -> MemoryDesc:
    """`weights` in panels of `width`. A window's taps go outside its input channels."""
    if weights.ndim > 2:
        blocks = (0, width), *[(1, in_a_word)] * (in_a_word > 1)
        return weights.with_format(Tag(weights.letters, (0, *range(2, weights.ndim), 1), blocks))
    # oneDNN has no tag for a matrix that blocks one axis alone. A block of depth changes nothing but the padding.
    depth_axis = 1 - column_axis
    blocks = (depth_axis, LINE), (column_axis, width), *[(depth_axis, in_a_word)] * (in_a_word > 1)
    return weights.with_format(Tag(weights.letters, (column_axis, depth_axis), blocks))
