"""From the text of attributes, as benchdnn takes it and as logs print it, to an `Attr`."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pdlib import Attr, Request, RnnQuantization
from pdlib.cli.algorithms import ELTWISE_ALIASES
from pdlib.cli.options import Options, as_number
from pdlib.cli.tensors import masked, memory_desc
from pdlib.desc.checks import Shape, integer, one_of, real
from pdlib.desc.post_ops import BINARY_ALGORITHMS, Binary, Depthwise, Eltwise, PostOp, Prelu, Sum
from pdlib.errors import ArgumentError, UnimplementedError

_PLUS = re.compile(r"\+(?![0-9])")  # not that of 1e+06
_NUMBER = re.compile(r"[-+.0-9][-+.0-9e]*\*?")


class Attributes(NamedTuple):
    """An `Attr`, and the values that the text gives to the arguments that it adds."""

    attr: Attr
    values: dict[str, float]


def read_attributes(options: Options, forward: Request, dst_type: str) -> Attributes:
    """The `--attr-` options. `forward` is the problem in f32, and knows the names and shapes."""
    values: dict[str, float] = {}
    # pdlib needs no leave to turn quantised weights into floats.
    mode, on_integers = _padded(["--attr-fpmath", *options.text("attr-fpmath", "strict").split(":")], "", "false")
    one_of("--attr-fpmath", on_integers.lower(), ("true", "false"))
    attr = Attr(
        post_ops=list(_post_ops(options, forward, dst_type)),
        **_quantization(options, forward, values),
        fpmath_mode=mode.lower(),
        accumulation_mode=options.text("attr-acc-mode", "strict").lower(),
        rounding_mode=_rounding_mode(options, values),
        dropout=_has_dropout(options, forward, values),
        deterministic=options.flag("attr-deterministic"),
    )
    return Attributes(attr, values)


def read_rnn_quantization(options: Options, forward: Request, is_int8: bool) -> RnnQuantization | None:
    """The quantisation of an RNN. The values of the weights' scales change neither the kernel nor its speed."""
    scales = []
    for option, name, axes in (("scaling", "weights_layer", 2), ("scaling-proj", "weights_projection", 1)):
        is_per_channel = options.choice(option, ("none", "common", "per_oc"), "common") == "per_oc"
        if name in forward.mds:
            scales.append(np.full(forward.mds[name].shape[-axes:] if is_per_channel else (), 64.0))
    if not is_int8:
        return None
    scale, _, shift = options.text("rnn-data-qparams", "64:128").partition(":")
    data = as_number("--rnn-data-qparams", scale, float), as_number("--rnn-data-qparams", shift, int)
    return RnnQuantization(*data, *scales)


def after_depthwise(depthwise: Depthwise, dst: Shape) -> Shape:
    """The shape that the post-op gives to a convolution's result `dst`."""
    return (*dst[:2], *depthwise.window(dst[2:]).output_sizes(dst[2:]))


def _entries(options: Options, option: str) -> list[list[str]]:
    text = options.text(option).strip("'\"")
    return [entry.split(":") for entry in _PLUS.split(text)] if text else []


def _padded(fields: list[str], *defaults: str) -> list[str]:
    """The fields after the first, with `defaults` for those left out."""
    if len(fields) > len(defaults) + 1:
        raise ArgumentError(f"{fields[0]}: expected at most {len(defaults)} values, got {':'.join(fields[1:])!r}")
    return [*fields[1:], *defaults[len(fields) - 1 :]]


def _post_ops(options: Options, forward: Request, dst_type: str) -> Iterator[PostOp]:
    dst = forward.mds[forward.writes[0]].shape
    for index, fields in enumerate(_entries(options, "attr-post-ops")):
        kind, text, name = fields[0].lower(), ":".join(fields), f"operand_{index}"
        if kind == "sum":
            scale, zero_point, data_type = _padded(fields, "1", "0", "undef")
            _expect(data_type in ("undef", dst_type), f"a sum in dst's type {dst_type}", text)
            yield Sum(as_number(text, scale, float), as_number(text, zero_point, int))
        elif kind in ELTWISE_ALIASES:
            alpha, beta, factor = (as_number(text, field, float) for field in _padded(fields, "0", "0", "1"))
            _expect(factor == 1, "an eltwise without a scale", text)
            yield Eltwise(ELTWISE_ALIASES[kind], alpha, beta)
        elif (algorithm := kind.removeprefix("binary_")) in BINARY_ALGORITHMS:
            data_type, policy, tag, strides = _padded(fields, "f32", "common", "any", "")
            shape = masked(text, dst, _mask(policy, "operand", forward))
            yield Binary(algorithm, memory_desc(name, shape, data_type, strides or tag), name)
        elif kind == "prelu":
            (policy,) = _padded(fields, "common")
            yield Prelu(masked(text, dst, _mask(policy, "operand", forward)), name)
        elif sizes := re.fullmatch(r"dw:k([0-9]{1,9})s([0-9]{1,9})p([0-9]{1,9})(?::(\w+))?", text.lower()):
            _expect((sizes[4] or "f32") == dst_type and len(dst) > 2, f"a convolution into {dst_type}", text)
            depthwise = Depthwise(int(sizes[1]), int(sizes[2]), int(sizes[3]), bias="bias" in forward.mds)
            dst = after_depthwise(depthwise, dst)
            yield depthwise
        else:
            _expect(False, "sum, prelu, dw, an eltwise or a binary algorithm other than select", text)


