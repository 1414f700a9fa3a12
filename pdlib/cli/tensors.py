"""The type and the format that the options give each tensor."""

import re
from collections.abc import Collection, Mapping, Sequence

from pdlib import MemoryDesc, Request
from pdlib.cli.options import Options, as_number
from pdlib.desc.checks import Shape, integer, one_of
from pdlib.desc.dtypes import FLOATS, INT8, type_name
from pdlib.desc.kinds.product import Product
from pdlib.desc.tags import ABSTRACT, parse_tag
from pdlib.errors import ArgumentError, LayoutError, UnimplementedError

_TYPE = re.compile(r"bf16|f8_e\dm\d|[fsu]\d+")
_STRIDES = re.compile(r"-?[0-9]+(?:x-?[0-9]+)*")


def masked(name: str, shape: Shape, mask: int) -> Shape:
    """`shape` with size 1 along the axes whose bits are not in `mask`."""
    integer(f"mask of {name}", mask, 0, 2 ** len(shape) - 1)
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))


def memory_desc(name: str, shape: Shape, data_type: str, layout: str) -> MemoryDesc:
    """A descriptor whose layout is a tag, one of benchdnn's tags with an x, or strides such as `64x1`."""
    data_type = type_name(data_type, name)
    try:
        if _STRIDES.fullmatch(layout):
            return MemoryDesc(shape, data_type, strides=[as_number(name, step, int) for step in layout.split("x")])
        return MemoryDesc(shape, data_type, "any" if layout in ("", "undef") else _expanded(layout, len(shape)))
    except LayoutError as error:
        raise LayoutError(f"{name}: {error}") from None


def _expanded(tag: str, ndim: int) -> str:
    """A tag such as `aBx8b` for `ndim` axes: x stands for those after the last one named."""
    if "x" not in tag:
        return tag
    named = [ABSTRACT.index(letter) for letter in tag.lower() if letter in ABSTRACT]
    tag = tag.replace("x", ABSTRACT[max(named, default=-1) + 1 : ndim])
    return re.sub(rf"[0-9]*[{ABSTRACT[ndim:]}]", "", tag, flags=re.IGNORECASE) if ABSTRACT[ndim:] else tag


