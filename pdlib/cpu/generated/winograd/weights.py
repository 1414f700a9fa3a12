"""Weights in Winograd's form: a (channels in, channels out) matrix for each position of a tile."""

import math

import numpy as np
from attrs import frozen

from pdlib.cpu.generated.winograd.transforms import transforms
from pdlib.cpu.kernel import add_reorder, constant, inference_kernel
from pdlib.cpu.opaque import Transformed
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.memory_desc import MemoryDesc


@frozen
class WinogradWeights(Transformed):
    """`form` is the layout that the batched matmul wants. The backward pass convolves with the weights turned round."""

    tile: int
    is_backward: bool
    form: MemoryDesc

    @property
    def name(self) -> str:
        return f"winograd {self.tile}x{self.tile}"

    @property
    def plain(self) -> MemoryDesc:
        _, reads, writes = self.form.shape
        shape, tag = ((reads, writes), "hwoi") if self.is_backward else ((writes, reads), "hwio")
        return MemoryDesc((*shape, 3, 3), "f32", tag)

    @property
    def form_nbytes(self) -> int:
        return self.form.nbytes

    def emit_transform(self, program: Program, plain: Ref, form: Ref) -> None:
        (positions, *channels), matrix = self.form.shape, transforms(self.tile).weights
        matrix = matrix[:, ::-1] if self.is_backward else matrix
        # Every position has the same layout, so the nine taps can take it first and be mixed as flat rows.
        taps, pairs = MemoryDesc((9, *channels)).with_format(self.form.tag), math.prod(self.form.padded_shape[1:])
        if not taps.is_plain:
            source, plain = plain, program.scratch(taps.nbytes)
            add_reorder(program, taps.plain(), source, taps, plain)
        src, weights, dst = (MemoryDesc(shape).plain() for shape in ((positions, 9), (9, pairs), (positions, pairs)))
        product = inference_kernel(Matmul(), src=src, weights=weights, dst=dst)
        program.add(
            product, {"src": constant(np.kron(matrix, matrix).astype(np.float32)), "weights": plain, "dst": form}
        )
