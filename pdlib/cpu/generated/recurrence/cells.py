"""What each cell computes once its products are known, and the gradients of that. Values are vectors of units."""

from collections.abc import Callable
from typing import NamedTuple

from pdlib.cpu.codegen.registers import Register, maximum, select, vector
from pdlib.cpu.generated.vector_math import gated, tanh
from pdlib.desc.kinds.rnn.declaration import Rnn

Values = list[Register]


class Cell(NamedTuple):
    """A cell has `gates` products and `biases` rows of bias. It carries `states`; training saves `kept` more values.

    `forward(of_input, of_state, states)` gives the new states and what to keep. `of_input` has a row for each bias.

    `backward(states, kept, diff_new_states)` gives the gradients of the gates, and those of the states that bypass the
    product. The former are `diffs` sets: that of `of_input`, and that of `of_state` unless it is the same.
    """

    gates: int
    biases: int
    states: int
    kept: int
    diffs: int
    forward: Callable[[Values, Values, Values], tuple[Values, Values]]
    backward: Callable[[Values, Values, Values], tuple[Values, Values]]


def _sigmoid(x: Register) -> Register:
    return gated(vector(1.0), x)


def _sigmoid_slope(y: Register) -> Register:
    return y * (1.0 - y)


def _tanh_slope(y: Register) -> Register:
    return 1.0 - y * y


def _lstm(of_input: Values, of_state: Values, states: Values) -> tuple[Values, Values]:
    functions = _sigmoid, _sigmoid, tanh, _sigmoid
    i, f, g, o = (function(x + h) for function, x, h in zip(functions, of_input, of_state, strict=True))
    c = f * states[1] + i * g
    return [o * tanh(c), c], [i, f, g, o]


def _lstm_backward(states: Values, kept: Values, diffs: Values) -> tuple[Values, Values]:
    (_, c), (i, f, g, o), (diff_h, diff_c) = states, kept, diffs
    squashed = tanh(f * c + i * g)
    diff_c = diff_c + diff_h * o * _tanh_slope(squashed)
    gates = [diff_c * g * _sigmoid_slope(i), diff_c * c * _sigmoid_slope(f), diff_c * i * _tanh_slope(g)]
    return [*gates, diff_h * squashed * _sigmoid_slope(o)], [vector(0.0), diff_c * f]


def _gru(of_input: Values, of_state: Values, states: Values) -> tuple[Values, Values]:
    update, reset = (_sigmoid(of_input[gate] + of_state[gate]) for gate in (0, 1))
    recurrent = of_state[2] + of_input[3]
    candidate = tanh(of_input[2] + reset * recurrent)
    # In this form an update gate of exactly 1 keeps the state's bits.
    return [update * states[0] + (1.0 - update) * candidate], [update, reset, candidate, recurrent]


def _gru_backward(states: Values, kept: Values, diffs: Values) -> tuple[Values, Values]:
    (h,), (update, reset, candidate, recurrent), (diff_h,) = states, kept, diffs
    diff_candidate = diff_h * (1.0 - update) * _tanh_slope(candidate)
    gates = [diff_h * (h - candidate) * _sigmoid_slope(update), diff_candidate * recurrent * _sigmoid_slope(reset)]
    return [*gates, diff_candidate, *gates, diff_candidate * reset], [diff_h * update]


def _vanilla(activation: Callable[[Register], Register], gradient: Callable[[Register, Register], Register]) -> Cell:
    def forward(of_input: Values, of_state: Values, states: Values) -> tuple[Values, Values]:
        h = activation(of_input[0] + of_state[0])
        return [h], [h]

    def backward(states: Values, kept: Values, diffs: Values) -> tuple[Values, Values]:
        return [gradient(kept[0], diffs[0])], [vector(0.0)]

    return Cell(gates=1, biases=1, states=1, kept=1, diffs=1, forward=forward, backward=backward)


_CELLS = {
    "lstm": Cell(gates=4, biases=4, states=2, kept=4, diffs=1, forward=_lstm, backward=_lstm_backward),
    "lbr_gru": Cell(gates=3, biases=4, states=1, kept=4, diffs=2, forward=_gru, backward=_gru_backward),
    "tanh": _vanilla(tanh, lambda y, diff: diff * _tanh_slope(y)),
    "logistic": _vanilla(_sigmoid, lambda y, diff: diff * _sigmoid_slope(y)),
    "relu": _vanilla(lambda x: maximum(x, 0.0), lambda y, diff: select(y <= 0.0, 0.0, diff)),
}


def cell_of(op: Rnn) -> Cell | None:
    """The op's cell, if it takes only one product of the state at each step."""
    return _CELLS.get(op.activation if op.cell == "vanilla_rnn" else op.cell)
