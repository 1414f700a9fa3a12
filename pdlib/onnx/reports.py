"""`explain` and `profile` for a model that runs in segments."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from attrs import evolve, frozen

from pdlib.desc.table import Table
from pdlib.onnx import between_plans
from pdlib.onnx.graph import OnnxNode
from pdlib.onnx.segmented_call import RunPlan, SegmentedCall
from pdlib.onnx.segments import SEGMENT, Packed, Segment, Segments
from pdlib.onnx.tensor import Tensor
from pdlib.onnx.walk import Values
from pdlib.plan.compiled import Plan
from pdlib.plan.report import Profile, Step
from pdlib.tracing.tree import signature

PlanOf = Callable[[int, Packed], Plan]  # of the segment with that number


@frozen(repr=False)
class SegmentsProfile(Profile):
    """The steps of all the plans. `between` has the seconds of the nodes that ran between them, by name."""

    between: Mapping[str, float]

    def table(self) -> Table:
        plans, seconds = super().table(), sum(self.between.values())
        return evolve(plans, title=f"{plans.title} in plans, and {seconds * 1e6:,.1f} µs in nodes between them")


class RecordedCall(SegmentedCall):
    """Notes each time that a part ran: for a segment its number and its inputs, and for a node its seconds."""

    def __init__(self, segments: Segments, values: Values, run_plan: RunPlan) -> None:
        super().__init__(segments, values, run_plan)
        self.plan_runs = defaultdict[int, list[Packed]](list)
        self._node_seconds, self._order = defaultdict[str, float](float), dict[int | OnnxNode, None]()

    def run_segment(self, segment: Segment, packed: Packed) -> dict[str, Tensor]:
        outputs = super().run_segment(segment, packed)
        self.plan_runs[segment.number].append(packed)
        self._order[segment.number] = None
        return outputs

    def run_node(self, node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        start, outputs = time.perf_counter(), super().run_node(node, inputs)
        self._node_seconds[node.label] += time.perf_counter() - start
        self._order[node] = None
        return outputs

    def explanation(self, plan_of: PlanOf) -> str:
        """Each part as it first ran."""
        return "\n\n".join(
            plan_of(part, self.plan_runs[part][0]).explain()
            if isinstance(part, int)
            else between_plans.explanation(part)
            for part in self._order
        )

    def profile(self, plan_of: PlanOf, repeat: int) -> Profile:
        """A plan that ran several times, as in a loop, is listed once with the time of them all."""
        alike = defaultdict[tuple[int, Hashable], list[Packed]](list)
        for number, runs in self.plan_runs.items():
            for packed in runs:
                alike[number, signature(packed, [])].append(packed)
        steps, seconds = list[Step](), list[float]()
        for (number, _), runs in alike.items():
            profile = plan_of(number, runs[0]).profile(runs[0], repeat=repeat, **{SEGMENT: number})
            steps += profile.steps
            seconds += [each * len(runs) for each in profile.seconds]
        return SegmentsProfile(steps, seconds, dict(self._node_seconds))
