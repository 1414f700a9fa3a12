"""Pooling layers."""

from typing import Any, ClassVar

from pdlib.desc.window import PerAxis, Window, per_axis
from pdlib.errors import UnimplementedError
from pdlib.nn.functional import windows
from pdlib.nn.module import Module


class _Pool(Module):
    _rank: ClassVar[int]

    def _set_window(self, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        kernel, strides = per_axis("kernel_size", kernel_size, self._rank), per_axis("stride", self.stride, self._rank)
        Window.over(kernel, kernel, strides, 1, padding)  # refuses a bad padding now


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        if return_indices:
            raise UnimplementedError("return_indices: expected False, got True, which is not supported")
        self._set_window(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation

    def forward(self, x: Any) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return windows.max_pool(x, *geometry, rank=self._rank)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._set_window(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, x: Any) -> Any:
        divisor = self.ceil_mode, self.count_include_pad, self.divisor_override
        return windows.avg_pool(x, self.kernel_size, self.stride, self.padding, *divisor, rank=self._rank)


class _AdaptiveAvgPool(_Pool):
    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, x: Any) -> Any:
        return windows.adaptive_avg_pool(x, self.output_size, rank=self._rank)


class MaxPool1d(_MaxPool):
    """Max pooling of (N, C, L)."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """Max pooling of (N, C, H, W)."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """Max pooling of (N, C, D, H, W)."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """Average pooling of (N, C, L)."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """Average pooling of (N, C, H, W)."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """Average pooling of (N, C, D, H, W)."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average pooling of (N, C, L) to a given output size."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average pooling of (N, C, H, W) to a given output size."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average pooling of (N, C, D, H, W) to a given output size."""

    _rank = 3
