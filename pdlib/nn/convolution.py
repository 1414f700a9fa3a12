"""Convolution layers."""

import math
from typing import Any, ClassVar

from pdlib.desc.checks import flag, integer, one_of
from pdlib.desc.window import Padding, PerAxis, Window, per_axis
from pdlib.errors import ShapeError
from pdlib.nn import init
from pdlib.nn.functional import windows
from pdlib.nn.module import Module


class _Filters(Module):
    _rank: ClassVar[int]

    def _set_up(
        self,
        channels: dict[str, int],
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: Padding,
        dilation: PerAxis,
        groups: int,
        bias: bool,
    ) -> None:
        """`channels` names the weight's first two axes, in order."""
        for name, count in channels.items():
            if integer(name, count, 1) % integer("groups", groups, 1):
                raise ShapeError(f"groups: expected a divisor of {name} = {count}, got {groups}")
        self.in_channels, self.out_channels = channels["in_channels"], channels["out_channels"]
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.padding, self.dilation, self.groups = padding, per_axis("dilation", dilation, self._rank), groups
        Window.over(self.kernel_size, kernel_size, stride, dilation, padding)  # refuses a bad padding now
        first, second = channels.values()
        fan_in = second // groups * math.prod(self.kernel_size)
        self.weight = init.new_uniform((first, second // groups, *self.kernel_size), fan_in)
        self.bias = init.new_uniform((self.out_channels,), fan_in) if flag("bias", bias) else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        channels = {"out_channels": out_channels, "in_channels": in_channels}
        self._set_up(channels, kernel_size, stride, padding, dilation, groups, bias)
        self.padding_mode = one_of("padding_mode", padding_mode, windows.PADDING_MODES)

    def forward(self, x: Any) -> Any:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return windows.conv(x, self.weight, self.bias, *geometry, padding_mode=self.padding_mode, rank=self._rank)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
    ) -> None:
        one_of("padding_mode", padding_mode, ("zeros",))
        channels = {"in_channels": in_channels, "out_channels": out_channels}
        self._set_up(channels, kernel_size, stride, padding, dilation, groups, bias)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, low=0)

    def forward(self, x: Any) -> Any:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return windows.conv_transpose(x, self.weight, self.bias, *geometry, rank=self._rank)


class Conv1d(_Conv):
    """Convolution of (N, C, L)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution of (N, C, H, W)."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution of (N, C, D, H, W)."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """Transposed convolution of (N, C, L)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """Transposed convolution of (N, C, H, W)."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """Transposed convolution of (N, C, D, H, W)."""

    _rank = 3
