"""Reads a file and its side files, and refuses what is damaged."""

import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.onnx.wire import split_model

MAX_ELEMENTS = 2**34  # of one tensor
_LFS_POINTER = b"version https://git-lfs"


class ModelFile(NamedTuple):
    """`folder` is that of the side files. `raw_data` was taken out of the main graph's initializers, by position."""

    model: onnx.ModelProto
    folder: Path | None = None
    raw_data: Mapping[int, Array] = {}


def read_model(source: Any) -> ModelFile:
    """The model at a path, in bytes, or as it is."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as opened:
            file = _decoded(opened, Path(source).absolute().parent)
    elif isinstance(source, bytes | bytearray | memoryview):
        file = _decoded(io.BytesIO(source), None)
    elif isinstance(source, onnx.ModelProto):
        file = ModelFile(source)
    else:
        raise ArgumentError(f"model: expected a path, bytes or a ModelProto, got {type(source).__name__}")
    if not file.model.graph.output or not file.model.opset_import:
        raise ArgumentError(
            "model: expected an ONNX file with a graph and an opset, got one that is cut short or empty"
        )
    return file


def _decoded(file: io.BufferedIOBase, folder: Path | None) -> ModelFile:
    encoded, raw_data = split_model(file)
    _refuse_pointer("model", encoded)
    try:
        return ModelFile(onnx.ModelProto.FromString(encoded), folder, raw_data)
    except DecodeError as error:
        size = len(encoded) + sum(map(len, raw_data.values()))
        raise ArgumentError(
            f"model: expected an ONNX file, got {size} bytes that are cut short, nested too deeply "
            f"or something else ({error})"
        ) from None


def _refuse_pointer(name: str, head: bytes) -> None:
    if head.startswith(_LFS_POINTER):
        raise ArgumentError(f"{name}: expected the file itself, got a Git LFS pointer to it. Run `git lfs pull`.")


def numpy_type(code: int) -> np.dtype[Any]:
    """NumPy's type for one of ONNX's."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ArgumentError(f"model: expected one of ONNX's element types, got the code {code}") from None


def read_tensor(tensor: onnx.TensorProto, folder: Path | None, data: Array | None = None) -> Array:
    """The values, in memory that the model does not share. `data` are its raw bytes, if those were taken out."""
    name, shape, dtype = f"the tensor {tensor.name!r}", _checked_shape(tensor.dims), numpy_type(tensor.data_type)
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _side_data(name, tensor, folder, math.prod(shape) * dtype.itemsize)
        elif data is None:
            return np.require(numpy_helper.to_array(tensor), requirements=["C", "A"])
        if dtype.kind in "fiub" or dtype.name == "bfloat16":  # narrower types may be packed
            return data.view(dtype).reshape(shape)
        return numpy_helper.to_array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data.tobytes()))
    except ArgumentError:
        raise
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{name}: expected the data of {dtype}{list(shape)}, got something else: {error}") from None


def read_sparse(sparse: onnx.SparseTensorProto, folder: Path | None) -> Array:
    """The values, with the zeros filled in."""
    values, indices = read_tensor(sparse.values, folder), read_tensor(sparse.indices, folder)
    dense = np.zeros(_checked_shape(sparse.dims), values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (ValueError, IndexError) as error:
        raise ArgumentError(f"the tensor {sparse.values.name!r}: expected indices in range: {error}") from None
    return dense


def _checked_shape(dims: Any) -> tuple[int, ...]:
    if min(dims, default=0) < 0 or math.prod(dims) > MAX_ELEMENTS:
        raise ArgumentError(f"model: expected tensors of 0 to {MAX_ELEMENTS} elements, got shape {tuple(dims)}")
    return tuple(dims)


def _side_data(name: str, tensor: onnx.TensorProto, folder: Path | None, nbytes: int) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise ArgumentError(
            f"{name}: it lies in the side file {location!r}, so expected the model's path, got its data"
        )
    path = Path(os.path.normpath(folder / location))
    if not path.is_relative_to(os.path.normpath(folder)) or not _stays_near(path, folder):
        raise ArgumentError(f"{name}: expected a side file inside the model's folder, got {location!r}")
    if not path.is_file():
        raise ArgumentError(f"{name}: expected the side file {location!r} in {folder}, found none")
    with path.open("rb") as file:
        _refuse_pointer(repr(location), file.read(64))
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        length = int(entries.get("length", min(nbytes, max(size - offset, 0))))
        if min(offset, length) < 0 or offset + length > size or length > nbytes:
            raise ArgumentError(f"{name}: expected {length} bytes from {offset} on in {location!r}, which has {size}")
        file.seek(offset)
        return np.fromfile(file, np.uint8, length)


def _stays_near(path: Path, folder: Path) -> bool:
    """Whether links lead nowhere else. In Hugging Face's cache, a snapshot's files are links into `blobs`."""
    target, folder = path.resolve(), folder.resolve()
    blobs = [parent.parent / "blobs" for parent in folder.parents if parent.name == "snapshots"]
    return target.is_relative_to(folder) or target.parent in blobs
