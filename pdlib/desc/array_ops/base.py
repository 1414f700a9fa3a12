"""What every array op has."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

from pdlib.desc.dtypes import Array
from pdlib.desc.op import Descs, Op, Pass


class Apply(Protocol):
    """Adds an op to a graph and returns its first output. `shape` is that output's, where the op cannot infer it.

    An input is a value of the graph, or a size, which becomes one s64.
    """

    def __call__(self, op: "ArrayOp", *inputs: Any, shape: Any = None) -> Any: ...


@lru_cache(maxsize=256)
def _only_pass(*names: str) -> Mapping[str, Pass]:
    writes = [name for name in names if name.startswith("dst")]
    reads = [name for name in names if not name.startswith("dst")]
    return {"": Pass("", " ".join(reads), " ".join(writes))}


class ArrayOp(Op):
    """A kind that oneDNN lacks. Its tensors lie in any plain layout; those named `dst...` are the outputs."""

    __slots__ = ()

    @property
    def passes(self) -> Mapping[str, Pass]:
        return _only_pass(*self.tensors)

    def check(self, mds: Descs, prop_kind: str) -> None:
        """The functions that build graphs settle the types."""

    @abstractmethod
    def reference(self, **arrays: Array) -> None:
        """Compute the pass that the arrays belong to, in NumPy, and write its outputs in place."""

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The gradients of inputs that no backward pass gives, by name, from every forward tensor and each `diff_dst`.

        A gradient may be larger than its input, where that was broadcast.
        """
        return {}
