"""Turns writing by index into reading by index."""

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Shapes, Tensor


@frozen
class LastWriters(ArrayOp):
    """Where each row comes from, among the old rows followed by the updates, if update `j` goes to row `src[j]`."""

    kind = "last_writers"
    tensors = {"src": Tensor(), "dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["dst"]}

    def reference(self, **arrays: Array) -> None:
        src, dst = arrays["src"], arrays["dst"]
        dst[...] = np.arange(len(dst))
        np.maximum.at(dst, src, np.arange(len(dst), len(dst) + len(src)))
