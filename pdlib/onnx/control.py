"""If, Loop and Scan, written once for traces, where they unroll, and for real arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.trace import current
from pdlib.onnx.graph import Graph, OnnxNode, TensorType
from pdlib.onnx.tensor import F32, Boundary, Tensor

MAX_UNROLLED = 32  # turns; a longer loop runs its body as a plan of its own


class Flow(ABC):
    """All that these operators do to data. A training pass follows it by overriding the methods."""

    @abstractmethod
    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a graph."""

    def slices(self, x: Tensor, axis: int) -> list[Tensor]:
        """`x` at each position along an axis."""
        if x.is_known:
            return [x.like(part) for part in np.moveaxis(x.array, axis, 0)]
        axis %= x.ndim
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return [x.like(ops.narrow(x.value, axis, at, 1)).reshaped(shape) for at in range(int(x.shape[axis]))]

    def stacked(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """The reverse of `slices`, for at least one part."""
        if all(part.is_known for part in parts):
            return parts[0].like(np.stack([part.array for part in parts], axis))
        axis %= parts[0].ndim + 1
        values = [part.reshaped((*part.shape[:axis], 1, *part.shape[axis:])).value for part in parts]
        return parts[0].like(ops.concatenate(values, axis))


def _if(node: OnnxNode, inputs: Sequence[Any], flow: Flow) -> list[Tensor]:
    return flow.run(node.attributes["then_branch" if inputs[0].contents().item() else "else_branch"], [])


def _loop(node: OnnxNode, inputs: Sequence[Any], flow: Flow) -> list[Tensor]:
    body, (limit, condition), states = node.attributes["body"], [*inputs, None, None][:2], list(inputs[2:])
    most, goes_on = limit.ints()[0] if limit else np.inf, condition or Tensor.of(np.True_)
    turns: list[list[Tensor]] = []
    while len(turns) < most and goes_on.contents().item():
        _expect_short(len(turns) + 1)
        goes_on, *results = flow.run(body, [Tensor.of(np.int64(len(turns))), goes_on, *states])
        states, gathered = results[: len(states)], results[len(states) :]
        turns.append(gathered)
    types = body.output_types[1 + len(states) :]
    return [*states, *(_gathered(flow, turns, at, 0, declared) for at, declared in enumerate(types))]


def _scan(node: OnnxNode, inputs: Sequence[Any], flow: Flow) -> list[Tensor]:
    if node.opset >= 9:
        return _scan_one(node, inputs, flow, node.attributes.get("scan_input_directions"))
    lengths, *batched = inputs  # opset 8 has a batch axis in front
    if lengths and set(lengths.ints()) != {int(batched[-1].shape[1])}:
        raise ShapeError(f"sequence_lens: expected the full length for every sample, got {lengths.ints()}")
    _expect_short(int(batched[0].shape[0]))
    samples = zip(*(flow.slices(x, 0) for x in batched), strict=True)
    results = [_scan_one(node, sample, flow, node.attributes.get("directions")) for sample in samples]
    return [flow.stacked(parts, 0) for parts in zip(*results, strict=True)]


def _scan_one(node: OnnxNode, inputs: Sequence[Tensor], flow: Flow, directions: Sequence[int] | None) -> list[Tensor]:
    body, count = node.attributes["body"], node.attributes["num_scan_inputs"]
    states, sequences = list(inputs[:-count]), inputs[-count:]
    axes = node.attributes.get("scan_input_axes", [0] * count)
    lengths = {int(x.shape[axis]) for x, axis in zip(sequences, axes, strict=True)}
    if len(lengths) != 1:
        raise ShapeError(f"Scan: expected sequences of one length, got {sorted(lengths)}")
    _expect_short(lengths.pop())
    walks = zip(sequences, axes, directions or [0] * count, strict=True)
    turns = []
    for items in zip(*(flow.slices(x, axis)[:: -1 if is_back else 1] for x, axis, is_back in walks), strict=True):
        results = flow.run(body, [*states, *items])
        states = results[: len(states)]
        turns.append(results[len(states) :])
    types = body.output_types[len(states) :]
    axes, backs = (node.attributes.get(f"scan_output_{name}", [0] * len(types)) for name in ("axes", "directions"))
    return states + [
        _gathered(flow, turns[::-1] if is_back else turns, at, axis, declared)
        for at, (axis, is_back, declared) in enumerate(zip(axes, backs, types, strict=True))
    ]


def _expect_short(turns: int) -> None:
    if turns > MAX_UNROLLED and current.get():
        raise Boundary


def _gathered(flow: Flow, turns: Sequence[Sequence[Tensor]], position: int, axis: int, declared: TensorType) -> Tensor:
    """One output of every turn. Without a turn, only its declared type says what it looks like."""
    if turns:
        return flow.stacked([turn[position] for turn in turns], axis)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    shape.insert(axis % (len(shape) + 1), 0)
    return Tensor.of(np.empty(shape, F32 if declared.dtype is None else declared.dtype))


CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}
