"""Concat and sum: the kinds with any number of sources, named `src_0`, `src_1` and so on."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from attrs import frozen

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, axis_index, real
from pdlib.desc.features import NO_FEATURES, Features, those_present
from pdlib.desc.op import Descs, Op, Pass, Shapes, Tensor, TensorLike, as_memory_desc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.errors import ArgumentError

MAX_SOURCES = 1024  # oneDNN has this many argument numbers for them


@frozen
class _Variadic(Op):
    count: int

    c_call = ""

    @cached_property
    def sources(self) -> list[str]:
        return [f"src_{index}" for index in range(self.count)]

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        sources = {name: Tensor(c_name="MULTIPLE_SRC", c_index=index) for index, name in enumerate(self.sources)}
        return sources | {"dst": Tensor()}

    @cached_property
    def passes(self) -> Mapping[str, Pass]:
        return {"": Pass(self.c_call, " ".join(self.sources), "dst")}


@frozen
class Concat(_Variadic):
    """The declaration of concat."""

    axis: int

    kind = "concat"
    c_call = "dst count axis sources"
    attributes = ("scales",)

    def features(self, mds: Descs, attr: Attr) -> Features:
        return those_present(data_scales=True) if attr.scales else NO_FEATURES

    def scale_masks(self, name: str, mds: Descs) -> Collection[int]:
        return () if name == "dst" else (0,)

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        first, axis = shapes["src_0"], self.axis
        sizes = {name: sum(shapes[name][axis : axis + 1]) for name in self.sources}
        sizes["dst"] = sum(sizes.values())
        return {name: (*first[:axis], size, *first[axis + 1 :]) for name, size in sizes.items()}


@frozen
class Sum(_Variadic):
    """The declaration of sum."""

    scales: tuple[float, ...]

    kind = "sum"
    c_call = "dst count scales sources"
    in_place = {"dst": "src_0"}

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(self.tensors, shapes["src_0"])


def _named(srcs: Sequence[TensorLike]) -> dict[str, TensorLike]:
    if not isinstance(srcs, tuple | list) or not 1 <= len(srcs) <= MAX_SOURCES:
        found = len(srcs) if isinstance(srcs, tuple | list) else type(srcs).__name__
        raise ArgumentError(f"srcs: expected a list of 1 to {MAX_SOURCES} tensors, got {found}")
    return {f"src_{index}": src for index, src in enumerate(srcs)}


class ConcatPD(PrimitiveDesc, op=Concat):
    """Joins `srcs` along `axis`."""

    def __init__(
        self, srcs: Sequence[TensorLike], dst: TensorLike | None = None, *, axis: int = 0, attr: Attr | None = None
    ) -> None:
        sources = _named(srcs)
        op = Concat(len(sources), axis_index("axis", axis, as_memory_desc("src_0", srcs[0]).ndim))
        self._describe(op, "forward_inference", attr, **sources, dst=dst)


class SumPD(PrimitiveDesc, op=Sum):
    """Adds `srcs` of one shape, each times its entry in `scales`."""

    def __init__(
        self,
        srcs: Sequence[TensorLike],
        dst: TensorLike | None = None,
        *,
        scales: Sequence[float] | None = None,
        attr: Attr | None = None,
    ) -> None:
        sources = _named(srcs)
        scales = [1.0] * len(sources) if scales is None else scales
        if not isinstance(scales, tuple | list) or len(scales) != len(sources):
            raise ArgumentError(f"scales: expected a list of {len(sources)} numbers, got {scales!r}")
        op = Sum(len(sources), tuple(real("scales", scale) for scale in scales))
        self._describe(op, "forward_inference", attr, **sources, dst=dst)
