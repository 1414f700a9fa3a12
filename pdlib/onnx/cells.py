"""RNN, GRU and LSTM with every attribute, one step at a time. It is NumPy, so arrays may be real or traced."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pdlib.desc.array_ops.checks import WithinRange
from pdlib.desc.checks import one_of

Activation = Callable[[Any], Any]

# Whether each side runs from the end.
SIDES = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}

# Each with the defaults of its alpha and its beta, as far as it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 0.5 * np.tanh(0.5 * x) + 0.5, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda alpha, x: np.where(x > 0, x, alpha * x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (1.0,)),
    "elu": (lambda alpha, x: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))), (1.0,)),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


class _Cell(NamedTuple):
    """One side. A step takes the input's share of each gate and the states, and gives the next states."""

    attributes: Mapping[str, Any]
    activations: Sequence[Activation]
    weights: Sequence[Any]  # for each gate, those of the state
    biases: Sequence[Any]
    peepholes: Sequence[Any] | None

    def rnn(self, shares: Sequence[Any], h: Any) -> list[Any]:
        return [self._activated(0, shares[0] + self._of_state(0, h))]

    def gru(self, shares: Sequence[Any], h: Any) -> list[Any]:
        update, reset = (self._activated(0, shares[gate] + self._of_state(gate, h)) for gate in (0, 1))
        is_reset_late = self.attributes.get("linear_before_reset")
        remembered = reset * self._of_state(2, h) if is_reset_late else self._of_state(2, reset * h)
        return [(1 - update) * self._activated(1, shares[2] + remembered) + update * h]

    def lstm(self, shares: Sequence[Any], h: Any, c: Any) -> list[Any]:
        def opening(gate: int, c: Any) -> Any:
            total = shares[gate] + self._of_state(gate, h)
            return self._activated(0, total + self.peepholes[gate] * c if self.peepholes else total)

        taken = opening(0, c)
        kept = 1 - taken if self.attributes.get("input_forget") else opening(2, c)
        c = kept * c + taken * self._activated(1, shares[3] + self._of_state(3, h))
        return [opening(1, c) * self.activations[2](c), c]

    def _of_state(self, gate: int, h: Any) -> Any:
        return h @ self.weights[gate].T + self.biases[gate]

    def _activated(self, position: int, x: Any) -> Any:
        limit = self.attributes.get("clip")
        return self.activations[position](x if limit is None else np.clip(x, -limit, limit))


_STEPS: dict[str, tuple[Callable[..., list[Any]], int]] = {
    "RNN": (_Cell.rnn, 1),
    "GRU": (_Cell.gru, 3),
    "LSTM": (_Cell.lstm, 4),
}


def step_by_step(operator: str, attributes: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
    """All the operator's outputs. A sequence of length 0 gives zeros, for its last states too."""
    x, weights, recurrent, *optional = inputs
    bias, lengths, *initial, peepholes = optional + [None] * (5 - len(optional))
    (step, gates), count = _STEPS[operator], len(DEFAULT_ACTIVATIONS[operator])

    def time_first(array: Any) -> Any:
        return np.swapaxes(array, 0, 1) if attributes.get("layout") else array

    x, activations, outputs, lasts = time_first(x), _activations(operator, attributes), [], []
    if isinstance(lengths, np.ndarray):  # a plan checks its own
        WithinRange("sequence_lens", 0, len(x)).reference(src=lengths, dst=np.empty_like(lengths))
    for side, is_reversed in enumerate(SIDES[one_of("direction", attributes.get("direction", "forward"), SIDES)]):
        biases = [0] * 2 * gates if bias is None else np.split(bias[side], 2 * gates)
        cell = _Cell(
            attributes,
            activations[side * count : (side + 1) * count],
            np.split(recurrent[side], gates),
            biases[gates:],
            None if peepholes is None else np.split(peepholes[side], 3),
        )
        shares = [x @ part.T + own for part, own in zip(np.split(weights[side], gates), biases[:gates], strict=True)]
        zeros = np.zeros_like(shares[0].sum(0))
        states = [zeros if given is None else time_first(given)[side] for given in initial[: 1 + (operator == "LSTM")]]
        y, states = _one_side(partial(step, cell), shares, states, lengths, is_reversed)
        outputs.append(y)
        lasts.append(states)
    y, finals = np.stack(outputs, 1), [time_first(np.stack(sides)) for sides in zip(*lasts, strict=True)]
    return [np.transpose(y, (2, 0, 1, 3)) if attributes.get("layout") else y, *finals]


def _one_side(
    step: Callable[..., list[Any]], shares: Sequence[Any], states: list[Any], lengths: Any, is_reversed: bool
) -> tuple[Any, list[Any]]:
    def before_the_end(time: int, value: Any, otherwise: Any) -> Any:
        return value if lengths is None else np.where(lengths[:, None] > time, value, otherwise)

    order, outputs = -1 if is_reversed else 1, []
    for time in range(shares[0].shape[0])[::order]:
        following = step([share[time] for share in shares], *states)
        states = [before_the_end(time, new, old) for new, old in zip(following, states, strict=True)]
        outputs.append(before_the_end(time, following[0], 0))
    y = np.stack(outputs[::order]) if outputs else shares[0]  # without a step, that is empty too
    return y, [before_the_end(0, state, 0) for state in states]


def activation_names(operator: str, given: Sequence[str]) -> list[str]:
    """Those of the first side, and then those of the second."""
    return [name.lower() for name in given] or DEFAULT_ACTIVATIONS[operator] * 2


def _activations(operator: str, attributes: Mapping[str, Any]) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    numbers = [iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    activations: list[Activation] = []
    for name in activation_names(operator, attributes.get("activations", ())):
        function, defaults = _ACTIVATIONS[one_of("activations", name, _ACTIVATIONS)]
        activations.append(partial(function, *map(next, numbers, defaults)))
    return activations
