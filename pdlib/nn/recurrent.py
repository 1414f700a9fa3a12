"""Recurrent layers."""

from typing import Any

from pdlib.desc.checks import expect_ndim, flag, integer, one_of, real
from pdlib.desc.kinds.rnn.declaration import GATES, Rnn
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.nn import init, rnn_nodes
from pdlib.nn.functional.activations import dropout_of
from pdlib.nn.functional.wrapping import floats_of
from pdlib.nn.module import Module
from pdlib.tracing.traced import Traced, value_of

_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    _cell: str
    nonlinearity = "tanh"
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.input_size, self.hidden_size = integer("input_size", input_size, 1), integer("hidden_size", hidden_size, 1)
        self.num_layers, self.bias = integer("num_layers", num_layers, 1), flag("bias", bias)
        self.batch_first, self.dropout = flag("batch_first", batch_first), real("dropout", dropout, 0, 1)
        self.bidirectional = flag("bidirectional", bidirectional)
        rows, state = GATES[self._cell] * hidden_size, self.proj_size or hidden_size
        for layer in range(num_layers):
            channels = state * len(self._directions) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, channels), "weight_hh": (rows, state)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (state, hidden_size)} if self.proj_size else {}
            for suffix in self._directions.values():
                for name, shape in shapes.items():
                    setattr(self, f"{name}_l{layer}{suffix}", init.new_uniform(shape, hidden_size))

    @property
    def _directions(self) -> dict[str, str]:
        return {"left2right": "", "right2left": "_reverse"} if self.bidirectional else {"left2right": ""}

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> Any:
        """Run over `input` (T, N, C) from the states `hx`, and return the outputs and the last states.

        With `lengths`, each sequence ends early: its later outputs are zero and its last states are those at its end.
        """
        x = floats_of(input)
        expect_ndim("input", x.shape, 2, 3)
        if x.shape[-1] != self.input_size:
            raise ShapeError(f"input: expected {self.input_size} features along the last axis, got shape {x.shape}")
        is_batched = x.ndim == 3
        if not is_batched:
            x = ops.reshape(x, (x.shape[0], 1, x.shape[1]))
        elif self.batch_first:
            x = ops.swap_axes(x, 0, 1)
        count, batch = self.num_layers * len(self._directions), x.shape[1]
        leading = (count, batch) if is_batched else (count,)
        ends = None if lengths is None else value_of(lengths, "lengths")
        if ends and ends.shape != (batch,):
            raise ShapeError(f"lengths: expected one for each of the {batch} sequences, got shape {ends.shape}")
        first = {
            name: ops.reshape(state, (count, 1, batch, state.shape[-1]))
            for name, state in self._states(hx, leading).items()
        }
        y, lasts = self._layers(x, first, ends)
        last = [ops.concatenate([states[name] for states in lasts]) for name in lasts[0]]
        states = [Traced(ops.reshape(state, (*leading, state.shape[3]))) for state in last]
        if not is_batched:
            y = ops.reshape(y, (y.shape[0], y.shape[2]))
        elif self.batch_first:
            y = ops.swap_axes(y, 0, 1)
        return Traced(y), tuple(states) if self._cell == "lstm" else states[0]

    def _states(self, hx: Any, leading: tuple[int, ...]) -> rnn_nodes.States:
        if hx is None:
            return {}
        names = ("src_iter", "src_iter_c") if self._cell == "lstm" else ("src_iter",)
        # A list of two states arrives stacked into one array.
        is_stacked = self._cell == "lstm" and isinstance(hx, Traced) and hx.ndim == len(leading) + 2
        given = list(hx) if is_stacked or isinstance(hx, tuple | list) else [hx]
        if len(given) != len(names):
            expected = "the pair (h, c)" if self._cell == "lstm" else "one array"
            raise ArgumentError(f"hx: expected {expected}, got {len(given)} of them")
        states = {name: floats_of(state, "hx") for name, state in zip(names, given, strict=True)}
        for state, size in zip(states.values(), (self.proj_size or self.hidden_size, self.hidden_size), strict=False):
            if state.shape != (*leading, size):
                raise ShapeError(f"hx: expected shape {(*leading, size)}, got {state.shape}")
        return states

    def _layers(self, x: Value, first: rnn_nodes.States, ends: Value | None) -> tuple[Value, list[rnn_nodes.States]]:
        """One primitive for each layer and direction: oneDNN's own stacks keep the two directions apart."""
        lasts: list[rnn_nodes.States] = []
        for layer in range(self.num_layers):
            x, outputs = dropout_of(x, self.dropout if layer else 0), []
            for direction, suffix in self._directions.items():
                op = Rnn(self._cell, direction, self.nonlinearity)
                found = [getattr(self, f"{name}_l{layer}{suffix}", None) for name in _PARAMETERS]
                weights = rnn_nodes.CellWeights._make(parameter and value_of(parameter) for parameter in found)
                states = {name: ops.narrow(state, 0, len(lasts), 1) for name, state in first.items()}
                y, last = (
                    rnn_nodes.run_to_lengths(op, x, states, weights, ends)
                    if ends
                    else rnn_nodes.run(op, x, states, weights)
                )
                outputs.append(y)
                lasts.append(last)
            x = ops.concatenate(outputs, 2)
        return x, lasts


class RNN(_Recurrent):
    """Elman layers: `h = f(W x + U h + b)`, where `nonlinearity` is "tanh" or "relu". Returns `(output, h)`."""

    _cell = "vanilla_rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity = one_of("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)


class GRU(_Recurrent):
    """Gated recurrent units. Returns `(output, h)`."""

    _cell = "lbr_gru"


class LSTM(_Recurrent):
    """Long short-term memory, with `h` projected to `proj_size` if that is not 0. Returns `(output, (h, c))`."""

    _cell = "lstm"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        self.proj_size = integer("proj_size", proj_size, 0, integer("hidden_size", hidden_size, 1) - 1)
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
