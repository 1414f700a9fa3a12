"""The graph: values, the nodes that make them, and the ops that oneDNN has no primitive for."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
from attrs import define, field, frozen

from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.desc.op import Op
from pdlib.desc.request import Request
from pdlib.graph.constants import Source


@frozen(eq=False)
class Input:
    """An argument of the plan."""


@frozen
class Constant:
    """A value that does not depend on the arguments."""

    source: Source


@frozen
class Reshape:
    """A view under another shape."""

    shape: Shape

    def __call__(self, array: Array) -> Array:
        return array.reshape(self.shape)


@frozen
class Transpose:
    """A view with the axes in another order."""

    axes: Shape

    def __call__(self, array: Array) -> Array:
        return array.transpose(self.axes)


@frozen
class Slice:
    """A view of the box of `shape` that begins at `starts`."""

    starts: Shape
    shape: Shape

    def __call__(self, array: Array) -> Array:
        return array[tuple(slice(start, start + size) for start, size in zip(self.starts, self.shape, strict=True))]


@frozen
class Host:
    """A NumPy step, `function(*scalars, out, *inputs)`. With `in_place`, `out` is its first input, which it mends."""

    function: Callable[..., None]
    shape: Shape
    scalars: tuple[Any, ...] = ()
    in_place: bool = False
    gradient: Callable[[Node, Value], dict[str, Value]] | None = field(default=None, eq=False)

    def __call__(self, *arrays: Array) -> Array:
        out = arrays[0].copy() if self.in_place else np.empty(self.shape, np.float32)
        self.function(*self.scalars, out, *arrays[self.in_place :])
        return out


View = Reshape | Transpose | Slice


@define(eq=False, repr=False)
class Value:
    """One output of a node.

    `is_bool` marks a mask, which is held as zeros and ones. `is_fixed` marks a value made from constants alone.
    """

    node: Node
    shape: Shape
    data_type: str = "f32"
    is_bool: bool = False
    is_fixed: bool = False

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def source(self) -> Source | None:
        """What a constant is made from."""
        return self.node.op.source if isinstance(self.node.op, Constant) else None


@define(eq=False, repr=False)
class Node:
    """An op applied to values.

    A primitive's `request` has every format open. A backward node holds its `forward` node, that node's request before
    fusion, and the name of its own pass.
    """

    op: Op | Input | Constant | View | Host
    inputs: dict[str, Value]
    label: str = ""
    request: Request | None = None
    forward: Node | None = None
    backward_pass: str = ""
    outputs: dict[str, Value] = field(factory=dict)
    notes: list[str] = field(factory=list)

    def output(self, shape: Shape, name: str = "dst", data_type: str = "f32", is_bool: bool = False) -> Value:
        """Give the node an output."""
        is_fixed = all(at.is_fixed for at in self.inputs.values()) if self.inputs else isinstance(self.op, Constant)
        self.outputs[name] = Value(self, shape, data_type, is_bool, is_fixed)
        return self.outputs[name]


def ordered(roots: Iterable[Value], done: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, beyond those `done`, each after its inputs, root by root."""
    order: dict[Node, None] = {}
    stack = [(root.node, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif node not in order and node not in done:
            stack.append((node, True))
            stack.extend((value.node, False) for value in reversed(node.inputs.values()))
    return list(order)
