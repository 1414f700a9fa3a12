"""Reductions over some axes, which stay with size 1."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, axis_index, one_of, real
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.errors import ShapeError

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("max", "min", "sum", "mul", "mean", *NORMS)


@frozen
class Reduction(Op):
    """The declaration of reduction."""

    algorithm: str
    axes: tuple[int, ...]
    p: float = 2.0
    eps: float = 0.0

    kind = "reduction"
    tensors = {"src": Tensor(), "dst": Tensor()}
    passes = {"": Pass("algorithm src dst p eps", "src", "dst")}
    attributes = ("post_ops",)

    @property
    def is_a_sum(self) -> bool:
        """Whether the algorithm adds its terms."""
        return self.algorithm in ("sum", "mean", *NORMS)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        src = shapes["src"]
        if self.algorithm != "sum" and any(src[axis] == 0 for axis in self.axes):
            raise ShapeError(f"src: expected elements for {self.algorithm} along axes {self.axes}, got shape {src}")
        return {"dst": tuple(1 if axis in self.axes else size for axis, size in enumerate(src))}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"algorithm": f"reduction_{self.algorithm}"}


def axis_tuple(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """NumPy's `axis` argument as sorted axes counted from the front. None stands for all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return tuple(sorted({axis_index("axis", item, ndim) for item in given}))


class ReductionPD(PrimitiveDesc, op=Reduction):
    """Reduces `src` over `axis`; without it, over the axes where `dst` has size 1, or else over all.

    `algorithm` is "max", "min", "sum", "mul", "mean", or one of oneDNN's `norm_lp_*` with `p` and `eps`.
    """

    def __init__(
        self,
        src: TensorLike,
        dst: TensorLike | None = None,
        *,
        algorithm: str,
        axis: int | Sequence[int] | None = None,
        p: float = 2.0,
        eps: float = 0.0,
        attr: Attr | None = None,
    ) -> None:
        ndim = as_memory_desc("src", src).ndim
        if axis is None and dst is not None:
            axis = [index for index, size in enumerate(as_memory_desc("dst", dst).shape[:ndim]) if size == 1]
        one_of("algorithm", algorithm, ALGORITHMS)
        op = Reduction(algorithm, axis_tuple(axis, ndim), real("p", p, 1), real("eps", eps))
        self._describe(op, "forward_inference", attr, src=src, dst=dst)
