"""The window of a conv, deconv or pool problem, with omitted sizes deduced as benchdnn does."""

from typing import NamedTuple

from pdlib.cli.notation import Problem
from pdlib.errors import ShapeError


class Axis(NamedTuple):
    """One spatial axis in pdlib's terms, where dilation 1 means none."""

    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    output_padding: int


def window_axes(problem: Problem) -> list[Axis]:
    """The geometry along each spatial axis."""
    return [_axis(problem, letter) for letter in problem.axes or "h"]


def _axis(problem: Problem, letter: str) -> Axis:
    sizes, transposed = problem.sizes, problem.driver == "deconv"
    size, kernel = problem.required("i" + letter), problem.required("k" + letter)
    stride, dilation = sizes.get("s" + letter, 1), sizes.get("d" + letter, 0) + 1
    before = after = sizes.get("p" + letter, 0)
    if output := sizes.get("o" + letter):
        positions, covered = (size, output) if transposed else (output, size)
        total = (positions - 1) * stride + (kernel - 1) * dilation + 1 - covered
        before = sizes.get("p" + letter, int(total / 2))
        after = total - before
    # A window that stops less than a stride short of the end needs no negative padding to say so.
    if before < 0 or after <= -(max(stride, dilation) if transposed else stride):
        raise ShapeError(f"o{letter}{output}: expected a size that needs no negative padding, got {before} and {after}")
    return Axis(kernel, stride, dilation, (before, max(after, 0)), max(-after, 0))
