"""The declaration of a primitive kind. Shapes, checks, the C call and the backward graph all follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from pdlib.desc.checks import Shape, as_shape
from pdlib.desc.dtypes import FLOATS, INT8, Array, type_name
from pdlib.desc.engine import Memory
from pdlib.desc.features import NO_FEATURES, Features
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import ArgumentError, DTypeError

TensorLike = Sequence[int] | Array | MemoryDesc | Memory
OptionalTensor = TensorLike | bool | None
Shapes = Mapping[str, Shape]
Descs = Mapping[str, MemoryDesc]

FORWARD = ("forward_training", "forward_inference")


@frozen
class Tensor:
    """One tensor of a kind. Its gradient, `diff_<name>`, shares the declaration."""

    letters: str = ""  # its axes in a format tag, with * for the spatial ones
    role: Literal["data", "weights", "vector"] = "data"  # data tensors share a layout; vectors are always plain
    optional: bool = False
    c_name: str = ""  # the suffix of its DNNL_ARG_ constant, where that is not its name
    c_index: int = 0


@frozen
class Pass:
    """One pass of a kind, as space-separated names.

    `c_call` lists the arguments of oneDNN's create function between the engine and the attributes: tensors, the op's
    scalars, `prop_kind`, `hint`, `engine`, and `sources` for all the inputs as one array.
    """

    c_call: str
    reads: str
    writes: str


class Op(ABC):
    """A primitive kind. A subclass is a frozen value whose fields are the kind's scalars."""

    __slots__ = ()

    @property
    @abstractmethod
    def kind(self) -> str:
        """oneDNN's name for the kind."""

    @property
    @abstractmethod
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors of the forward pass."""

    @property
    @abstractmethod
    def passes(self) -> Mapping[str, Pass]:
        """The passes, by the word in their C function: "forward", "backward" and so on, or "" for the only one."""

    @abstractmethod
    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        """Check the shapes that were given, and return those that the other tensors must have."""

    @property
    def picks_layouts(self) -> bool:
        """Whether oneDNN resolves "any" for this kind's data."""
        return False

    @property
    def inner_axes(self) -> tuple[int, ...]:
        """The axes that the op runs along, which are best kept innermost."""
        return ()

    @property
    def may_have_workspace(self) -> bool:
        """Whether a kernel of the training pass may leave a workspace for the backward pass."""
        return False

    @property
    def in_place(self) -> Mapping[str, str]:
        """For an output, the input whose buffer it may share."""
        return {}

    @property
    def attributes(self) -> Collection[str]:
        """The fields of `Attr`, beyond the modes that every pass takes, that the forward pass honours."""
        return ()

    def pass_name(self, prop_kind: str) -> str:
        """The key in `passes` for `prop_kind`."""
        return "" if "" in self.passes else "forward" if prop_kind in FORWARD else prop_kind

    def pass_for(self, prop_kind: str) -> Pass:
        """What `prop_kind` reads and writes."""
        return self.passes[self.pass_name(prop_kind)]

    def tensor(self, name: str) -> Tensor | None:
        """The declaration of the tensor or gradient `name`."""
        return self.tensors.get(name.removeprefix("diff_"))

    def expand(self, name: str, shape: Shape, shapes: Shapes) -> Shape:
        """The full form of a shape that users may write in a shorter way."""
        return shape

    def default_type(self, name: str, given: Descs) -> str:
        """The data type of a tensor that was not described."""
        return next(iter(given.values())).data_type if self.tensors[name].role == "data" else "f32"

    def check(self, mds: Descs, prop_kind: str) -> None:
        """Refuse types or layouts that do not go together."""
        for name, md in mds.items():
            expect_type(name, md, FLOATS + INT8 if prop_kind in FORWARD else FLOATS)

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        """The masks that the scales of the tensor `name` may have."""
        return (0,)

    def zero_point_masks(self, name: str, mds: Descs) -> Collection[int]:
        """The masks that the zero points of the tensor `name` may have."""
        return (0,)

    def takes_groups(self, name: str, mds: Descs) -> bool:
        """Whether the scales and zero points of the tensor `name` may have groups, and other types."""
        return False

    def features(self, mds: Descs, attr: Any) -> Features:
        """The features that this op asks for with these tensors and this `Attr`."""
        return NO_FEATURES

    @property
    def c_suffix(self) -> str:
        """What follows `create` in the name of the C function."""
        return ""

    @property
    def c_kind(self) -> str:
        """The kind's word in its C functions."""
        return self.kind

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        """The scalars that C wants in another form than the op's fields. A string names an enum, a set holds flags."""
        return {}

    def c_attributes(self) -> dict[str, tuple[Any, ...]]:
        """Scalars that C takes as attributes: the suffix of a `dnnl_primitive_attr_set_` function and its arguments."""
        return {}


def expect_type(name: str, md: MemoryDesc, allowed: Collection[str], because: str = "") -> None:
    """Refuse a tensor whose data type is not in `allowed`."""
    if md.data_type not in allowed:
        raise DTypeError(f"{name}: expected {' or '.join(allowed)}{because}, got {md.data_type}")


def as_memory_desc(name: str, tensor: Any) -> MemoryDesc:
    """The descriptor that a tensor argument stands for. Only a `MemoryDesc` pins a format."""
    if isinstance(tensor, MemoryDesc):
        return tensor
    if isinstance(tensor, tuple | list):
        return MemoryDesc(as_shape(name, tensor))
    if isinstance(getattr(tensor, "dtype", None), np.dtype) and hasattr(tensor, "shape"):
        return MemoryDesc(as_shape(name, tensor.shape), type_name(tensor.dtype, name))
    raise ArgumentError(f"{name}: expected a shape, an array or a MemoryDesc, got {tensor!r}")
