"""Recurrent networks: one declaration for every cell."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from pdlib.desc.checks import Shape, expect_ndim
from pdlib.desc.features import NO_FEATURES, Features, those_present
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, expect_type
from pdlib.desc.rnn_quantization import RnnQuantization
from pdlib.errors import ArgumentError, DTypeError, ShapeError

GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
DIRECTIONS = {"left2right": 1, "right2left": 1, "bidirectional_concat": 2, "bidirectional_sum": 2}
ACTIVATIONS = ("tanh", "relu", "logistic")
STATES = {"dst_iter": "src_iter", "dst_iter_c": "src_iter_c"}  # each final state, and the initial one that it follows


@frozen
class Rnn(Op):
    """The declaration of RNN. `activation` counts only for the vanilla cell."""

    cell: str
    direction: str = "left2right"
    activation: str = "tanh"
    quantization: RnnQuantization | None = None

    kind = "rnn"
    picks_layouts = may_have_workspace = True
    in_place = STATES | {f"diff_{initial}": f"diff_{final}" for final, initial in STATES.items()}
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
        absent = [] if self.cell == "lstm" else ["src_iter_c", "weights_peephole", "weights_projection", "dst_iter_c"]
        absent += [] if "augru" in self.cell else ["attention"]
        names = [name for name in self.tensors if name not in absent]
        inputs = " ".join(name for name in names if not name.startswith("dst"))
        outputs = " ".join(name for name in names if name.startswith("dst"))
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
        for name in ("weights_layer", "weights_iter"):
            self._check_weights(name, shapes[name])
        (steps, batch, channels), (layers, *_, hidden) = shapes["src_layer"], shapes["weights_layer"]
        initial = shapes["weights_iter"][2]
        state = shapes["weights_projection"][-1] if "weights_projection" in shapes else hidden
        if initial != state and (self.cell not in ("vanilla_rnn", "lstm") or steps != 1):
            # A later step reads the state that the step before wrote, and a GRU mixes the two.
            initial = state = initial if "weights_projection" in shapes else hidden
        gates, stack = GATES[self.cell], (layers, DIRECTIONS[self.direction])
        self._check_stack(layers, channels, state)
        return {
            "attention": (steps, batch, 1),
            "weights_layer": (*stack, channels, gates, hidden),
            "weights_iter": (*stack, initial, gates, hidden),
            "weights_peephole": (*stack, 3, hidden),
            "weights_projection": (*stack, hidden, state),
            "bias": (*stack, gates + self.cell.startswith("lbr"), hidden),
            "dst_layer": (steps, batch, state * (2 if self.direction == "bidirectional_concat" else 1)),
            "src_iter": (*stack, batch, initial),
            "dst_iter": (*stack, batch, state),
            **dict.fromkeys(("src_iter_c", "dst_iter_c"), (*stack, batch, hidden)),
        }

    def features(self, mds: Descs, attr: Any) -> Features:
        state = mds.get("weights_projection", mds["weights_iter"]).shape[-1]
        return NO_FEATURES if mds["weights_iter"].shape[2] == state else those_present(state_size=True)

    def _check_weights(self, name: str, shape: Shape) -> None:
        expect_ndim(name, shape, 5, 5)
        if 0 in shape:
            raise ShapeError(f"{name}: expected (L, D, channels, G, H) with no size of 0, got {shape}")
        for axis, count, what in (
            (3, GATES[self.cell], f"gate(s) for {self.cell}"),
            (1, DIRECTIONS[self.direction], f"direction(s) for {self.direction}"),
        ):
            if shape[axis] != count:
                raise ShapeError(f"{name}: expected {count} {what} on axis {axis}, got {shape[axis]} in {shape}")

    def _check_stack(self, layers: int, channels: int, state: int) -> None:
        if "augru" in self.cell and self.direction != "left2right":
            raise ArgumentError(f"direction: oneDNN runs {self.cell} only 'left2right', got {self.direction!r}")
        if layers > 1 and "augru" in self.cell:
            raise ShapeError(
                f"weights_layer: oneDNN runs only 1 layer of {self.cell} as one primitive, got {layers}. "
                "Use one descriptor for each layer."
            )
        if layers > 1 and channels != state:
            raise ShapeError(
                f"weights_layer: oneDNN runs {layers} layers as one primitive only if the input size equals the output "
                f"size, got {channels} and {state}. Use one descriptor for each layer."
            )

    def default_type(self, name: str, given: Descs) -> str:
        if name in STATES and STATES[name] in given:
            return given[STATES[name]].data_type
        return self._types(name, given["src_layer"].data_type)[0]

    def _types(self, name: str, source: str) -> tuple[str, ...]:
        """The types that a tensor may have beside a `src_layer` of type `source`, its default first."""
        if name in ("bias", "weights_peephole", "src_iter_c", "dst_iter_c"):
            return ("f32", "bf16") if source == "bf16" else ("f32",)
        if source != "u8" or name == "src_layer":
            return (source,)
        return ("s8",) if self.tensors[name].role == "weights" else ("f32", "u8")

    def check(self, mds: Descs, prop_kind: str) -> None:
        source = mds["src_layer"].data_type
        because = " (oneDNN computes s8 wrongly without AMX)" if source == "s8" else ""
        expect_type("src_layer", mds["src_layer"], ("f32", "bf16", "u8"), because)
        if source == "u8" or self.quantization:
            self._check_int8(mds, prop_kind)
        for name in filter(self.tensors.__contains__, mds):
            expect_type(name, mds[name], self._types(name, source), f" with src_layer in {source}")

    def _check_int8(self, mds: Descs, prop_kind: str) -> None:
        expect_type("src_layer", mds["src_layer"], ["u8"], " with quantization")
        if self.cell not in ("lstm", "gru") or "weights_peephole" in mds:
            cell = "lstm with weights_peephole" if self.cell == "lstm" else self.cell
            raise DTypeError(f"src_layer: expected f32 or bf16 for {cell}, got u8. int8 covers plain lstm and gru.")
        if prop_kind != "forward_inference":
            raise ArgumentError(f"prop_kind: expected 'forward_inference' with src_layer in u8, got {prop_kind!r}")
        if self.quantization is None:
            raise ArgumentError("quantization: expected an RnnQuantization with src_layer in u8, got None")
        self.quantization.check(mds)
        if "dst_iter" in mds:
            state = mds["src_iter"].data_type if "src_iter" in mds else "f32"
            expect_type("dst_iter", mds["dst_iter"], [state], " like src_iter, which is f32 if absent")
        if self.direction == "bidirectional_sum":
            expect_type("dst_layer", mds["dst_layer"], ["f32"], " because a sum outgrows the range of u8")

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

    def c_attributes(self) -> dict[str, tuple[Any, ...]]:
        return self.quantization.c_attributes() if self.quantization else {}
