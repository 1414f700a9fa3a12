"""One recurrent layer in one direction, as graph nodes: PyTorch's weights in, oneDNN's RNN primitive inside."""

from typing import NamedTuple

import numpy as np

from pdlib.desc.array_ops.checks import WithinRange
from pdlib.desc.kinds.rnn.declaration import GATES, STATES, Rnn
from pdlib.graph import ops
from pdlib.graph.node import Value

# As the weight of an extra input that is 1 after a sequence's end, this drives a gate to exactly 0 or 1.
_SHUT = 1e30
_GATES_AFTER_THE_END = {
    "lstm": (-_SHUT, _SHUT, 0, 0),
    "gru": (_SHUT, 0, 0),
    "lbr_gru": (_SHUT, 0, 0),
    "vanilla_rnn": (-_SHUT,),
}

States = dict[str, Value]


class CellWeights(NamedTuple):
    """One direction's parameters, in PyTorch's shapes and gate order."""

    ih: Value
    hh: Value
    bias_ih: Value | None
    bias_hh: Value | None
    hr: Value | None


def run(op: Rnn, x: Value, states: States, weights: CellWeights) -> tuple[Value, States]:
    """The outputs for `x` (T, N, C), and the last states. States are (1, 1, N, size), under oneDNN's input names."""
    return _primitive(op, x, states, _for_onednn(op, weights))


def run_to_lengths(op: Rnn, x: Value, states: States, weights: CellWeights, lengths: Value) -> tuple[Value, States]:
    """`run` for sequences that end at `lengths`. Outputs after the end are zero, whatever the input holds there.

    The lengths stay data, so that new ones need no new plan: rows are gathered into the order in which they are read,
    and an extra input freezes the cell after the end.
    """
    steps, batch, _ = x.shape
    rows, step, sample = steps * batch, ops.iota((steps, 1)), ops.iota((batch,))
    lengths = ops.add(WithinRange("lengths", 1, steps), ops.as_indices(lengths, "lengths"))
    is_over = ops.elementwise("ge", step, lengths)
    if op.direction == "right2left":
        step = ops.compute(lambda length, step: length - 1 - step, lengths, step)

    def row_of(step: Value) -> Value:
        return ops.elementwise("add", ops.elementwise("mul", step, batch), sample)

    order = ops.select(is_over, rows, row_of(step))  # after the end, a row of zeros

    def gathered(value: Value) -> Value:
        return ops.take(ops.pad(ops.reshape(value, (rows, value.shape[2])), [(0, 1), (0, 0)]), order)

    tensors = _for_onednn(op, weights)
    shut = np.repeat(np.array(_GATES_AFTER_THE_END[op.cell], np.float32), tensors["weights_layer"].shape[4])
    extra = ops.reshape(ops.constant(shut), (1, 1, 1, *tensors["weights_layer"].shape[3:]))
    tensors["weights_layer"] = ops.concatenate([tensors["weights_layer"], extra], 2)
    extended = ops.concatenate([gathered(x), ops.reshape(is_over, (steps, batch, 1))], 2)
    y, last = _primitive(Rnn(op.cell, "left2right", op.activation), extended, states, tensors)
    final = ops.take(ops.reshape(y, (rows, y.shape[2])), row_of(ops.elementwise("sub", lengths, 1)))
    return gathered(y), last | {"src_iter": ops.reshape(final, last["src_iter"].shape)}


def _for_onednn(op: Rnn, weights: CellWeights) -> dict[str, Value]:
    count = GATES[op.cell]
    hidden = weights.ih.shape[0] // count

    def gates(value: Value, order: tuple[int, ...] = (1, 0, 2)) -> Value:
        """PyTorch's GRU has the reset gate before the update gate."""
        if op.cell != "lbr_gru":
            return value
        return ops.concatenate([ops.narrow(value, 0, gate * hidden, hidden) for gate in order])

    def matrix(value: Value) -> Value:
        return ops.reshape(ops.swap_axes(gates(value)), (1, 1, value.shape[1], count, hidden))

    tensors = {"weights_layer": matrix(weights.ih), "weights_iter": matrix(weights.hh)}
    if weights.bias_ih and weights.bias_hh:
        bias = ops.elementwise("add", weights.bias_ih, weights.bias_hh)
        if op.cell == "lbr_gru":
            bias = ops.concatenate([gates(bias, (1, 0)), gates(weights.bias_ih, (2,)), gates(weights.bias_hh, (2,))])
        tensors["bias"] = ops.reshape(bias, (1, 1, -1, hidden))
    if weights.hr:
        tensors["weights_projection"] = ops.reshape(ops.swap_axes(weights.hr), (1, 1, hidden, weights.hr.shape[0]))
    return tensors


def _primitive(op: Rnn, x: Value, states: States, tensors: dict[str, Value]) -> tuple[Value, States]:
    outputs = ops.primitive(op, {"src_layer": x, **states, **tensors}, dst_iter=True, dst_iter_c=op.cell == "lstm")
    return outputs["dst_layer"], {initial: outputs[final] for final, initial in STATES.items() if final in outputs}
