"""ONNX's attributes for a sliding window."""

from collections.abc import Sequence

from attrs import evolve

from pdlib.desc.checks import Shape, one_of
from pdlib.desc.window import Window

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_over(
    shape: Shape,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """The window over data of `shape`."""
    sizes, kernel = shape[2:], tuple(map(int, kernel))
    if one_of("auto_pad", auto_pad or "NOTSET", AUTO_PADS).startswith("SAME"):
        window = Window.over(sizes, kernel, strides or 1, dilations or 1, "same")
        return window if auto_pad == "SAME_UPPER" else evolve(window, before=window.after, after=window.before)
    pairs = list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True)) if auto_pad != "VALID" else []
    return Window.over(sizes, kernel, strides or 1, dilations or 1, pairs or 0)
