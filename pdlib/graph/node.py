"""The graph: typed values, and the nodes that make them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from attrs import define, evolve, field, fields, frozen, has

from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.attr import NO_ATTR, Attr
from pdlib.desc.checks import Shape
from pdlib.desc.op import Op
from pdlib.graph.constants import Source
from pdlib.graph.sizes import Symbols, map_sizes, settled

Type = tuple[Shape, str]  # a shape and a data type


@frozen(eq=False)
class Input:
    """An array of the call."""


@frozen
class Constant:
    """A value that does not depend on the call."""

    source: Source


@frozen
class Extent:
    """A symbolic size, as one s64."""

    size: int = field(metadata={"sizes": True})


Leaf = Input | Constant | Extent


class Value:
    """One output of a node. `is_fixed` marks a value that is made from constants alone."""

    __slots__ = ("_era", "_shape", "data_type", "is_fixed", "ndim", "node")

    def __init__(self, node: Node, shape: Shape, data_type: str, is_fixed: bool) -> None:
        self.node, self._shape, self.data_type, self.is_fixed = node, shape, data_type, is_fixed
        self.ndim = len(shape)
        self._era: object = None  # in which the shape was last settled

    @property
    def shape(self) -> Shape:
        """The sizes of the axes, some of which may be symbolic."""
        if self._era is not (era := Symbols.era):
            self._shape, self._era = settled(self._shape), era
        return self._shape

    @property
    def type(self) -> Type:
        """The shape and the data type."""
        return self.shape, self.data_type

    @property
    def source(self) -> Source | None:
        """What a constant is made from."""
        return self.node.op.source if isinstance(self.node.op, Constant) else None


@define(eq=False, repr=False)
class Node:
    """An op applied to values. A backward pass has the types of its `forward` pass's tensors.

    It never changes. `notes` are the reasons that passes give for what they did to it.
    """

    op: Op | Leaf
    inputs: Mapping[str, Value]
    types: Mapping[str, Type]
    label: str = ""
    prop_kind: str = "forward_inference"
    attr: Attr = NO_ATTR
    epilogue: Epilogue | None = None
    forward: Mapping[str, Type] | None = None
    notes: tuple[str, ...] = ()
    precision: str = "f32"  # that was asked for where it was traced
    outputs: Mapping[str, Value] = field(init=False)
    output: Value = field(init=False)  # the first

    def __attrs_post_init__(self) -> None:
        is_fixed = bool(self.inputs) or type(self.op) is Constant
        for value in self.inputs.values():
            is_fixed &= value.is_fixed
        self.outputs = {name: Value(self, *self.types[name], is_fixed) for name in self.types}
        self.output, *_ = self.outputs.values()

    def but(self, note: str = "", **changes: Any) -> Node:
        """A node like this one, with outputs of its own."""
        return evolve(self, notes=(*self.notes, note) if note else self.notes, **changes)

    def on(self, inputs: Mapping[str, Value]) -> Node:
        """`but(inputs=inputs)`, spelled out because each pass does this to most nodes."""
        settings = self.label, self.prop_kind, self.attr, self.epilogue, self.forward, self.notes, self.precision
        return Node(self.op, inputs, self.types, *settings)


def size_fields(op: Any) -> tuple[str, ...]:
    """The fields of an op that may hold symbolic sizes."""
    return _size_fields(op.__class__)


@cache
def _size_fields(op_type: Any) -> tuple[str, ...]:
    return tuple(item.name for item in fields(op_type) if item.metadata.get("sizes")) if has(op_type) else ()


def with_sizes(op: Any, function: Any) -> Any:
    """`op` with `function` applied to each of its symbolic sizes."""
    names = size_fields(op)
    return evolve(op, **{name: map_sizes(function, getattr(op, name)) for name in names}) if names else op


def ordered(roots: Iterable[Value], done: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, beyond those `done`, each after its inputs, root by root."""
    order: dict[Node, None] = {}
    path: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(roots))]  # each with the inputs left to visit
    while path:
        node, inputs = path[-1]
        for value in inputs:
            if value.node not in order and value.node not in done:
                path.append((value.node, iter(value.node.inputs.values())))
                break
        else:
            del path[-1]
            if node:
                order[node] = None
    return list(order)
