"""Random numbers that are fresh at every call, and the generator that they come from."""

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Descs, Shapes, Tensor

_generators: "list[np.random.Generator]" = []  # filled on first use, since importing np.random takes time


def seed_generator(seed: int) -> None:
    """Start the process's generator again."""
    _generators[:] = [np.random.default_rng(seed)]


def generator() -> "np.random.Generator":
    """The process's generator."""
    if not _generators:
        _generators.append(np.random.default_rng())
    return _generators[0]


@frozen
class Random(ArrayOp):
    """Standard normal values, or uniform ones from 0 up to 1."""

    is_normal: bool

    kind = "random"
    tensors = {"dst": Tensor()}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {"dst": shapes["dst"]}

    def default_type(self, name: str, given: Descs) -> str:
        return "f32"

    def reference(self, **arrays: Array) -> None:
        draw = generator().standard_normal if self.is_normal else generator().random
        draw(dtype=np.float32, out=arrays["dst"])
