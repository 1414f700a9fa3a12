"""One recurrent layer in one direction, as graph nodes: PyTorch's weights in, oneDNN's RNN primitive inside."""

from typing import NamedTuple

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.rnn.declaration import GATES, Rnn
from pdlib.graph import host, ops
from pdlib.graph.node import Value

# As the weight of an extra input that is 1 after a sequence's end, this drives a gate to exactly 0 or 1.
_SHUT = 1e30
_GATES_AFTER_THE_END = {"lstm": (-_SHUT, _SHUT, 0, 0), "lbr_gru": (_SHUT, 0, 0), "vanilla_rnn": (-_SHUT,)}

States = dict[str, Value]


class Weights(NamedTuple):
    """One direction's parameters, in PyTorch's shapes and gate order."""

    ih: Value
    hh: Value
    bias_ih: Value | None
    bias_hh: Value | None
    hr: Value | None


def run(op: Rnn, x: Value, states: States, weights: Weights) -> tuple[Value, States]:
    """The outputs for `x` (T, N, C), and the last states. States are (1, 1, N, size), under oneDNN's input names."""
    return _primitive(op, x, states, _for_onednn(op, weights))


def run_to_lengths(op: Rnn, x: Value, states: States, weights: Weights, lengths: Value) -> tuple[Value, States]:
    """`run` for sequences that end at `lengths`. Outputs after the end are zero, whatever the input holds there.

    The lengths stay data, so that new ones need no new plan: rows are gathered into the order in which they are read,
    and an extra input freezes the cell after the end.
    """
    steps, batch, _ = x.shape
    backwards = op.direction == "right2left"
    order = ops.on_host(_reading_order, (steps, batch), lengths, scalars=(backwards,))

    def gathered(value: Value) -> Value:
        rows = ops.reshape(value, (steps * batch, value.shape[2]))
        return ops.take(ops.concatenate([rows, ops.zeros((1, value.shape[2]))]), order)

    tensors = _for_onednn(op, weights)
    shut = np.repeat(_GATES_AFTER_THE_END[op.cell], tensors["weights_layer"].shape[4])
    extra = ops.reshape(ops.constant(shut), (1, 1, 1, *tensors["weights_layer"].shape[3:]))
    tensors["weights_layer"] = ops.concatenate([tensors["weights_layer"], extra], 2)
    is_over = ops.on_host(_is_over, (steps, batch, 1), order)
    y, last = _primitive(
        Rnn(op.cell, "left2right", op.activation), ops.concatenate([gathered(x), is_over], 2), states, tensors
    )
    final = ops.take(ops.reshape(y, (steps * batch, y.shape[2])), ops.on_host(_last_rows, (batch,), lengths))
    return gathered(y), last | {"src_iter": ops.reshape(final, last["src_iter"].shape)}


def _for_onednn(op: Rnn, weights: Weights) -> dict[str, Value]:
    count = GATES[op.cell]
    hidden = weights.ih.shape[0] // count

    def gates(value: Value, order: tuple[int, ...] = (1, 0, 2)) -> Value:
        """PyTorch's GRU has the reset gate before the update gate."""
        if op.cell != "lbr_gru":
            return value
        return ops.concatenate([ops.narrow(value, 0, gate * hidden, (gate + 1) * hidden) for gate in order])

    def matrix(value: Value) -> Value:
        return ops.reshape(ops.swap_axes(gates(value)), (1, 1, value.shape[1], count, hidden))

    tensors = {"weights_layer": matrix(weights.ih), "weights_iter": matrix(weights.hh)}
    if weights.bias_ih and weights.bias_hh:
        bias = ops.binary("add", weights.bias_ih, weights.bias_hh)
        if op.cell == "lbr_gru":
            bias = ops.concatenate([gates(bias, (1, 0)), gates(weights.bias_ih, (2,)), gates(weights.bias_hh, (2,))])
        tensors["bias"] = ops.reshape(bias, (1, 1, -1, hidden))
    if weights.hr:
        tensors["weights_projection"] = ops.reshape(ops.swap_axes(weights.hr), (1, 1, hidden, weights.hr.shape[0]))
    return tensors


def _primitive(op: Rnn, x: Value, states: States, tensors: dict[str, Value]) -> tuple[Value, States]:
    outputs = ops.primitive(op, {"src_layer": x, **states, **tensors}, dst_iter=True, dst_iter_c=op.cell == "lstm")
    y, last = outputs.pop("dst_layer"), {name.replace("dst", "src"): value for name, value in outputs.items()}
    if op.cell == "vanilla_rnn" and op.activation == "relu" and x.shape[0]:
        backwards, state = op.direction == "right2left", last["src_iter"]
        first, bias = states.get("src_iter") or ops.zeros(state.shape), tensors.get("bias") or ops.zeros((1,))
        y = ops.mended(
            _relu_nan, y, x, first, tensors["weights_layer"], tensors["weights_iter"], bias, scalars=(backwards,)
        )
        end = 0 if backwards else x.shape[0] - 1
        last["src_iter"] = ops.reshape(ops.narrow(y, 0, end, end + 1), state.shape)
    return y, last


def _relu_nan(backwards: bool, out: Array, *inputs: Array) -> None:
    """Redo a relu layer in NumPy if anything is not finite: oneDNN's relu turns NaN into 0."""
    if all(np.isfinite(array).all() for array in (out, *inputs)):
        return
    x, state, of_input, of_state, bias = inputs
    with np.errstate(all="ignore"):
        for step in range(len(x))[:: -1 if backwards else 1]:
            state = np.maximum(x[step] @ of_input[0, 0, :, 0] + state @ of_state[0, 0, :, 0] + bias, 0)
            out[step] = state[0, 0]


def _reading_order(backwards: bool, out: Array, lengths: Array) -> None:
    """For each step and sequence, the row of the flat input that is read then; after the end, the row past the last."""
    steps, batch = out.shape
    ends, step = host.whole_numbers("lengths", lengths, 1, steps), np.arange(steps)[:, None]
    out[...] = np.where(step < ends, (ends - 1 - step if backwards else step) * batch + np.arange(batch), out.size)


def _is_over(out: Array, order: Array) -> None:
    out[..., 0] = order == order.size


def _last_rows(out: Array, lengths: Array) -> None:
    out[...] = (lengths - 1) * out.size + np.arange(out.size)
