"""s4 and u4. oneDNN keeps two in a byte, the first in the low half; NumPy gives each a byte."""

import numpy as np

from pdlib.desc.dtypes import Array


def unpacked(data: Array) -> Array:
    """One byte for each half of the bytes of `data`."""
    data = data.reshape(-1).view(np.uint8)
    halves = np.empty(2 * data.size, np.uint8)
    np.bitwise_and(data, 0xF, out=halves[::2])
    np.right_shift(data, 4, out=halves[1::2])
    return halves


def packed(values: Array) -> Array:
    """The low halves of the bytes of `values`, in C order."""
    halves = values.view(np.uint8).reshape(-1)
    data: Array = halves[::2] & 0xF
    data[: halves.size // 2] |= halves[1::2] << 4
    return data
