"""Draws a memory descriptor as SVG: one cell for each slot of the buffer, in the order of their addresses."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Literal

from pdlib.desc.dtypes import byte_count

if TYPE_CHECKING:
    from pdlib.desc.memory_desc import MemoryDesc

Content = tuple[int, ...] | Literal["padding", "gap"]

_MAX_COLUMNS, _MAX_ROWS, _LAST_ROWS = 16, 16, 4
_CHARACTER, _LINE, _MARGIN, _BLOCK_GAP = 7, 22, 12, 6  # in pixels
# The drawing brings its own background, so that it reads the same on light and dark pages.
_PAPER, _INK, _FAINT = "#fbfbf9", "#1f2328", "#656d76"
_COLOURS = ("#a9d2f3", "#fbc98e", "#b3e0a6", "#f5b3c0", "#d3c0ef", "#f3e58e", "#9fe0d8", "#dfc3a8")
_EMPTY_STYLES = {"padding": 'fill="#dcdee1"', "gap": f'fill="none" stroke="{_FAINT}" stroke-dasharray="2 3"'}


def content_at(md: MemoryDesc, offset: int) -> Content:
    """The index of the element that is `offset` slots into the buffer, or why none is."""
    index = [0] * md.ndim
    for axis, count, stride in _levels(md):
        digit, offset = divmod(offset, stride)
        if digit >= count:
            return "gap"
        index[axis] = index[axis] * count + digit
    if offset:
        return "gap"
    return tuple(index) if all(at < size for at, size in zip(index, md.shape, strict=True)) else "padding"


def draw(md: MemoryDesc) -> str:
    """The picture of `md`. Of a large tensor it shows the first and the last rows."""
    lines = [f"{md.shape} {md.data_type} in {md.format}: {md.nbytes:,} bytes"]
    cells: list[str] = []
    if md.outer_strides is None or not md.size:
        reason = "Not chosen yet" if md.is_any else "Only its kernel knows this layout" if md.opaque else "No elements"
        lines.append(f"{reason}: there is nothing to draw.")
        right = rows = 0
    else:
        cells, right, rows = _grid(md)
        lines.append(f"Each cell shows its ({','.join(md.letters)}); colour follows {md.letters[_coloured_axis(md)]}.")
    width = max(right, _MARGIN + _CHARACTER * max(map(len, lines)) + 8) + _MARGIN
    height = 2 * _MARGIN + (len(lines) + rows) * _LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
            f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="11">',
            f"<title>{escape(lines[0])}</title>",
            f'<rect width="{width}" height="{height}" rx="6" fill="{_PAPER}"/>',
            _text(_MARGIN, 0, lines[0], _INK, "start"),
            _text(_MARGIN, 1, lines[1], _FAINT, "start"),
            *cells,
            "</svg>",
        ]
    )


def _grid(md: MemoryDesc) -> tuple[list[str], int, int]:
    """The cells with each row's offset, their right edge, and the number of rows."""
    slots, columns = 2 * md.nbytes // byte_count(2, md.data_type), _columns(md)
    block = md.blocks[-1][1] if md.blocks and columns % md.blocks[-1][1] == 0 else columns
    cell = _CHARACTER * max(len(_label(tuple(size - 1 for size in md.shape))), 3) + 6
    left = _MARGIN + _CHARACTER * (len(f"{slots:,}") + 2)
    starts, parts = range(0, slots, columns), []
    shown = (
        [*starts] if len(starts) <= _MAX_ROWS else [*starts[: _MAX_ROWS - _LAST_ROWS - 1], -1, *starts[-_LAST_ROWS:]]
    )
    for row, start in enumerate(shown, 2):
        if start < 0:
            skipped = (len(starts) - _MAX_ROWS + 1) * columns
            parts.append(_text(left, row, f"... {skipped:,} slots ...", _FAINT, "start"))
            continue
        parts.append(_text(left - _CHARACTER, row, f"+{start:,}", _FAINT, "end"))
        for column in range(min(columns, slots - start)):
            parts += _cell(md, start + column, left + column * cell + column // block * _BLOCK_GAP, row, cell)
    return parts, left + columns * cell + (columns - 1) // block * _BLOCK_GAP, len(shown)


def _cell(md: MemoryDesc, offset: int, x: int, row: int, width: int) -> Iterator[str]:
    content = content_at(md, offset)
    if isinstance(content, str):
        style, label, ink = _EMPTY_STYLES[content], content[:3], _FAINT
    else:
        style, label, ink = f'fill="{_COLOURS[content[_coloured_axis(md)] % len(_COLOURS)]}"', _label(content), _INK
    yield f'<rect x="{x}" y="{_MARGIN + row * _LINE + 1}" width="{width - 2}" height="{_LINE - 2}" rx="2" {style}/>'
    yield _text(x + width // 2 - 1, row, label, ink, "middle")


def _levels(md: MemoryDesc) -> list[tuple[int, int, int]]:
    """The (axis, count, stride) of each nested loop over the buffer, outermost first."""
    inner, step, counts = [], 1, list(md.padded_shape)
    for axis, size in reversed(md.blocks):
        inner.append((axis, size, step))
        step *= size
        counts[axis] //= size
    levels = [*zip(range(md.ndim), counts, md.element_strides, strict=True), *inner]
    return sorted((level for level in levels if level[1] > 1), key=lambda level: -level[2])


def _columns(md: MemoryDesc) -> int:
    """The longest row that ends where a loop of the layout ends, so that like elements line up."""
    limit = _MAX_COLUMNS if len(_label(md.shape)) < 9 else _MAX_COLUMNS // 2
    periods = [period for _, count, stride in _levels(md) for period in (stride, count * stride)] or [1]
    best = max((period for period in periods if period <= limit), default=1)
    longer = min((period for period in periods if period > best), default=best)
    return max(best, math.gcd(longer, limit)) if best > 1 or longer == 1 else limit


def _coloured_axis(md: MemoryDesc) -> int:
    return min(1, md.ndim - 1)


def _label(index: tuple[int, ...]) -> str:
    return ",".join(map(str, index))


def _text(x: int, row: int, text: str, colour: str, anchor: str) -> str:
    y = _MARGIN + row * _LINE + 15
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{escape(text)}</text>'
