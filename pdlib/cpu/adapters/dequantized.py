"""A matmul in float64 NumPy, for the quantisations that a recent oneDNN refuses or gets wrong."""

from functools import partial

import numpy as np
from attrs import evolve

from pdlib.cpu.kernel import Kernel, python_kernel
from pdlib.cpu.onednn.kernels import missing_features
from pdlib.desc.checks import with_ndim
from pdlib.desc.dtypes import Array
from pdlib.desc.features import OPERAND_FEATURES
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_COLUMNS = 256  # of the weights at a time, which bounds the room for their float64 copy


def dequantized_matmul(request: Request) -> Kernel:
    """Slow, so it does not stand in for a library that is too old: there, an upgrade is the better answer."""
    if not request.features & OPERAND_FEATURES or request.attr.post_ops:
        raise UnimplementedError("it covers only the later types and quantisations, without post-ops")
    if missing_features(request):
        raise UnimplementedError("it stands in only for a oneDNN that has these features")
    return evolve(python_kernel("numpy:dequantized", request, partial(_multiply, request)), is_slow=True)


def _multiply(request: Request, /, **arrays: Array) -> None:
    attr, dst = request.attr, arrays["dst"]

    def parameter(name: str, what: str, columns: slice) -> Array:
        """The scale or zero point of each element in some columns of the tensor `name`."""
        mask, shape = dict(attr.scales if what == "scale" else attr.zero_points).get(name), arrays[name].shape
        if mask is None:
            return np.array(float(what == "scale"))
        lengths = with_ndim(dict(attr.groups).get(f"{name}_{what}", ()), len(shape))
        counts = [size // lengths[axis] if mask >> axis & 1 else 1 for axis, size in enumerate(shape)]
        values = arrays[f"{name}_{what}"].reshape(counts)
        if counts[-1] > 1:
            values = values[..., np.arange(shape[-1])[columns] // lengths[-1]]
        return values.astype(np.float64).repeat(lengths[-2] if counts[-2] > 1 else 1, axis=-2)

    def real(name: str, columns: slice) -> Array:
        shifted = arrays[name][..., columns].astype(np.float64) - parameter(name, "zero_point", columns)
        return np.asarray(shifted * parameter(name, "scale", columns))

    with np.errstate(all="ignore"):
        src = real("src", slice(None))
        for start in range(0, dst.shape[-1], _COLUMNS):
            columns = slice(start, start + _COLUMNS)
            result = src @ real("weights", columns)
            if "bias" in arrays:
                result += np.broadcast_to(arrays["bias"], dst.shape)[..., columns].astype(np.float64)
            result = result / parameter("dst", "scale", columns) + parameter("dst", "zero_point", columns)
            if dst.dtype.kind in "iu":
                result = np.rint(result).clip(np.iinfo(dst.dtype).min, np.iinfo(dst.dtype).max)
            dst[..., columns] = result