def _expect(holds: bool, expected: str, text: str, option: str = "attr-post-ops") -> None:
    if not holds:
        raise UnimplementedError(f"--{option}: expected {expected}, got {text!r}")


def _quantization(options: Options, forward: Request, values: dict[str, float]) -> dict[str, Any]:
    """The scales and zero points as fields of `Attr`. An entry is ARG:POLICY[:VALUE][:TYPE[:GROUPS]]."""
    found: dict[str, Any] = {"scales": {}, "zero_points": {}, "groups": {}, "dtypes": {}}
    for option, what, usual_type in (("attr-scales", "scale", "f32"), ("attr-zero-points", "zero_point", "s32")):
        for fields in _entries(options, option):
            name, (policy, *rest) = _argument(fields[0], forward), fields[1:] or ["common"]
            if "host_scalar" in fields:
                options.notes.append(f"--{option}: pdlib passes the value for {name} in memory, not as a host scalar")
                policy, rest = policy.replace("host_scalar", "0"), [item for item in rest if item != "host_scalar"]
            found[f"{what}s"][name], argument = _mask(policy, name, forward), f"{name}_{what}"
            if rest and _NUMBER.fullmatch(rest[0]):
                values[argument] = real(argument, as_number(argument, rest.pop(0).rstrip("*"), float), -(2**31), 2**30)
            data_type, groups = _padded([f"--{option}", *rest], usual_type, "")
            if data_type != usual_type:
                found["dtypes"][argument] = data_type
            if groups:
                found["groups"][argument] = [
                    as_number(f"groups of {argument}", size, int) for size in groups.split("x")
                ]
    return found


def _rounding_mode(options: Options, values: dict[str, float]) -> str:
    mode = "environment"
    for fields in _entries(options, "attr-rounding-mode"):
        _expect(fields[0] == "dst", "a mode for dst", ":".join(fields), "attr-rounding-mode")
        mode, seed = _padded(fields, "environment", "0")
        values["rounding_seed"] = integer("seed", as_number("seed", seed, int))
    return mode


def _has_dropout(options: Options, forward: Request, values: dict[str, float]) -> bool:
    text = options.text("attr-dropout", "0")
    probability, seed, tag, offset, on_host = _padded(["--attr-dropout", *text.split(":")], "", "0", "any", "0", "0")
    values["dropout_probability"] = real("probability", as_number("--attr-dropout", probability, float), 0, 1)
    values["dropout_seed"] = integer("seed", as_number("seed", seed, int))
    mask = memory_desc("dropout_mask", forward.mds[forward.writes[0]].shape, "u8", tag)
    is_usual = tag != "undef" and (mask.is_any or mask == mask.plain()) and {offset, on_host} <= {"0", "false"}
    _expect(is_usual, "a mask in C order, without an offset or host scalars", text, "attr-dropout")
    return values["dropout_probability"] > 0


def _argument(text: str, forward: Request) -> str:
    """pdlib's name for `src`, `src0`, `msrc1`, `wei` and the like."""
    if source := re.fullmatch(r"m?src([0-9]*)", text):
        return "src" if "src" in forward.mds and source[1] in ("", "0") else f"src_{source[1] or 0}"
    return {"wei": "weights"}.get(text, text)


def _mask(policy: str, name: str, forward: Request) -> int:
    """The mask that a number or a word such as `per_oc` stands for, on the argument `name`."""
    if policy.isdecimal():
        return as_number("mask", policy, int)
    md = forward.mds.get(name) or forward.mds[forward.writes[0]]
    last = 1 << (md.ndim - 1)
    masks = {"common": 0, "per_oc": 2, "per_ocic": 3, "per_tensor": 2 * last - 1, "per_dim_01": 3}
    masks |= {f"per_dim_{axis}": 1 << axis for axis in range(4)}
    if forward.kind == "matmul" and name != "operand":
        masks |= {"per_oc": last, "per_dim_1": last, "per_ocic": last | last >> 1}
    elif forward.kind == "layer_normalization" and name == "operand":
        masks["per_oc"] = last
    elif name == "weights":
        masks["per_oc"] = 3 if md.ndim > forward.mds["src"].ndim else 1
    return masks[one_of("policy", policy.lower(), masks)]
