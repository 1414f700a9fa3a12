"""The values that pass between a file's nodes: values of the graph, or arrays that are known while tracing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import define

from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.kinds.variadic import Concat
from pdlib.errors import TraceError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.node import Extent, Node, Value, ordered, with_sizes
from pdlib.graph.passes.fold import Folded
from pdlib.graph.sizes import Symbolic, is_fixed, settled

SMALL = 64  # elements: up to this size, integers are worked out while tracing

BOOL, F32, S64 = np.dtype(bool), np.dtype(np.float32), np.dtype(np.int64)
# The declared types that the graph holds without loss, and what it holds them as.
HELD: dict[Any, str] = {
    BOOL: "bool",
    **{DTYPES[name]: "f32" for name in ("f32", "f16", "bf16")},
    **{np.dtype(name): "s64" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")},
}
PLAIN_TYPES = tuple(
    DTYPES[name] for name in ("bool", "s8", "u8", "s32", "s64")
)  # a plan reads and writes them as they are


class Boundary(TraceError):
    """One graph cannot go past a node: it needs the values of `wanted` or, without that, has to run on real arrays.

    `position` is the node's in its graph, and `name` that of the wanted input, if it is one of the node's own.
    """

    def __init__(self, wanted: Tensor | None = None, position: int = 0) -> None:
        super().__init__(
            "Cannot trace this model as one graph: it has sizes or branches that depend on values, or types that a "
            "plan does not hold. Calling it works, and so do its own `explain`, `profile` and `vjp`."
        )
        self.wanted, self.position, self.name = wanted, position, ""

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceError, self.args


@define(eq=False)
class Tensor:
    """A value with its declared type, which is None for a sequence or an optional.

    It has its contents as an `array`, or is `held` by the graph, or is `stored` in the model. An array of integers may
    be one of objects, some of which are symbolic sizes. `codes` are the integers, scale, zero point and axis that it
    was dequantised from. `is_size` marks what was worked out from sizes in an earlier segment. `told` has the contents
    of held floats that an operator needs as a setting.
    """

    dtype: Any
    array: Any = None
    held: Value | None = None
    stored: Stored | None = None
    codes: tuple[Tensor, Tensor, Tensor | None, int] | None = None
    is_size: bool = False
    told: Array | None = None

    @classmethod
    def of(cls, contents: Any) -> Tensor:
        """Real contents: an array, a list of them, or None."""
        if not isinstance(contents, np.ndarray | np.generic):
            return cls(None, contents)
        return cls(contents.dtype, np.asarray(contents))

    @classmethod
    def of_sizes(cls, sizes: Any, dtype: Any = S64) -> Tensor:
        """Integers, of which some may be symbolic."""
        array = np.asarray(sizes, object)
        return cls(dtype, array if Symbolic in map(type, array.flat) else array.astype(dtype))

    @property
    def is_known(self) -> bool:
        """Whether it has its contents, if only as symbolic sizes."""
        return self.array is not None

    @property
    def is_float(self) -> bool:
        """Whether the graph holds it as f32."""
        return HELD.get(self.dtype) == "f32"

    @property
    def shape(self) -> Shape:
        """The sizes of the axes, some of which may be symbolic."""
        shape: Shape = self.array.shape if self.is_known else (self.stored.state if self.stored else self.value).shape
        return shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def value(self) -> Value:
        """The graph's value, in f32, s64 or bool."""
        if self.held is None:
            if self.dtype not in HELD:
                raise Boundary
            data_type = HELD[self.dtype]
            if self.stored:
                self.held = ops.cast(ops.stored(self.stored), data_type)
            elif self.array.dtype == object:
                self.held = ops.reshape(ops.concatenate([ops.extent(at, 1) for at in self.array.flat]), self.shape)
            else:
                self.held = ops.constant(self.array.astype(DTYPES[data_type], copy=False))
        return self.held

    @property
    def operand(self) -> Any:
        """`value`, or a plain number for a known scalar."""
        if not self.is_known or self.array.ndim:
            return self.value
        return float(self.array) if self.is_float else settled(self.array.item())

    def contents(self) -> Any:
        """The real values. It binds the graph to the sizes that they follow from, and ends it if they need data."""
        if self.is_known:
            if self.dtype in HELD and self.array.dtype == object:
                return np.array([int(size) for size in self.array.flat], self.dtype).reshape(self.shape)
            return self.array
        if self.told is not None:
            return self.told
        if self.dtype is None or (array := _evaluated(self.value)) is None:
            raise Boundary(self)
        return array.astype(self.dtype)

    def items(self) -> list[Any]:
        """The elements as numbers, among which sizes stay symbolic."""
        return [settled(item) for item in (self.array if self.is_known else self.contents()).ravel().tolist()]

    def ints(self) -> list[int]:
        """The elements as real integers."""
        return [int(item) for item in self.items()]

    def like(self, contents: Any) -> Tensor:
        """A value of the graph or an array, with this one's declared type."""
        if isinstance(contents, Value):
            return Tensor(self.dtype, held=contents)
        if self.dtype in HELD and (type(contents) in (int, Symbolic) or contents.dtype == object):
            return Tensor.of_sizes(contents, self.dtype)
        return Tensor(self.dtype, np.asarray(contents, self.dtype))

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        """The same elements in another shape."""
        if self.is_known and is_fixed(shape := settled(tuple(shape))):
            return Tensor(self.dtype, self.array.reshape(shape))
        return self.like(ops.reshape(self.value, shape))


def is_small(shape: Sequence[int]) -> bool:
    """Whether a tensor of this shape is worked out while tracing."""
    return is_fixed(shape) and math.prod(shape) <= SMALL


def _evaluated(value: Value) -> Array | None:
    """The contents of a value that follows from the file's constants and from sizes alone."""
    nodes = ordered([value])
    if not all(map(_can_evaluate, nodes)):
        return None
    known: dict[Value, Array] = {}
    for node in nodes:
        op, shape = with_sizes(node.op, int), tuple(map(int, node.output.shape))
        if isinstance(source := node.output.source, Stored):
            known[node.output] = source.state.array
        elif isinstance(op, Extent):
            known[node.output] = np.full(shape, op.size, S64)
        else:
            known[node.output] = Folded(op, shape, node.output.data_type)(*map(known.__getitem__, node.inputs.values()))
    return known[value]


def _can_evaluate(node: Node) -> bool:
    if node.output.source:
        return type(node.output.source) is Stored  # a weight may change
    is_plain = isinstance(node.op, ArrayOp | Concat) and "" in node.op.passes and node.op.kind != "random"
    return isinstance(node.op, Extent) or (is_plain and len(node.outputs) == 1)
