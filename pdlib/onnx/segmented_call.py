"""Runs a model that is several plans, with Python between them."""

from collections.abc import Callable, Sequence
from typing import Any

from pdlib.onnx import between_plans
from pdlib.onnx.control import CONTROL, Flow
from pdlib.onnx.graph import Graph, OnnxNode
from pdlib.onnx.segments import Packed, Part, Segment, Segments, result_tensors
from pdlib.onnx.tensor import Boundary, Tensor
from pdlib.onnx.walk import Values

RunPlan = Callable[[int, Packed], Any]  # of the segment with that number


class SegmentedCall(Flow):
    """One call on real arrays. Subclasses also note what it does."""

    has_gradients = False

    def __init__(self, segments: Segments, values: Values, run_plan: RunPlan) -> None:
        self.segments, self.values, self.run_plan = segments, values, run_plan

    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.values.bind(graph.inputs, inputs)
        waiting: list[Part] = self.segments.parts_of(graph, self.has_gradients)[::-1]
        while waiting:
            part = waiting.pop()
            if isinstance(part, OnnxNode):
                given = self.values.inputs_of(part)
                is_control = part.name in CONTROL
                results = CONTROL[part.name](part, given, self) if is_control else self.run_node(part, given)
                self.values.bind(part.outputs, results)
            elif part.parts is not None:
                waiting += reversed(part.parts)
            elif part.outputs:
                try:
                    self.values.update(self.run_segment(part, part.packed(self.values)))
                except Boundary as boundary:
                    part.parts = self.segments.cut(part, boundary)
                    waiting.append(part)
        return [self.values[name] for name in graph.outputs]

    def run_segment(self, segment: Segment, packed: Packed) -> dict[str, Tensor]:
        """The outputs of one plan."""
        return result_tensors(self.run_plan(segment.number, packed))

    def run_node(self, node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """The outputs of a node between plans."""
        return list(map(Tensor.of, between_plans.evaluate(node, [tensor and tensor.array for tensor in inputs])))
