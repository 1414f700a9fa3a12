"""RNN, GRU and LSTM: on the recurrent kernels, or step by step in the forms that those lack."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pdlib.desc.array_ops.checks import WithinRange
from pdlib.desc.checks import one_of
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.trace import active
from pdlib.nn import rnn_nodes
from pdlib.onnx.cells import DEFAULT_ACTIVATIONS, SIDES, activation_names, step_by_step
from pdlib.onnx.control import MAX_UNROLLED
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import Tensor
from pdlib.tracing.traced import Traced, value_of

_CELLS = {"RNN": "vanilla_rnn", "GRU": "gru", "LSTM": "lstm"}
# For each cell, ONNX's gates in the order that `rnn_nodes` takes.
_GATES = {"lstm": (0, 2, 3, 1), "lbr_gru": (1, 0, 2), "gru": (0, 1, 2), "vanilla_rnn": (0,)}
_LENGTHS, _PEEPHOLES = 4, 7  # among the inputs


def _recurrent(
    operator: str,
    *given: Tensor | None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    inputs: list[Any] = list(given)
    steps, sides = inputs[0].shape[layout], SIDES[one_of("direction", direction, SIDES)]
    if len(inputs) > _LENGTHS and (lengths := inputs[_LENGTHS]):
        inputs[_LENGTHS] = lengths.like(ops.add(WithinRange("sequence_lens", 0, steps), lengths.value))
    usual = DEFAULT_ACTIVATIONS[operator]
    names = activation_names(operator, activations)[: len(usual) * len(sides)]
    has_usual_activations = names == usual * len(sides) or (operator == "RNN" and set(names) <= {"tanh", "relu"})
    if has_usual_activations and clip is None and not input_forget and len(inputs) <= _PEEPHOLES:
        cell = "lbr_gru" if linear_before_reset else _CELLS[operator]
        ways = ["right2left" if is_reversed else "left2right" for is_reversed in sides]
        return _on_kernels(
            [Rnn(cell, way, names[(side + 1) * len(usual) - 1]) for side, way in enumerate(ways)], layout, *inputs
        )
    require(steps <= MAX_UNROLLED or active().has_gradients)  # NumPy runs a long one sooner than it is planned
    attributes = {
        "activation_alpha": activation_alpha,
        "activation_beta": activation_beta,
        "activations": activations,
        "clip": clip,
        "direction": direction,
        "input_forget": input_forget,
        "layout": layout,
        "linear_before_reset": linear_before_reset,
    }
    return list(map(value_of, step_by_step(operator, attributes, [at and Traced(at.value) for at in inputs])))


def _on_kernels(
    sides: Sequence[Rnn],
    layout: int,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
) -> list[Value]:
    def time_first(value: Value) -> Value:
        return ops.swap_axes(value, 0, 1) if layout else value

    given = {name: time_first(at.value) for name, at in [("src_iter", initial_h), ("src_iter_c", initial_c)] if at}
    outputs, lasts, source = [], [], time_first(x.value)
    for side, op in enumerate(sides):
        states = {name: ops.with_axes(ops.narrow(state, 0, side, 1), 4) for name, state in given.items()}
        parts = _weights(op.cell, side, weights, recurrent, bias)
        y, last = (
            _run_to_lengths(op, source, states, parts, lengths.value)
            if lengths
            else rnn_nodes.run(op, source, states, parts)
        )
        outputs.append(ops.reshape(y, (y.shape[0], 1, *y.shape[1:])))
        lasts.append(last)
    y = ops.concatenate(outputs, 1)
    finals = [ops.concatenate([ops.reshape(at[name], at[name].shape[1:]) for at in lasts]) for name in lasts[0]]
    return [ops.transpose(y, (2, 0, 1, 3)) if layout else y, *map(time_first, finals)]


def _run_to_lengths(
    op: Rnn, x: Value, states: rnn_nodes.States, weights: rnn_nodes.CellWeights, lengths: Value
) -> tuple[Value, rnn_nodes.States]:
    """A sequence of length 0 takes one step on zeros, and gives zeros."""
    is_empty = ops.elementwise("eq", ops.reshape(lengths, (-1, 1)), 0)
    x, lengths = ops.select(is_empty, 0, x), ops.elementwise("maximum", lengths, 1)
    y, last = rnn_nodes.run_to_lengths(op, x, states, weights, lengths)
    return ops.select(is_empty, 0, y), {name: ops.select(is_empty, 0, state) for name, state in last.items()}


def _weights(cell: str, side: int, weights: Tensor, recurrent: Tensor, bias: Tensor | None) -> rnn_nodes.CellWeights:
    hidden = recurrent.shape[2]

    def gates(tensor: Tensor, first: int = 0) -> Value:
        value = ops.reshape(ops.narrow(tensor.value, 0, side, 1), tensor.shape[1:])
        return ops.concatenate([ops.narrow(value, 0, (first + gate) * hidden, hidden) for gate in _GATES[cell]])

    first, second = (gates(bias, start) if bias else None for start in (0, len(_GATES[cell])))
    return rnn_nodes.CellWeights(gates(weights), gates(recurrent), first, second, None)


for _operator in _CELLS:
    rule(_operator)(partial(_recurrent, _operator))
