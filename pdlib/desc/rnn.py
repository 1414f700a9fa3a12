"""Recurrent networks: one declaration for every cell."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from pdlib.desc.checks import Shape, expect_ndim
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor
from pdlib.errors import ShapeError

GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
DIRECTIONS = {"left2right": 1, "right2left": 1, "bidirectional_concat": 2, "bidirectional_sum": 2}


@frozen
class Rnn(Op):
    """The declaration of RNN. `activation` counts only for the vanilla cell."""

    cell: str
    direction: str = "left2right"
    activation: str = "tanh"

    kind = "rnn"
    picks_layouts = True
    in_place = {"dst_iter": "src_iter", "dst_iter_c": "src_iter_c"}
    tensors = {
        "src_layer": Tensor("tnc"),
        "src_iter": Tensor("ldnc", optional=True),
        "src_iter_c": Tensor("ldnc", optional=True),
        "attention": Tensor("tnc", c_name="AUGRU_ATTENTION"),
        "weights_layer": Tensor("ldigo", "weights"),
        "weights_iter": Tensor("ldigo", "weights"),
        "weights_peephole": Tensor("ldgo", "vector", optional=True),
        "weights_projection": Tensor("ldio", "weights", optional=True),
        "bias": Tensor("ldgo", "vector", optional=True),
        "dst_layer": Tensor("tnc"),
        "dst_iter": Tensor("ldnc", optional=True),
        "dst_iter_c": Tensor("ldnc", optional=True),
    }

    @property
    def passes(self) -> Mapping[str, Pass]:
        lstm_only = ("src_iter_c", "weights_peephole", "weights_projection", "dst_iter_c")
        absent = (*(() if self.cell == "lstm" else lstm_only), *(() if "augru" in self.cell else ["attention"]))
        names = [name for name in self.tensors if name not in absent]
        inputs, outputs = (" ".join(name for name in names if name.startswith("dst") == is_dst) for is_dst in (0, 1))
        diff_inputs, diff_outputs = (" ".join(f"diff_{name}" for name in part.split()) for part in (inputs, outputs))
        head, tail = ("activation", "alpha beta") if self.cell == "vanilla_rnn" else ("", "")
        forward = f"prop_kind {head} direction {inputs} {outputs}"
        return {
            "forward": Pass(f"{forward} flags {tail}", inputs, outputs),
            "backward": Pass(
                f"{forward} {diff_inputs} {diff_outputs} flags {tail} hint",
                f"{inputs} {outputs} {diff_outputs}",
                diff_inputs,
            ),
        }

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        expect_ndim("src_layer", shapes["src_layer"], 3, 3)
        expect_ndim("weights_layer", shapes["weights_layer"], 5, 5)
        (steps, batch, channels), (layers, *_, hidden) = shapes["src_layer"], shapes["weights_layer"]
        state = shapes["weights_iter"][2] if "weights_projection" in shapes else hidden
        gates, stack = GATES[self.cell], (layers, DIRECTIONS[self.direction])
        if layers > 1 and channels != state:
            raise ShapeError(
                f"weights_layer: oneDNN runs {layers} layers as one primitive only if the input size equals the output "
                f"size, got {channels} and {state}. Use one descriptor for each layer."
            )
        return {
            "attention": (steps, batch, 1),
            "weights_layer": (*stack, channels, gates, hidden),
            "weights_iter": (*stack, state, gates, hidden),
            "weights_peephole": (*stack, 3, hidden),
            "weights_projection": (*stack, hidden, state),
            "bias": (*stack, gates + self.cell.startswith("lbr"), hidden),
            "dst_layer": (steps, batch, state * (2 if self.direction == "bidirectional_concat" else 1)),
            **dict.fromkeys(("src_iter", "dst_iter"), (*stack, batch, state)),
            **dict.fromkeys(("src_iter_c", "dst_iter_c"), (*stack, batch, hidden)),
        }

    @property
    def c_kind(self) -> str:
        return self.cell

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {
            "direction": self.direction if DIRECTIONS[self.direction] == 2 else f"unidirectional_{self.direction}",
            "activation": f"eltwise_{self.activation}",
            "alpha": 0.0,
            "beta": 0.0,
            "flags": {"rnn_flags_diff_weights_overwrite"} if prop_kind == "backward" else set(),
        }
