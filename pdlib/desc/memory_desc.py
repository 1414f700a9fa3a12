"""Where each element of a tensor sits in memory."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from attrs import field, frozen

from pdlib.desc.checks import MAX_NBYTES, Shape, as_shape, axis_index, integer
from pdlib.desc.dtypes import DTYPES, ITEMSIZES, Array, byte_count, type_name
from pdlib.desc.engine import OpaqueLayout, default_engine
from pdlib.desc.picture import draw
from pdlib.desc.tags import ABSTRACT, Blocks, Tag, parse_tag
from pdlib.errors import ArgumentError, LayoutError, ShapeError


@frozen(init=False, repr=False)
class MemoryDesc:
    """A tensor's logical shape, data type and layout.

    `format` is "any", which a descriptor class resolves, or a tag such as "nchw" or "nChw8c". `strides`, in elements,
    describes a plain layout instead. Two descriptors are equal when they place every element alike.
    """

    shape: Shape
    data_type: str
    _placement: object
    nbytes: int = field(eq=False)
    padded_shape: Shape = field(eq=False)
    outer_strides: Shape | None = field(eq=False)
    blocks: Blocks = field(eq=False)
    opaque: OpaqueLayout | None = field(eq=False)
    letters: str = field(eq=False)

    def __init__(
        self, shape: Sequence[int], dtype: Any = "f32", format: str = "any", *, strides: Sequence[int] | None = None
    ) -> None:
        shape, data_type = as_shape("shape", shape), type_name(dtype)
        if not isinstance(format, str) or (strides is not None and format != "any"):
            raise LayoutError(f"format: expected a tag or strides, got {format!r} and strides={strides!r}")
        if strides is not None:
            self._fill(shape, data_type, _checked_strides(shape, strides))
        elif format == "any":
            self._fill(shape, data_type)
        else:
            tag = parse_tag(format)
            if len(tag.order) != len(shape):
                raise LayoutError(f"format: expected a tag of {len(shape)} axes for shape {shape}, got {format!r}")
            self._fill(shape, data_type, _dense_strides(shape, tag), tag.blocks, letters=tag.letters)
            expect_known_blocks(self)

    def _fill(
        self,
        shape: Shape,
        data_type: str,
        strides: Shape | None = None,
        blocks: Blocks = (),
        opaque: OpaqueLayout | None = None,
        letters: str = "",
    ) -> None:
        itemsize = ITEMSIZES[data_type]
        if math.prod(filter(None, shape)) * itemsize > MAX_NBYTES:
            raise ShapeError(f"shape: expected at most 2**40 bytes, got {shape} of {data_type}")
        placement: object = opaque
        nbytes, padded = opaque.nbytes if opaque else 0, shape
        if strides is not None:
            runs = _runs(shape, strides, blocks)
            padded = tuple(math.prod(count for count, _ in axis) for axis in runs)
            placement = () if 0 in shape else runs
            extent = max((count * stride for axis in runs for count, stride in axis), default=1)
            nbytes = 0 if 0 in shape else byte_count(extent, data_type)
        if nbytes > MAX_NBYTES:
            raise ShapeError(f"shape: expected at most 2**40 bytes, got {nbytes} for {shape} with strides {strides}")
        letters = letters or ABSTRACT[: len(shape)]
        self.__attrs_init__(shape, data_type, placement, nbytes, padded, strides, blocks, opaque, letters)

    @classmethod
    def from_layout(
        cls,
        shape: Shape,
        data_type: str,
        strides: Shape | None = None,
        blocks: Blocks = (),
        opaque: OpaqueLayout | None = None,
        letters: str = "",
    ) -> MemoryDesc:
        """For implementations: a descriptor from parts that are already known to be valid."""
        md = cls.__new__(cls)
        md._fill(shape, data_type, strides, blocks, opaque, letters)
        return md

    @classmethod
    def from_array(cls, array: Array, axes: str | None = None) -> MemoryDesc:
        """The layout that `array` has. `axes`, such as "nhwc" or "hwio", says what its axes mean."""
        array = in_logical_order(array, axes)
        data_type, shape = type_name(array.dtype, "array"), as_shape("array.shape", array.shape)
        strides = _checked_strides(shape, in_elements(shape, array.strides, array.itemsize))
        return cls.from_layout(shape, data_type, strides, letters=parse_tag(axes).letters if axes else "")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of an element. `data_type` is oneDNN's name for it."""
        return DTYPES[self.data_type]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, padding aside."""
        return math.prod(self.shape)

    @property
    def is_any(self) -> bool:
        """Whether the layout is still open."""
        return self._placement is None

    @property
    def is_plain(self) -> bool:
        """Whether strides alone describe the layout, so that NumPy can view it."""
        return self.outer_strides is not None and not self.blocks

    @property
    def is_dense(self) -> bool:
        """Whether a tag describes the layout, with no gaps between rows."""
        dense_nbytes = byte_count(math.prod(self.padded_shape), self.data_type)
        return self.outer_strides is not None and self.nbytes == dense_nbytes

    @property
    def element_strides(self) -> Shape:
        """The step along each axis, in elements; along a blocked axis, from one block to the next."""
        if self.outer_strides is None:
            raise LayoutError(f"{self!r} has no strides: expected a plain or blocked layout")
        return self.outer_strides

    @property
    def tag(self) -> Tag:
        """The order of the axes and their blocks, whether or not the layout is dense."""
        strides, counts = self.element_strides, _outer_counts(self.shape, self.blocks)
        order = sorted(range(self.ndim), key=lambda axis: (-strides[axis], counts[axis] <= 1))
        return Tag(self.letters, tuple(order), self.blocks)

    @property
    def format(self) -> str:
        """The layout's name: "any", a tag, a tag with its strides, or the name of an opaque layout."""
        if self.outer_strides is None:
            return self.opaque.name if self.opaque else "any"
        return str(self.tag) if self.is_dense else f"{self.tag} with strides {self.outer_strides}"

    def matches(self, format: str) -> bool:
        """Whether the tag `format` places the elements as this descriptor does."""
        if (text := str(format)) == "any":
            return self.is_any
        tag = parse_tag(text)
        return len(tag.order) == self.ndim and self == self.with_format(tag)

    def with_format(self, format: str | Tag) -> MemoryDesc:
        """The same shape and type in another dense layout."""
        if isinstance(format, str) and format == "any":
            return self.from_layout(self.shape, self.data_type)
        if not isinstance(format, Tag):
            return MemoryDesc(self.shape, self.data_type, format)
        if len(format.order) != self.ndim:
            raise LayoutError(f"format: expected a tag of {self.ndim} axes for shape {self.shape}, got {format.order}")
        strides = _dense_strides(self.shape, format)
        return self.from_layout(self.shape, self.data_type, strides, format.blocks, letters=self.letters)

    def plain(self) -> MemoryDesc:
        """The same shape and type in C order."""
        return self.with_format(Tag(self.letters, tuple(range(self.ndim))))

    def channels_last(self) -> MemoryDesc:
        """The same shape and type with axis 1 innermost."""
        return self.with_format(Tag(self.letters, (0, *range(2, self.ndim), 1)[: self.ndim]))

    def spelled(self, letters: str) -> MemoryDesc:
        """An equal descriptor that shows its format in `letters`."""
        return self.from_layout(self.shape, self.data_type, self.outer_strides, self.blocks, self.opaque, letters)

    def reshaped(self, shape: Shape) -> MemoryDesc | None:
        """The same memory under another shape of equal size, or None where that takes a copy."""
        if shape == self.shape:
            return self
        if self.is_any or not self.size:
            md = MemoryDesc(shape, self.data_type)
            return md if self.is_any else md.plain()
        if not self.is_plain:
            return None
        # NumPy knows the rule; the view is never read, so it needs no memory behind it.
        view = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.element_strides)
        try:
            return MemoryDesc(shape, self.data_type, strides=view.reshape(shape, copy=False).strides)
        except ValueError:
            return None

    def transposed(self, axes: Sequence[int]) -> MemoryDesc:
        """The same memory with its axes in the order `axes`, as `np.transpose` takes them."""
        given = axes.tolist() if isinstance(axes, np.ndarray) and axes.size == self.ndim else axes
        axes = [axis_index("axes", axis, self.ndim) for axis in given] if isinstance(given, Sequence) else []
        if sorted(axes) != list(range(self.ndim)):
            raise ShapeError(f"axes: expected each of the {self.ndim} axes once, got {given!r}")
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.element_strides))
        if self.blocks:
            blocks = tuple((axes.index(axis), size) for axis, size in self.blocks)
            return self.from_layout(shape, self.data_type, strides, blocks)
        return MemoryDesc(shape, self.data_type, strides=strides)

    def to_svg(self) -> str:
        """A drawing of where the elements sit in memory, with blocks, gaps and padding. Notebooks show it."""
        return draw(self)

    def save_svg(self, path: str | os.PathLike[str]) -> None:
        """Write `to_svg()` to a file."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.to_svg() + "\n")

    def _repr_html_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"MemoryDesc({self.shape}, {self.data_type!r}, {self.format!r})"


def expect_known_blocks(md: MemoryDesc) -> None:
    """Refuse a blocked layout that no kernel or reorder could take. Only such a layout loads the library."""
    if md.blocks:
        default_engine().expect_known_blocks(md)


def in_logical_order(array: Array, axes: str | None) -> Array:
    """A view of `array`, whose axes mean `axes`, with them in oneDNN's order."""
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"array: expected a NumPy array, got {type(array).__name__}")
    if axes is None:
        return array
    tag = parse_tag(axes) if isinstance(axes, str) else None
    if tag is None or tag.blocks or len(tag.order) != array.ndim:
        raise LayoutError(f"axes: expected one letter for each axis of shape {array.shape}, got {axes!r}")
    return array.transpose(np.argsort(tag.order))


