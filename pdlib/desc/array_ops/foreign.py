"""A step that another library computes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from attrs import frozen

from pdlib.desc.array_ops.base import Apply, ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Descs, Shapes, Tensor
from pdlib.errors import ShapeError, UnimplementedError


@frozen
class OnnxReference(ArrayOp):
    """The ONNX operator `name`, as a `function` of `count` arrays that gives one array for each of `data_types`."""

    name: str
    function: Callable[..., Sequence[Array]]
    count: int
    data_types: tuple[str, ...]

    kind = "onnx.reference"

    @cached_property
    def sources(self) -> list[str]:
        """The names of the inputs."""
        return [f"src_{position}" for position in range(self.count)]

    @cached_property
    def targets(self) -> list[str]:
        """The names of the outputs."""
        return [f"dst_{position}" for position in range(len(self.data_types))]

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return dict.fromkeys((*self.sources, *self.targets), Tensor())

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return {name: shapes[name] for name in self.targets}

    def default_type(self, name: str, given: Descs) -> str:
        return self.data_types[self.targets.index(name)]

    def reference(self, **arrays: Array) -> None:
        for name, result in zip(self.targets, self.function(*(arrays[name] for name in self.sources)), strict=True):
            if (result.shape or (1,)) != (arrays[name].shape or (1,)):
                raise ShapeError(f"{self.name}: expected a result of shape {arrays[name].shape}, got {result.shape}")
            arrays[name][...] = result

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        raise UnimplementedError(f"{self.name}: it runs through onnx.reference, which gives no gradients")
