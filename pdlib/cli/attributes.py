"""From the text of attributes, as benchdnn takes it and as logs print it, to an `Attr`."""

import re
from typing import NamedTuple

import numpy as np

from pdlib import Attr, Request, RnnQuantization
from pdlib.cli.algorithms import ELTWISE_ALIASES
from pdlib.cli.options import Options, as_number
from pdlib.cli.tensors import masked, memory_desc
from pdlib.desc.checks import one_of
from pdlib.desc.post_ops import BINARY_ALGORITHMS, Binary, Eltwise, PostOp, Sum
from pdlib.errors import ArgumentError, UnimplementedError

_PLUS = re.compile(r"\+(?![0-9])")  # not that of 1e+06
_NUMBER = re.compile(r"[-+.0-9][-+.0-9e]*\*?")


class Attributes(NamedTuple):
    """An `Attr`, and the values that the text gives to the arguments that it adds."""

    attr: Attr
    values: dict[str, float]


def read_attributes(options: Options, forward: Request) -> Attributes:
    """The `--attr-` options. `forward` is the problem in f32, and knows the names and shapes."""
    values: dict[str, float] = {}
    mode, _, on_integers = options.text("attr-fpmath", "strict").lower().partition(":")
    if on_integers not in ("", "false"):
        raise UnimplementedError(f"--attr-fpmath: expected a mode for floats alone, got {mode}:{on_integers}")
    attr = Attr(
        post_ops=[_post_op(fields, index, forward) for index, fields in enumerate(_entries(options, "attr-post-ops"))],
        scales=_masks(options, "attr-scales", "f32", forward, values),
        zero_points=_masks(options, "attr-zero-points", "s32", forward, values),
        fpmath_mode=mode,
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


def _entries(options: Options, option: str) -> list[list[str]]:
    text = options.text(option).strip("'\"")
    return [entry.split(":") for entry in _PLUS.split(text)] if text else []


def _post_op(fields: list[str], index: int, forward: Request) -> PostOp:
    kind, text, dst = fields[0].lower(), ":".join(fields), forward.mds.get("dst")
    if dst is None:
        raise ArgumentError(f"--attr-post-ops: {forward.kind} takes none, got {text!r}")
    if kind == "sum":
        scale, zero_point, data_type = _padded(fields, "1", "0", "undef")
        if (zero_point, data_type) != ("0", "undef"):
            raise UnimplementedError(f"--attr-post-ops: expected a sum without a zero point or a type, got {text!r}")
        return Sum(as_number(text, scale, float))
    if kind in ELTWISE_ALIASES:
        alpha, beta, scale_after = (as_number(text, field, float) for field in _padded(fields, "0", "0", "1"))
        if scale_after != 1:
            raise UnimplementedError(f"--attr-post-ops: expected an eltwise without a scale, got {text!r}")
        return Eltwise(ELTWISE_ALIASES[kind], alpha, beta)
    if (algorithm := kind.removeprefix("binary_")) in BINARY_ALGORITHMS:
        data_type, policy, tag, strides = _padded(fields, "f32", "common", "any", "")
        name, shape = f"operand_{index}", masked(text, dst.shape, _mask(policy, "operand", forward))
        return Binary(algorithm, memory_desc(name, shape, data_type, strides or tag), name)
    raise UnimplementedError(f"--attr-post-ops: expected sum, an eltwise or a binary algorithm, got {text!r}")


def _padded(fields: list[str], *defaults: str) -> list[str]:
    """The fields after the first, with `defaults` for those left out."""
    if len(fields) > len(defaults) + 1:
        raise ArgumentError(f"{fields[0]}: expected at most {len(defaults)} values, got {':'.join(fields[1:])!r}")
    return [*fields[1:], *defaults[len(fields) - 1 :]]


def _masks(options: Options, option: str, data_type: str, forward: Request, values: dict[str, float]) -> dict[str, int]:
    masks = {}
    for fields in _entries(options, option):
        name, (policy, *rest) = _argument(fields[0], forward), fields[1:] or ["common"]
        if "host_scalar" in fields:
            options.notes.append(f"--{option}: pdlib passes the value for {name} in memory, not as a host scalar")
            policy, rest = policy.replace("host_scalar", "common"), [item for item in rest if item != "host_scalar"]
        masks[name] = _mask(policy, name, forward)
        if rest and _NUMBER.fullmatch(rest[0]):
            suffix = "scale" if option == "attr-scales" else "zero_point"
            values[f"{name}_{suffix}"] = as_number(f"--{option}", rest.pop(0).rstrip("*"), float)
        if rest not in ([], [data_type]):
            raise UnimplementedError(f"--{option}: expected {data_type} without groups, got {':'.join(fields)!r}")
    return masks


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