def in_elements(shape: Shape, byte_strides: Shape, itemsize: int) -> list[int]:
    """NumPy's strides as oneDNN counts them."""
    if any(size > 1 and stride % itemsize for size, stride in zip(shape, byte_strides, strict=True)):
        raise LayoutError(f"array: expected strides of whole elements, got {byte_strides} bytes")
    return [stride // itemsize for stride in byte_strides]


def _outer_counts(shape: Shape, blocks: Blocks) -> list[int]:
    counts = list(shape)
    for axis, size in blocks:
        counts[axis] = -(-counts[axis] // size)
    return counts


def _dense_strides(shape: Shape, tag: Tag) -> Shape:
    counts, strides = _outer_counts(shape, tag.blocks), [0] * len(shape)
    step = math.prod(size for _, size in tag.blocks)
    for axis in reversed(tag.order):
        strides[axis] = step
        step *= max(counts[axis], 1)
    return tuple(strides)


def _runs(shape: Shape, strides: Shape, blocks: Blocks) -> tuple[tuple[tuple[int, int], ...], ...]:
    """For each axis its (count, stride) runs, innermost first, merged so that equal placements give equal runs."""
    pieces, step = [], 1
    for axis, size in reversed(blocks):
        pieces.append((axis, size, step))
        step *= size
    pieces += zip(range(len(shape)), _outer_counts(shape, blocks), strides, strict=True)
    runs: list[list[tuple[int, int]]] = [[] for _ in shape]
    for axis, count, stride in pieces:
        if runs[axis] and math.prod(runs[axis][-1]) == stride:
            inner_count, inner_stride = runs[axis].pop()
            runs[axis].append((inner_count * count, inner_stride))
        elif count != 1:
            runs[axis].append((count, stride))
    return tuple(map(tuple, runs))


def _checked_strides(shape: Shape, given: Sequence[int]) -> Shape:
    """`given` if it is positive and free of overlap, with the arbitrary strides of size-1 axes made regular."""
    if not isinstance(given, tuple | list) or len(given) != len(shape):
        raise LayoutError(f"strides: expected {len(shape)} integers for shape {shape}, got {given!r}")
    strides = [integer("strides", stride, -(2**63), 2**63, LayoutError) for stride in given]
    if 0 in shape:
        return _dense_strides(shape, Tag("", tuple(range(len(shape)))))
    extent = 1
    for stride, size in sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1):
        if stride < extent:
            raise LayoutError(f"strides: expected positive steps without overlap for {shape}, got {tuple(given)}")
        extent = stride * size
    extent = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = extent
        extent = max(extent, strides[axis] * shape[axis])
    return tuple(strides)


@lru_cache(maxsize=512)
def strided_md(shape: Shape, data_type: str, strides: Shape | None) -> MemoryDesc:
    """`MemoryDesc.from_layout` for sizes that are no symbols. The steps of a plan share most of their layouts."""
    return MemoryDesc.from_layout(shape, data_type, strides)
