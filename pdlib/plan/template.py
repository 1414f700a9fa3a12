"""Inference for every size: a graph that is optimised and lowered once, and its instance for one set of sizes."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from pdlib.desc.array_ops.indexing import Gather
from pdlib.desc.checks import Shape, as_shape
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.graph.constants import Stored, leaves
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.sizes import map_sizes
from pdlib.graph.trace import tracing
from pdlib.plan import pipeline
from pdlib.plan.lowering import Lowering
from pdlib.plan.orders import wanted_orders
from pdlib.plan.schedule import Schedule, Sizes
from pdlib.plan.task import Tuner
from pdlib.plan.weights import Arrays
from pdlib.tracing.recording import Recording
from pdlib.tracing.tree import builder

ArrayType = tuple[Shape, np.dtype[Any]]

_LARGE_TABLE = 2**22  # elements
_empty = np.empty


class Template:
    """`roots` are the results of the optimised graph."""

    def __init__(self, recording: Recording, fuse: bool = True) -> None:
        self.recording, trace = recording, recording.trace
        with tracing(trace):
            self.roots = pipeline.for_inference(recording.outputs, fuse)
        nodes, count = ordered(self.roots), len(recording.inputs)
        lowering = Lowering(wanted_orders(nodes, self.roots), _tied_tables(nodes))
        for position, value in enumerate(recording.inputs):
            lowering.receive(value, position)
        lowering.add(nodes)
        for position, value in enumerate(self.roots, count):
            lowering.deliver(value, position)
        self.schedule = Schedule(lowering, count + len(self.roots))
        self.nbytes = self.schedule.nbytes
        self.output_types, self.build_result = OutputTypes(self.roots), builder(recording.results)

    def instance(self, sizes: Sizes, tuner: Tuner | None = None) -> Instance:
        """The plan for sizes that pass the guards."""
        return Instance(self, sizes, tuner)


def _tied_tables(nodes: Sequence[Node]) -> Container[Stored]:
    """Large tables that rows are looked up in. A product reads those as they are, or they would be held twice."""
    tables = [node.inputs["src"] for node in nodes if isinstance(node.op, Gather)]
    return {
        leaf
        for table in tables
        if table.source and math.prod(table.shape) >= _LARGE_TABLE
        for leaf in leaves(table.source)
    }


class OutputTypes:
    """The shapes and types of some values, for any sizes."""

    def __init__(self, values: Sequence[Value]) -> None:
        positions: dict[tuple[Shape, str], int] = {}
        self._positions = [positions.setdefault(value.type, len(positions)) for value in values]
        self._distinct = list(positions)

    def at(self, sizes: Sizes) -> tuple[list[ArrayType], int]:
        """The arguments of `np.empty` for each, and the bytes of them all."""
        distinct = [(map_sizes(sizes, shape), DTYPES[data_type]) for shape, data_type in self._distinct]
        nbytes = [math.prod(as_shape("result", shape or (1,))) * dtype.itemsize for shape, dtype in distinct]
        return [distinct[at] for at in self._positions], sum(nbytes[at] for at in self._positions)


class Instance:
    """A template for one set of sizes."""

    def __init__(self, template: Template, sizes: Sizes, tuner: Tuner | None) -> None:
        self.template = template
        self.output_types, output_nbytes = template.output_types.at(sizes)
        self.executable = template.schedule.executable(sizes, tuner, output_nbytes)
        self.nbytes = self.executable.nbytes
        self._run, self.constants = self.executable.run, self.executable.constants
        self._only_result = self.output_types[0] if template.recording.results == 0 else None

    def run(self, arrays: list[Array], constants: Arrays | None = None) -> Any:
        """Run on the arrays that `call_signature` collected from arguments of the right form. Nothing is checked."""
        constants = constants or self.constants.held or self.constants.arrays()
        if self._only_result:  # the usual case, and the one where microseconds count
            shape, dtype = self._only_result
            arrays.append(result := _empty(shape, dtype))
            self._run(arrays, constants)
            return result
        outputs = list(starmap(_empty, self.output_types))
        self._run(arrays + outputs, constants)
        return self.template.build_result(outputs)
