"""Takes the large initializers out of an encoded model while it is read, so that each is copied once.

Protobuf would copy them twice more: into its own memory, and out of that again.
"""

import os
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np
import onnx

from pdlib.desc.dtypes import Array

LARGE = 2**14  # bytes

_VARINT, _SIZED = 0, 2  # protobuf's wire types
_FIXED_SIZES = {1: 8, 5: 4}  # of its other ones
_GRAPH, _INITIALIZER, _RAW_DATA = (
    number << 3 | _SIZED
    for number in (
        onnx.ModelProto.GRAPH_FIELD_NUMBER,
        onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
        onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
    )
)


class _Irregular(Exception):
    """Protobuf itself has to read the file, and says what is wrong with it."""


def split_model(file: BufferedIOBase) -> tuple[bytes, dict[int, Array]]:
    """The model's encoding without the raw data of large initializers, and that data by the initializer's position."""
    if file.seekable():
        splitter, size = _Splitter(file), file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            return splitter.model(size), splitter.taken
        except _Irregular:
            file.seek(0)
    return file.read(), {}


class _Splitter:
    """Each method reads a message of some size, and gives what is left of it."""

    def __init__(self, file: BufferedIOBase) -> None:
        self.taken: dict[int, Array] = {}
        self._file, self._initializers = file, 0

    def model(self, total: int) -> bytes:
        parts = []
        for tag, size in self._fields(total):
            parts.append(_field(tag, self._graph(size) if tag == _GRAPH else self._file.read(size)))
        return b"".join(parts)

    def _graph(self, total: int) -> bytes:
        parts = []
        for tag, size in self._fields(total):
            is_large = tag == _INITIALIZER and size >= LARGE
            parts.append(_field(tag, self._tensor(size) if is_large else self._file.read(size)))
            self._initializers += tag == _INITIALIZER
        return b"".join(parts)

    def _tensor(self, total: int) -> bytes:
        parts = []
        for tag, size in self._fields(total):
            if tag == _RAW_DATA:
                data = self.taken[self._initializers] = np.empty(size, np.uint8)
                if self._file.readinto(data.data) != size:
                    raise _Irregular
            else:
                parts.append(_field(tag, self._file.read(size)))
        return b"".join(parts)

    def _fields(self, total: int) -> Iterator[tuple[int, int]]:
        """The tag of each field, and the size of its contents, which the caller reads."""
        file = self._file
        end = file.tell() + total
        while file.tell() < end:
            tag = self._varint()
            if tag & 7 == _SIZED:
                size = self._varint()
            elif tag & 7 == _VARINT:
                start = file.tell()
                self._varint()
                size = file.tell() - file.seek(start)
            elif tag & 7 in _FIXED_SIZES:
                size = _FIXED_SIZES[tag & 7]
            else:
                raise _Irregular
            if file.tell() + size > end:
                raise _Irregular
            yield tag, size

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 64, 7):
            if not (byte := self._file.read(1)):
                break
            number |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return number
        raise _Irregular


def _field(tag: int, contents: bytes) -> bytes:
    return _as_varint(tag) + (_as_varint(len(contents)) if tag & 7 == _SIZED else b"") + contents


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)
