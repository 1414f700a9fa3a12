"""Values that are int8 codes times factors. A plan's packed copy of the codes can become the only one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pdlib.desc.array_ops.narrow_product import U8_ZERO
from pdlib.desc.dtypes import Array
from pdlib.errors import UnimplementedError
from pdlib.graph.constants import State


class Coded(State):
    """f32 values that are made from `codes`, and `factors` that broadcast to them, whenever they are read."""

    __slots__ = ("codes", "factors")

    def __init__(self, codes: Array, *factors: Array) -> None:
        super().__init__(np.empty(0, np.float32))
        self.shape, self.codes, self.factors = codes.shape, State(np.array(codes, order="C")), factors
        self.keep_only(partial(_values, self.codes, *factors))

    def share_codes(self, read_back: Callable[[], Array]) -> None:
        """Let go of the rows of codes that `read_back` gives too, as s8 or as u8 around `U8_ZERO`.

        Rows may differ because a plan rounds anew: after it has folded in a negative scale, or to fewer bits.
        """
        try:
            theirs, own = _signed(read_back()), self.codes.array
        except UnimplementedError:  # not every layout can be unpacked
            return
        is_different = (theirs != own).reshape(len(own), -1).any(1)
        if not is_different.all():
            self.codes.keep_only(partial(_mended, read_back, is_different, own[is_different]))


def _values(codes: State, *factors: Array) -> Array:
    values = codes.array.astype(np.float32)
    for factor in factors:
        values *= factor
    return values


def _signed(codes: Array) -> Array:
    return (codes ^ np.uint8(U8_ZERO)).view(np.int8) if codes.dtype == np.uint8 else codes


def _mended(read_back: Callable[[], Array], is_different: Array, rows: Array) -> Array:
    codes = np.array(_signed(read_back()), order="C")
    codes[is_different] = rows
    return codes
