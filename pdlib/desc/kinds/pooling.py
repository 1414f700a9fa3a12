"""Pooling, in one to three spatial axes."""

from typing import Any

from attrs import evolve, frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, expect_ndim, flag, one_of
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.queries import ChannelQueries
from pdlib.desc.window import Padding, PerAxis, Window
from pdlib.errors import ShapeError

ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")


@frozen
class Pooling(Op):
    """The declaration of pooling."""

    algorithm: str
    window: Window
    ceil_mode: bool = False
    keeps_nan: bool = False  # a maximum as NumPy takes it, where oneDNN's skips NaN and stops short of -inf

    kind = "pooling"
    tensors = {"src": Tensor("nc*"), "dst": Tensor("nc*")}
    passes = {
        "forward": Pass("prop_kind algorithm src dst strides kernel dilates l r", "src", "dst"),
        "backward": Pass("algorithm diff_src diff_dst strides kernel dilates l r hint", "diff_dst", "diff_src"),
    }
    may_have_workspace = True
    attributes = ("post_ops",)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        src, window = shapes["src"], self.window
        if any(map(int.__ge__, window.before + window.after, window.extents * 2)):
            raise ShapeError(
                f"padding: expected less than the kernel's extent {window.extents}, "
                f"got {window.before} before and {window.after} after"
            )
        return {"dst": (*src[:2], *self.full_window(src[2:]).output_sizes(src[2:]))}

    def full_window(self, sizes: Shape) -> Window:
        """The window with the padding that ceil mode adds: a last, partial window counts if it starts in the input."""
        window, after = self.window, list(self.window.after)
        for axis, padded in enumerate(window.padded(sizes) if self.ceil_mode else ()):
            extra = (window.extents[axis] - padded) % window.strides[axis]
            if padded + extra - window.extents[axis] < sizes[axis] + window.before[axis]:
                after[axis] += extra
        return evolve(window, after=tuple(after))

    def has_partial_divisor(self, sizes: Shape) -> bool:
        """Whether an average counts the padding that was asked for, but not what ceil mode adds to it."""
        return self.algorithm == "avg_include_padding" and self.full_window(sizes) != self.window

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"pooling_{self.algorithm}", **self.full_window(mds["src"].shape[2:]).c_scalars()}


class PoolingFwdPD(ChannelQueries, op=Pooling):
    """Pooling of `src` (N, C, ...). `algorithm` is "max", "avg_include_padding" or "avg_exclude_padding".

    With `ceil_mode`, the output size and the divisor are PyTorch's.
    """

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        algorithm: str = "max",
        kernel: PerAxis,
        strides: PerAxis = 1,
        dilations: PerAxis = 1,
        padding: Padding = 0,
        ceil_mode: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
    ) -> None:
        shape = as_memory_desc("src", src).shape
        expect_ndim("src", shape, 3, 5)
        window = Window.over(shape[2:], kernel, strides, dilations, padding)
        op = Pooling(one_of("algorithm", algorithm, ALGORITHMS), window, flag("ceil_mode", ceil_mode))
        self._describe(op, prop_kind, attr, src=src, dst=dst)


class PoolingBwdPD(ChannelQueries, BackwardPD, op=Pooling, pass_name="backward"):
    """`diff_src` from `diff_dst` and, for max pooling, the `workspace`."""
