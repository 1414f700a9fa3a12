"""If, Loop and Scan, written once for traces, where they unroll, and for real arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pdlib.errors import ShapeError
from pdlib.graph import ops
from pdlib.graph.trace import current
from pdlib.onnx.graph import Graph, Node, TensorType
from pdlib.onnx.tensor import F32, Boundary, Tensor

MAX_UNROLLED = 32  # turns; a longer loop runs its body as a plan of its own

Run = Callable[[Graph, Sequence[Any]], list[Tensor]]


def _if(node: Node, inputs: Sequence[Any], run: Run) -> list[Tensor]:
    return run(node.attributes["then_branch" if inputs[0].contents().item() else "else_branch"], [])


def _loop(node: Node, inputs: Sequence[Any], run: Run) -> list[Tensor]:
    body, (limit, condition), states = node.attributes["body"], [*inputs, None, None][:2], list(inputs[2:])
    most, goes_on = limit.ints()[0] if limit else np.inf, condition or Tensor.of(np.True_)
    turns: list[list[Tensor]] = []
    while len(turns) < most and goes_on.contents().item():
        _expect_short(len(turns) + 1)
        goes_on, *results = run(body, [Tensor.of(np.int64(len(turns))), goes_on, *states])
        states, gathered = results[: len(states)], results[len(states) :]
        turns.append(gathered)
    types = body.output_types[1 + len(states) :]
    return [*states, *(_stacked([turn[at] for turn in turns], 0, declared) for at, declared in enumerate(types))]


def _scan(node: Node, inputs: Sequence[Any], run: Run) -> list[Tensor]:
    if node.opset >= 9:
        return _scan_one(node, inputs, run, node.attributes.get("scan_input_directions"))
    lengths, *batched = inputs  # opset 8 has a batch axis in front
    if lengths and set(lengths.ints()) != {int(batched[-1].shape[1])}:
        raise ShapeError(f"sequence_lens: expected the full length for every sample, got {lengths.ints()}")
    _expect_short(batch := int(batched[0].shape[0]))
    directions = node.attributes.get("directions")
    samples = [_scan_one(node, [_picked(x, 0, at) for x in batched], run, directions) for at in range(batch)]
    return [_stacked(parts, 0, TensorType(None, None)) for parts in zip(*samples, strict=True)]


def _scan_one(node: Node, inputs: Sequence[Tensor], run: Run, directions: Sequence[int] | None) -> list[Tensor]:
    body, count = node.attributes["body"], node.attributes["num_scan_inputs"]
    states, sequences = list(inputs[:-count]), inputs[-count:]
    axes = node.attributes.get("scan_input_axes", [0] * count)
    lengths = {int(x.shape[axis]) for x, axis in zip(sequences, axes, strict=True)}
    if len(lengths) != 1:
        raise ShapeError(f"Scan: expected sequences of one length, got {sorted(lengths)}")
    _expect_short(length := lengths.pop())
    turns = []
    for turn in range(length):
        walks = zip(sequences, axes, directions or [0] * count, strict=True)
        items = [_picked(x, axis % x.ndim, length - 1 - turn if is_back else turn) for x, axis, is_back in walks]
        results = run(body, [*states, *items])
        states = results[: len(states)]
        turns.append(results[len(states) :])
    types = body.output_types[len(states) :]
    axes, backs = (node.attributes.get(f"scan_output_{name}", [0] * len(types)) for name in ("axes", "directions"))
    parts = [[turn[at] for turn in turns][:: -1 if is_back else 1] for at, is_back in enumerate(backs)]
    return [*states, *map(_stacked, parts, axes, types)]


def _expect_short(turns: int) -> None:
    if turns > MAX_UNROLLED and current.get():
        raise Boundary


def _picked(x: Tensor, axis: int, index: int) -> Tensor:
    if x.is_known:
        return x.like(np.take(x.array, index, axis))
    return x.like(ops.narrow(x.value, axis, index, 1)).reshaped(x.shape[:axis] + x.shape[axis + 1 :])


def _stacked(parts: Sequence[Tensor], axis: int, declared: TensorType) -> Tensor:
    if not parts:
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        shape.insert(axis % (len(shape) + 1), 0)
        return Tensor.of(np.empty(shape, F32 if declared.dtype is None else declared.dtype))
    if all(part.is_known for part in parts):
        return parts[0].like(np.stack([part.array for part in parts], axis))
    axis %= parts[0].ndim + 1
    values = [part.reshaped((*part.shape[:axis], 1, *part.shape[axis:])).value for part in parts]
    return parts[0].like(ops.concatenate(values, axis))


CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}
