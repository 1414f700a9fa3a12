"""What inner product, matmul, convolution and deconvolution share: src times weights, plus a bias."""

from collections.abc import Collection

from pdlib.desc.dtypes import FLOATS, INT8
from pdlib.desc.op import FORWARD, Descs, Op, Pass, expect_type


def product_passes(head: str = "", tail: str = "") -> dict[str, Pass]:
    """The three passes, with the scalars that C takes before and after the tensors."""
    return {
        "forward": Pass(f"prop_kind {head} src weights bias dst {tail}", "src weights bias", "dst"),
        "backward_data": Pass(f"{head} diff_src weights diff_dst {tail} hint", "diff_dst weights", "diff_src"),
        "backward_weights": Pass(
            f"{head} src diff_weights diff_bias diff_dst {tail} hint", "src diff_dst", "diff_weights diff_bias"
        ),
    }


class Product(Op):
    """Floats multiply floats of the same type; s8 or u8 multiplies s8 weights and sums in s32."""

    __slots__ = ()
    picks_layouts = True
    attributes = ("post_ops", "scales", "zero_points")

    def output_channel_mask(self, mds: Descs) -> int:
        """The axes of the weights that count output channels, as a mask."""
        return 1

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return (0, self.output_channel_mask(mds)) if name == "weights" else (0,)

    def default_type(self, name: str, given: Descs) -> str:
        return "s32" if name == "dst" and given["src"].data_type in INT8 else super().default_type(name, given)

    def check(self, mds: Descs, prop_kind: str) -> None:
        if prop_kind not in FORWARD:
            super().check(mds, prop_kind)
            return
        expect_type("src", mds["src"], FLOATS + INT8)
        source = mds["src"].data_type
        because = f" with a {source} src"
        expect_type("weights", mds["weights"], ["s8" if source in INT8 else source], because)
        results = ("f32", "bf16", "s32", *INT8) if source in INT8 else dict.fromkeys([source, "f32"])
        for name in mds.keys() & {"bias", "dst"}:
            expect_type(name, mds[name], results, because)
