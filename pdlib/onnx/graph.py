"""What a file says, as plain objects. Every value has a name of its own, in nested graphs too."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from attrs import asdict, evolve, frozen


class TensorType(NamedTuple):
    """A declared input or output.

    `dtype` is None for a sequence or an optional. `shape` is None if the file gives none, and a free size is its name
    in the file, or None.
    """

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    def __repr__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if size is None else str(size) for size in self.shape)
        return "sequence or optional" if self.dtype is None else f"{self.dtype}[{sizes}]"


TensorType.__module__ = "pdlib.onnx"  # where pickles find it


@frozen(eq=False, slots=False)
class OnnxNode:
    """One use of an operator. An input or output that is left out is named "".

    `encoded` has the attributes as the file spells them, and `captured` the outer values that its graphs read.
    """

    operator: str
    domain: str
    opsets: Mapping[str, int]
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    encoded: tuple[bytes, ...] = ()
    captured: tuple[str, ...] = ()

    @property
    def opset(self) -> int:
        """The version that gives the operator its meaning."""
        return self.opsets[self.domain]

    @cached_property
    def name(self) -> str:
        """The operator, with its domain unless that is the standard one."""
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @cached_property
    def reads(self) -> list[str]:
        """Every value that it needs."""
        return [name for name in (*self.inputs, *self.captured) if name]


@frozen(eq=False, slots=False)
class Graph:
    """Nodes, each after those that it reads. `output_types` are as declared."""

    inputs: tuple[str, ...]
    nodes: tuple[OnnxNode, ...]
    outputs: tuple[str, ...]
    output_types: tuple[TensorType, ...]

    @property
    def captured(self) -> list[str]:
        """The values that it reads and does not make."""
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in self.nodes for name in node.reads), *self.outputs])
        return [name for name in read if name not in own]

    @cached_property
    def last_reads(self) -> dict[str, int]:
        """For each value, the position of the last node that reads it. The outputs are read after all nodes."""
        reads = {name: position for position, node in enumerate(self.nodes) for name in node.reads}
        return reads | dict.fromkeys(self.outputs, len(self.nodes))

    def as_dict(self) -> dict[str, Any]:
        """For pickles, which name no private class. No other attribute of a node is a dict."""

        def plain(node: OnnxNode) -> dict[str, Any]:
            attributes = {name: at.as_dict() if isinstance(at, Graph) else at for name, at in node.attributes.items()}
            return asdict(node, recurse=False) | {"attributes": attributes}

        return asdict(self, recurse=False) | {"nodes": list(map(plain, self.nodes))}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Graph:
        """The reverse of `as_dict`."""

        def node(plain: dict[str, Any]) -> OnnxNode:
            attributes = {
                name: cls.from_dict(at) if type(at) is dict else at for name, at in plain["attributes"].items()
            }
            return evolve(OnnxNode(**plain), attributes=attributes)

        return evolve(cls(**fields), nodes=tuple(map(node, fields["nodes"])))


def printable(text: object) -> str:
    """A name from the file, without anything that a terminal would act on."""
    return text if isinstance(text, str) and text.isprintable() else ascii(text)[1:-1]
