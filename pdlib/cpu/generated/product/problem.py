"""Reads each kind of request as `dst = left @ right`, and settles its layouts."""

import math
from typing import NamedTuple

from pdlib.cpu.generated.product.finish import BATCH_AXES, Finish, Strided, finish_of, strided, with_adjacent
from pdlib.cpu.generated.product.panels import IN_A_WORD, in_panels, panel_width
from pdlib.cpu.generated.product.windows import channels_last_source, window_arguments
from pdlib.cpu.generated.product.words import has_whole_words, in_words
from pdlib.cpu.generated.sizes import LINE
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

FEWEST_WINDOW_COLUMNS = 32  # fewer output channels do not repay the copying of windows, except in a stem


class Right(NamedTuple):
    """The right operand. `outer` has its steps along the batch, and 0 for the rows. Other steps count elements."""

    name: str
    outer: Shape
    depth_step: int
    column_step: int
    width: int
    packed_panel: int = 0  # the size of a panel, if the operand is stored in panels
    data_type: str = "f32"

    def in_words(self, in_a_word: int) -> "Right":
        """Packed weights, for a left operand that comes in words."""
        return self._replace(packed_panel=self.packed_panel // in_a_word, data_type="f32")


class Problem(NamedTuple):
    """`outer` has the sizes of dst's axes but its columns. With `windows`, `left.outer` counts the pixels of dst."""

    outer: Shape
    depth: int
    columns: int
    left: Strided
    right: Right
    finish: Finish
    windows: Shape = ()

    def merged_axes(self) -> tuple[list[int], list[int | None]]:
        """The sizes of the batch axes and the rows, and the axis of `outer` that gives each its steps."""
        every = [self.left.outer, self.right.outer, *[tensor.outer for tensor in self.finish.tensors]]
        sizes, axes = list[int](), list[int | None]()
        for axis, size in enumerate(self.outer):
            if size == 1:
                continue
            if axes and (last := axes[-1]) is not None and all(steps[last] == size * steps[axis] for steps in every):
                sizes[-1], axes[-1] = sizes[-1] * size, axis
            else:
                sizes, axes = [*sizes, size], [*axes, axis]
        if axes and (last := axes[-1]) is not None and self.right.outer[last]:
            sizes, axes = [*sizes, 1], [*axes, None]
        if (missing := BATCH_AXES + 1 - len(sizes)) < 0:
            raise UnimplementedError(f"it covers only batches of up to {BATCH_AXES} axes that do not merge")
        return [1] * missing + sizes, [*[None] * missing, *axes]


def problem_of(request: Request, mds: dict[str, MemoryDesc]) -> Problem:
    """The product that `request` asks for. Layouts in `mds` that are open or unfit are replaced."""
    if isinstance(request.op, NarrowProduct):
        return _narrow(request, request.op, mds)
    if request.kind == "matmul":
        return _matmul(request, mds)
    if isinstance(request.op, Convolution):
        return _convolution(request, request.op, mds)
    if (request.forward or request).mds["src"].ndim > 2:
        raise UnimplementedError("it covers only inner products without spatial axes")
    if request.is_fwd:
        return _of_matrices(request, mds, ("src", 1), ("weights", 0), "dst")
    if request.prop_kind == "backward_data":
        return _of_matrices(request, mds, ("diff_dst", 1), ("weights", 1), "diff_src")
    mds["diff_dst"] = with_adjacent(mds["diff_dst"], 1)
    return _of_matrices(request, mds, ("diff_dst", 0), ("src", 1), "diff_weights")


def _of_matrices(
    request: Request, mds: dict[str, MemoryDesc], left: tuple[str, int], right: tuple[str, int], dst: str
) -> Problem:
    """`left` is a name with the axis of depth, and `right` a name with the axis of columns."""
    rows, columns = mds[dst].shape
    if request.is_fwd and not mds[right[0]].is_plain:
        weights = _packed(mds, right[1], 1)
    else:
        weights = _plain(mds, *right, 1 - right[1], (0,))
    depth = mds[left[0]].shape[left[1]]
    return Problem((rows,), depth, columns, _left(mds, *left), weights, finish_of(request, mds, dst, 1))


def _narrow(request: Request, op: NarrowProduct, mds: dict[str, MemoryDesc]) -> Problem:
    batch, columns, *sizes = mds["dst"].shape
    outer, src = (batch, *sizes), with_adjacent(mds["src"], 1)
    if op.is_shared:
        mds["weights"] = mds["weights"].plain()
        right = _plain(mds, "weights", 0, 1, (0,) * len(outer))
    else:
        right = _packed(mds, 0, len(outer), IN_A_WORD[op.arithmetic])
    mds["src"], right = src, right._replace(data_type=mds["weights"].data_type)
    if op.arithmetic == src.data_type == "bf16" and has_whole_words(src):
        src, right = in_words(src), right.in_words(2)
    return Problem(outer, src.shape[1], columns, strided("src", src, 1), right, finish_of(request, mds, "dst", 1))


def _matmul(request: Request, mds: dict[str, MemoryDesc]) -> Problem:
    if mds["dst"].ndim == 2:
        return _of_matrices(request, mds, ("src", 1), ("weights", 1), "dst")
    *outer, columns = mds["dst"].shape
    right = _plain(mds, "weights", -1, -2, ())
    right = right._replace(outer=(*strided("weights", mds["weights"], -1).outer[:-1], 0))
    left, finish = _left(mds, "src", -1), finish_of(request, mds, "dst", -1)
    return Problem(tuple(outer), mds["src"].shape[-1], columns, left, right, finish)


def _convolution(request: Request, op: Convolution, mds: dict[str, MemoryDesc]) -> Problem:
    window, (batch, columns, *sizes) = op.window, (request.forward or request).mds["dst"].shape
    if not request.is_fwd or op.groups > 1 or op.algorithm == "winograd" or len(sizes) > 2:
        raise UnimplementedError("it covers only the forward pass of direct convolution in 1-D and 2-D, without groups")
    mds["src"] = channels_last_source(request)
    src, in_a_word = in_words(mds["src"]), 4 // mds["src"].dtype.itemsize
    outer, taps = (batch, *sizes), math.prod(window.kernel)
    is_thin = columns < FEWEST_WINDOW_COLUMNS and src.shape[1] >= LINE and taps > math.prod(window.strides)
    if is_thin and mds["weights"].is_any:
        raise UnimplementedError("oneDNN is faster for overlapping windows with few output channels")
    if not mds["weights"].is_plain:
        right = _packed(mds, 0, len(outer), in_a_word).in_words(in_a_word)
    elif taps == in_a_word == 1:
        right = _plain(mds, "weights", 0, 1, (0,) * len(outer))
    else:
        raise UnimplementedError("it takes plain weights only for f32 kernels of one tap")
    finish, depth = finish_of(request, mds, "dst", 1), taps * src.shape[1]
    if taps == max(window.strides) == 1 and not any(window.before + window.after):
        return Problem(outer, depth, columns, strided("src", src, 1), right, finish)
    pixels = Strided("src", tuple([math.prod(outer[axis + 1 :]) for axis in range(len(outer))]), 1)
    return Problem(outer, depth, columns, pixels, right, finish, window_arguments(src, mds["dst"].shape, window))


def _left(mds: dict[str, MemoryDesc], name: str, depth_axis: int) -> Strided:
    if not mds[name].is_plain:
        mds[name] = mds[name].plain()
    return strided(name, mds[name], depth_axis)


def _packed(mds: dict[str, MemoryDesc], column_axis: int, outer_axes: int, in_a_word: int = 1) -> Right:
    weights = mds["weights"]
    width = panel_width(weights.shape[column_axis])
    packed = in_panels(weights, column_axis, width, in_a_word)
    if not weights.is_any and weights != packed:
        raise UnimplementedError(f"it takes weights that are plain or in {packed.format}")
    mds["weights"] = packed
    return Right("weights", (0,) * outer_axes, width, 1, width, packed.element_strides[column_axis])


def _plain(mds: dict[str, MemoryDesc], name: str, column_axis: int, depth_axis: int, outer: Shape) -> Right:
    md = mds[name]
    if not (md.is_plain or md.is_any):
        raise UnimplementedError(f"it cannot take {name} in {md.format}")
    if md.is_any or all(md.shape[axis] > 1 < md.element_strides[axis] for axis in (column_axis, depth_axis)):
        md = mds[name] = md.plain()
    depth_step, column_step = (md.element_strides[a] if md.shape[a] > 1 else 1 for a in (depth_axis, column_axis))
    return Right(name, outer, depth_step, column_step, panel_width(md.shape[column_axis]))
