"""RNN, GRU and LSTM."""

from collections.abc import Sequence
from functools import partial

from pdlib.desc.checks import one_of
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.nn import recurrence
from pdlib.onnx.operators.table import require, rule
from pdlib.onnx.tensor import Tensor

_DIRECTIONS = {"forward": ["left2right"], "reverse": ["right2left"], "bidirectional": ["left2right", "right2left"]}
# For each cell, ONNX's gates in the order that `recurrence` takes, and the activations that its kernels have.
_GATES = {"lstm": (0, 2, 3, 1), "lbr_gru": (1, 0, 2), "gru": (0, 1, 2), "vanilla_rnn": (0,)}
_ACTIVATIONS = {
    "lstm": [["sigmoid", "tanh", "tanh"]],
    "gru": [["sigmoid", "tanh"]],
    "vanilla_rnn": [["tanh"], ["relu"]],
}


def _recurrent(
    cell: str,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    directions, allowed = _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)], _ACTIVATIONS[cell]
    names, count = [name.lower() for name in activations] or allowed[0] * 2, len(allowed[0])
    cell = "lbr_gru" if linear_before_reset else cell
    require(not input_forget and not (lengths and cell == "gru"))

    def time_first(value: Value) -> Value:
        return ops.swap_axes(value, 0, 1) if layout else value

    given = {name: time_first(at.value) for name, at in [("src_iter", initial_h), ("src_iter_c", initial_c)] if at}
    outputs, lasts, source = [], [], time_first(x.value)
    for side, way in enumerate(directions):
        require((own := names[side * count : (side + 1) * count]) in allowed)
        op = Rnn(cell, way, own[-1])
        states = {name: ops.with_axes(ops.narrow(state, 0, side, 1), 4) for name, state in given.items()}
        parts = _weights(cell, side, weights, recurrent, bias)
        y, last = (
            recurrence.run_to_lengths(op, source, states, parts, lengths.value)
            if lengths
            else recurrence.run(op, source, states, parts)
        )
        outputs.append(ops.reshape(y, (y.shape[0], 1, *y.shape[1:])))
        lasts.append(last)
    y = ops.concatenate(outputs, 1)
    finals = [ops.concatenate([ops.reshape(at[name], at[name].shape[1:]) for at in lasts]) for name in lasts[0]]
    return [ops.transpose(y, (2, 0, 1, 3)) if layout else y, *map(time_first, finals)]


def _weights(cell: str, side: int, weights: Tensor, recurrent: Tensor, bias: Tensor | None) -> recurrence.Weights:
    hidden = recurrent.shape[2]

    def gates(tensor: Tensor, first: int = 0) -> Value:
        value = ops.reshape(ops.narrow(tensor.value, 0, side, 1), tensor.shape[1:])
        return ops.concatenate([ops.narrow(value, 0, (first + gate) * hidden, hidden) for gate in _GATES[cell]])

    first, second = (gates(bias, start) if bias else None for start in (0, len(_GATES[cell])))
    return recurrence.Weights(gates(weights), gates(recurrent), first, second, None)


for _name, _cell in {"RNN": "vanilla_rnn", "GRU": "gru", "LSTM": "lstm"}.items():
    rule(_name)(partial(_recurrent, _cell))
