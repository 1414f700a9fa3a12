"""The parameters of int8 RNN inference, and the conversions that go with them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike

from pdlib.desc.checks import Shape, expect_ndim, integer, one_of, real
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Descs
from pdlib.errors import ArgumentError, DTypeError, ShapeError

Scales = float | Sequence[float] | Array

# Scales outside this range, or their products, leave the normal numbers of f32.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-12, 1e12
_DATA = ("src_layer", "src_iter")
_SCALES_OF = {
    "weights_layer": "weights_scales",
    "weights_iter": "weights_scales",
    "weights_projection": "projection_scales",
}


def _abridged(scales: tuple[float, ...]) -> str:
    return repr(scales) if len(scales) <= 4 else f"<{len(scales)} from {min(scales):.4g} to {max(scales):.4g}>"


@frozen(init=False)
class RnnQuantization:
    """How int8 values stand for real ones. `calibrate` finds the parameters and `quantize` applies them.

    Data and hidden states are `u8 = real * data_scale + data_shift`, and weights are `s8 = real * scale`.
    `weights_scales` is one number or (G, H), for `weights_layer` and `weights_iter` alike; `projection_scales` is one
    number or (P,).
    """

    data_scale: float
    data_shift: int
    weights_scales: tuple[float, ...] = field(repr=_abridged)
    projection_scales: tuple[float, ...] = field(repr=_abridged)

    def __init__(
        self, data_scale: float, data_shift: int, weights_scales: Scales, projection_scales: Scales = ()
    ) -> None:
        self.__attrs_init__(
            real("data_scale", data_scale, _SMALLEST_SCALE, _LARGEST_SCALE),
            integer("data_shift", data_shift, 0, 255, ArgumentError),
            _checked_scales("weights_scales", weights_scales),
            _checked_scales("projection_scales", projection_scales),
        )

    @classmethod
    def calibrate(
        cls,
        data: ArrayLike,
        weights_layer: Array,
        weights_iter: Array,
        weights_projection: Array | None = None,
        *,
        weight_bits: int = 7,
    ) -> Self:
        """The finest parameters under which `data`, states in [-1, 1] and these float weights all fit.

        `data` is a sample of the input, or its (lowest, highest). With a projection it has to span the outputs too.
        Weights of 7 bits run on every CPU; those of 8 need VNNI.
        """
        largest = 2 ** (integer("weight_bits", weight_bits, 2, 8, ArgumentError) - 1) - 1
        sample = _finite("data", data)
        low, high = float(sample.min(initial=-1)), float(sample.max(initial=1))
        shift = min(max(round(255 * low / (low - high)), 1), 254)
        peaks, iter_peaks = _peaks("weights_layer", weights_layer, 5), _peaks("weights_iter", weights_iter, 5)
        if iter_peaks.shape != peaks.shape:
            raise ShapeError(
                f"weights_iter: expected (G, H) = {peaks.shape} like weights_layer, got {iter_peaks.shape}"
            )
        return cls(
            min(shift / -low, (255 - shift) / high),
            shift,
            largest / np.maximum(peaks, iter_peaks),
            () if weights_projection is None else largest / _peaks("weights_projection", weights_projection, 4),
        )

    def quantize(self, name: str, values: ArrayLike) -> Array:
        """The float `values` of the input `name` as u8 data, which is clamped, or s8 weights, which have to fit."""
        array = _finite(name, values)
        if one_of("name", name, (*_DATA, *_SCALES_OF)) in _DATA:
            clamped: Array = np.clip(np.rint(array * self.data_scale) + self.data_shift, 0, 255)
            return clamped.astype(np.uint8)
        expect_ndim(name, array.shape, 4, 5)
        scaled: Array = np.rint(array * self._scales(name, array.shape))
        if scaled.size and not -128 <= scaled.min() <= scaled.max() <= 127:
            raise ArgumentError(
                f"{name}: expected values that {_SCALES_OF[name]} bring into [-128, 127], "
                f"got [{scaled.min():.0f}, {scaled.max():.0f}]"
            )
        return scaled.astype(np.int8)

    def dequantize(self, values: ArrayLike) -> Array:
        """The f32 values that u8 data or states stand for."""
        array = np.asarray(values)
        if array.dtype != np.uint8:
            raise DTypeError(f"values: expected uint8, got {array.dtype}")
        return (array.astype(np.float32) - self.data_shift) / np.float32(self.data_scale)

    def check(self, mds: Descs) -> None:
        """Refuse weights that these scales do not fit."""
        for name in _SCALES_OF:
            if name in mds:
                self._scales(name, mds[name].shape)
        if self.projection_scales and "weights_projection" not in mds:
            raise ArgumentError("projection_scales: expected none without weights_projection, got some")

    def c_attributes(self) -> dict[str, tuple[Any, ...]]:
        """See `Op.c_attributes`. A mask has one bit for each axis along which the scales vary."""
        settings: dict[str, tuple[Any, ...]] = {"rnn_data_qparams": (self.data_scale, self.data_shift)}
        for function, scales, mask in (
            ("rnn_weights_qparams", self.weights_scales, 0b11000),
            ("rnn_weights_projection_qparams", self.projection_scales, 0b1000),
        ):
            if scales:
                settings[function] = len(scales), mask if len(scales) > 1 else 0, scales
        return settings

    def _scales(self, name: str, shape: Shape) -> Array:
        scales = np.array(getattr(self, _SCALES_OF[name]), np.float32)
        if scales.size not in (1, np.prod(shape[3:])):
            raise ShapeError(f"{_SCALES_OF[name]}: expected one scale or {shape[3:]} for {name}, got {scales.size}")
        return scales.reshape(shape[3:] if scales.size > 1 else ())


def _checked_scales(name: str, given: Any) -> tuple[float, ...]:
    return tuple(real(name, scale, _SMALLEST_SCALE, _LARGEST_SCALE) for scale in _finite(name, given).ravel().tolist())


def _finite(name: str, values: Any) -> Array:
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name}: expected numbers, got {values!r}") from None
    if not np.isfinite(array).all():
        raise ArgumentError(f"{name}: expected finite numbers, got {array[~np.isfinite(array)][0]}")
    return array


def _peaks(name: str, weights: Array, ndim: int) -> Array:
    """The largest magnitude in each output channel. Its floor keeps the scale of an unused channel finite."""
    array = _finite(name, weights)
    expect_ndim(name, array.shape, ndim, ndim)
    peaks: Array = np.abs(array).max(axis=(0, 1, 2), initial=1e-6)
    return peaks
