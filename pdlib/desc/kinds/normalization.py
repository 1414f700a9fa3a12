"""What batch, layer and group normalisation share: `dst = scale * (src - mean) / sqrt(variance + epsilon) + shift`."""

from abc import abstractmethod
from typing import Any

from attrs import evolve, frozen

from pdlib.desc.checks import Shape
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, expect_type

STATISTICS = " mean variance"


def normalization_passes(scalars: str) -> dict[str, Pass]:
    """Both passes, with what C takes between the data and the epsilon."""
    return {
        "forward": Pass(f"prop_kind src dst {scalars} epsilon flags", "src scale shift", "dst"),
        "backward": Pass(
            f"prop_kind diff_src diff_dst src {scalars} epsilon flags hint",
            "src diff_dst scale" + STATISTICS,
            "diff_src diff_scale diff_shift",
        ),
    }


def normalization_tensors(data_letters: str) -> dict[str, Tensor]:
    """The tensors, with the letters of src and dst."""
    return {
        **dict.fromkeys(("src", "dst"), Tensor(data_letters)),
        **dict.fromkeys(("scale", "shift"), Tensor("x", "vector", optional=True)),
        **dict.fromkeys(("mean", "variance"), Tensor("x", "vector")),
    }


@frozen
class Normalization(Op):
    """The statistics are inputs with `use_global_stats`, and otherwise outputs of the training pass."""

    epsilon: float
    use_global_stats: bool

    in_place = {"dst": "src", "diff_src": "diff_dst"}

    @abstractmethod
    def vector_shapes(self, src: Shape) -> tuple[Shape, Shape]:
        """Check `src`, and return the shape of scale and shift, then that of the statistics."""

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        affine, statistics = self.vector_shapes(shapes["src"])
        return {"dst": shapes["src"], "scale": affine, "shift": affine, "mean": statistics, "variance": statistics}

    def pass_for(self, prop_kind: str) -> Pass:
        step = super().pass_for(prop_kind)
        if prop_kind != "backward" and self.use_global_stats:
            return evolve(step, reads=step.reads + STATISTICS)
        return evolve(step, writes=step.writes + STATISTICS) if prop_kind == "forward_training" else step

    def check(self, mds: Descs, prop_kind: str) -> None:
        super().check(mds, prop_kind)
        for name, md in mds.items():
            if not name.endswith(("src", "dst")):
                expect_type(name, md, ["f32"])

    def flags(self, mds: Descs) -> set[str]:
        """oneDNN's normalisation flags."""
        statistics = {"use_global_stats"} if self.use_global_stats else set()
        return statistics | {f"use_{name}" for name in ("scale", "shift") if name in mds}

    def c_scalars(self, mds: Descs, prop_kind: str) -> dict[str, Any]:
        return {"flags": self.flags(mds)}
