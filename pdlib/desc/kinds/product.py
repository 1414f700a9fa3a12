"""What inner product, matmul, convolution and deconvolution share: src times weights, plus a bias."""

from collections.abc import Collection

from pdlib.desc.attr import Attr
from pdlib.desc.dtypes import F8, FLOATS, INT4, INT8
from pdlib.desc.features import NO_FEATURES, Features, those_present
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

    @property
    def attributes(self) -> Collection[str]:
        return "post_ops", "scales", "zero_points"

    def output_channel_mask(self, mds: Descs) -> int:
        """The axes of the weights that count output channels, as a mask."""
        return 1

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return (0, self.output_channel_mask(mds)) if name == "weights" else (0,)

    def zero_point_masks(self, name: str, mds: Descs) -> Collection[int]:
        return (0,) if name == "weights" else (0, 2)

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


class MatrixProduct(Product):
    """Matmul and inner product, which also take f8, more types of weights, and finer scales and zero points."""

    __slots__ = ()

    @property
    def attributes(self) -> Collection[str]:
        return *super().attributes, "groups", "dtypes"

    def takes_groups(self, name: str, mds: Descs) -> bool:
        return name != "dst" and mds["src"].ndim == mds["dst"].ndim

    def _fine_masks(self, mds: Descs) -> list[int]:
        """By column, by row, by both, and by every axis."""
        ndim = mds["dst"].ndim
        return sorted({0, *(bits << ndim - 2 for bits in (1, 2, 3)), 2**ndim - 1})

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return self._fine_masks(mds) if self.takes_groups(name, mds) else super().scale_masks(name, mds)

    def zero_point_masks(self, name: str, mds: Descs) -> Collection[int]:
        return (0, 1 << mds["dst"].ndim - 1) if name == "dst" else self.scale_masks(name, mds)

    def default_type(self, name: str, given: Descs) -> str:
        return "f32" if given["src"].data_type in F8 else super().default_type(name, given)

    def check(self, mds: Descs, prop_kind: str) -> None:
        if prop_kind not in FORWARD:
            super().check(mds, prop_kind)
            return
        expect_type("src", mds["src"], FLOATS + INT8 + F8)
        source = mds["src"].data_type
        weights: tuple[str, ...] = F8
        results: tuple[str, ...] = FLOATS + F8
        if source in INT8:
            weights, results = INT8 + INT4, ("f32", "bf16", "s32", *INT8)
        elif source in FLOATS:
            weights, results = (source, *INT8, *INT4, *F8), tuple(dict.fromkeys([source, "f32"]))
        expect_type("weights", mds["weights"], weights, f" with a {source} src")
        for name in mds.keys() & {"bias", "dst"}:
            expect_type(name, mds[name], results, f" with a {source} src")

    def features(self, mds: Descs, attr: Attr) -> Features:
        if "src" not in mds or "weights" not in mds:
            return NO_FEATURES
        source, weights = mds["src"].data_type, mds["weights"].data_type
        if source == weights != "u8" and not (attr.scales or attr.zero_points):
            return NO_FEATURES
        fine = {argument.partition("_")[0] for argument, _ in attr.groups + attr.dtypes}
        fine |= {name for name, mask in attr.scales if mask not in Product.scale_masks(self, name, mds)}
        by_column = 1 << mds["dst"].ndim - 1
        fine |= {name for name, mask in attr.zero_points if mask and (name == "weights" or mask != by_column)}
        return those_present(
            weight_only=source in FLOATS and weights != source,
            unsigned_or_int4_weights=source in INT8 and weights != "s8",
            weight_groups="weights" in fine,
            src_groups="src" in fine,
        )