class Tensors:
    """Reads the options for types and formats. `forward` is the problem in f32, and knows the names and shapes."""

    def __init__(self, options: Options, forward: Request, prop_kind: str, has_one_group: bool) -> None:
        self._options, self._forward, self._has_one_group = options, forward, has_one_group
        names = [name for name in forward.mds if not name.endswith("_c")]
        self._sources = [name for name in names if name.startswith("src") and name != "src_iter"]
        self._weights = [name for name in names if name in ("weights", "weights_layer", "weights_iter")]
        self._dst = "dst_layer" if forward.kind == "rnn" else "dst"
        if forward.kind == "binary":
            self._sources = ["src_0", "src_1"]  # a condition has a type of its own
        if forward.kind == "prelu":
            self._sources, self._weights = ["src", "weights"], []
        self._main = [*self._sources, *self._weights[:1], self._dst]

        typed = options.by_argument("dtype")  # where "undef" leaves out an RNN's state
        self._own_types = {name: value for name, value in typed.items() if value != "undef" or "iter" not in name}
        self._own_layouts = options.by_argument("tag") | options.by_argument("strides")
        self._types = self._read_types(prop_kind) | self._own_types
        layouts = self._read_layouts()
        self._layouts = layouts | {f"diff_{name}": layout for name, layout in layouts.items()} | self._own_layouts
        if forward.kind == "rnn" and prop_kind == "backward":
            self._forward_layouts = {name: tag for name, tag in self._layouts.items() if "weights" not in name}
        else:
            self._forward_layouts = self._layouts
        self._check_statistics()

    @property
    def dst_type(self) -> str:
        """The type of dst, where the problem has attributes."""
        source = self._types.get(self._sources[0], "f32")
        is_widened = isinstance(self._forward.op, Product) and source not in FLOATS
        return self._types.get(self._dst, "f32" if is_widened else source)

    def forward_pins(self, required: Collection[str], resized: Mapping[str, Shape]) -> dict[str, MemoryDesc]:
        """The forward tensors that are `required`, or that the options say something about."""
        pins: dict[str, MemoryDesc] = {}
        for name, md in self._forward.mds.items():
            if name not in ("mean", "variance") and name in {*required, *self._types, *self._forward_layouts}:
                data_type = self._types.get(name) or self._default_type(name, pins)
                shape = resized.get(name, md.shape)
                pins[name] = self._pin(name, shape, data_type, self._forward_layouts.get(name, "any"))
        return pins

    def backward_pins(self, mds: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        """Those of a backward pass's tensors `mds` that the options say something about."""
        return {
            name: self._pin(name, md.shape, self._types.get(name, md.data_type), self._layouts.get(name, "any"))
            for name, md in mds.items()
            if name in self._types or name in self._layouts
        }

    def expect_arguments(self, backward: Collection[str]) -> None:
        """Refuse a type or a format for an argument that neither pass can pin."""
        forward = (name for name in self._forward.mds if name not in ("mean", "variance"))
        names = dict.fromkeys([*forward, *backward])
        for name in (*self._own_types, *self._own_layouts):
            one_of("argument", name, names)

    def _default_type(self, name: str, earlier: Mapping[str, MemoryDesc]) -> str:
        if not earlier:
            return "f32"
        if name == "src_2" and self._forward.kind == "binary":
            return "s8"
        source = next(iter(earlier.values())).data_type
        if name == "weights" and isinstance(self._forward.op, Product):
            return "s8" if source in INT8 else source
        return self._forward.op.default_type(name, earlier)

    def _pin(self, name: str, shape: Shape, data_type: str, layout: str) -> MemoryDesc:
        if self._has_one_group and name.endswith("weights") and _has_group_axis(layout, len(shape)):
            return _without_group_axis(name, memory_desc(name, (1, *shape), data_type, layout))
        return memory_desc(name, shape, data_type, layout)

    def _spread(self, option: str, names: Sequence[str], values: Sequence[str] | None = None) -> dict[str, str]:
        """An option with one value for all of `names`, or one for each."""
        text = self._options.text(option)
        values = text.split(":") if values is None else values
        if text and len(values) not in (1, len(names)):
            raise ArgumentError(f"--{option}: expected one value, or one for each of {', '.join(names)}, got {text!r}")
        spread = zip(names, [*values] * len(names) if len(values) == 1 else values, strict=False)
        return {name: value for name, value in spread if value}

    def _read_types(self, prop_kind: str) -> dict[str, str]:
        options = self._options
        types = self._configured_types() | self._spread("dt", self._main)
        types |= self._spread("sdt", self._sources) | self._spread("ddt", [self._dst])
        if data_type := options.text("dtype"):
            types = dict.fromkeys(self._sources, data_type)
        if isinstance(self._forward.op, Product) and (bias := options.text("bia-dt", "undef")) != "undef":
            types["bias"] = bias
        if self._forward.kind == "layer_normalization":
            types |= self._spread("ss_dt", ["scale", "shift"])
        if isinstance(self._forward.op, Product) and prop_kind.startswith("backward"):
            # What the pass writes may be wider than the forward pass allows.
            written, like = ("src", "weights") if prop_kind == "backward_data" else ("weights", "src")
            if written in types and like in types:
                types |= {f"diff_{written}": types[written], written: types[like]}
        return types

    def _configured_types(self) -> dict[str, str]:
        """The types in `--cfg`, such as `u8s8f32`."""
        text = self._options.text("cfg")
        values = _TYPE.findall(text)
        if "".join(values) != text:
            raise ArgumentError(f"--cfg: expected a run of types, such as u8s8f32, got {text!r}")
        if self._forward.kind != "rnn" or not values:
            return self._spread("cfg", self._main, values)
        if len(values) > 2:
            return self._spread("cfg", ["src_iter", "src_layer", "dst_iter", "dst_layer"], values)
        return {"src_layer": values[0]} | dict.fromkeys(("src_iter_c", "dst_iter_c", "bias"), values[-1])

    def _read_layouts(self) -> dict[str, str]:
        is_one_tag = ":" not in self._options.text("tag")
        layouts = self._spread("tag", self._sources if is_one_tag else self._main)
        layouts |= self._spread("stag", self._sources) | self._spread("dtag", [self._dst])
        layouts |= self._spread("wtag", self._weights[:1]) if self._weights else {}
        layouts |= self._spread("strides", self._main)
        if "weights_layer" in layouts:
            layouts["weights_iter"] = layouts["weights_layer"]
        return layouts

    def _check_statistics(self) -> None:
        if self._forward.kind == "layer_normalization":
            tag = self._options.text("stat_tag", "any")
            md = memory_desc("--stat_tag", self._forward.mds["src"].shape[:-1], "f32", tag)
            if not md.is_any and md != md.plain():
                raise UnimplementedError(f"--stat_tag: expected statistics in C order, got {tag!r}")


def _has_group_axis(layout: str, ndim: int) -> bool:
    """Whether `layout` is for weights of `ndim` axes behind one for the groups, as those of `g1` may be."""
    if _STRIDES.fullmatch(layout):
        return layout.count("x") == ndim
    if "x" in layout:
        return "c" in layout.lower()
    return layout not in ("any", "undef") and len(parse_tag(layout).order) > ndim


def _without_group_axis(name: str, md: MemoryDesc) -> MemoryDesc:
    if any(axis == 0 for axis, _ in md.blocks):
        raise LayoutError(f"{name}: expected no block along a single group, got {md.format}")
    blocks = tuple((axis - 1, size) for axis, size in md.blocks)
    return MemoryDesc.from_layout(md.shape[1:], md.data_type, md.element_strides[1:], blocks)
