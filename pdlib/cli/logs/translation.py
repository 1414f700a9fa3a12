"""From a line of a log to the problem and the options that ask for the same."""

import re
from typing import NamedTuple

from pdlib.cli.drivers import DRIVERS
from pdlib.cli.logs.reader import Line
from pdlib.cli.options import Case
from pdlib.cli.source import Word
from pdlib.desc.checks import one_of
from pdlib.desc.dtypes import INT8
from pdlib.desc.tags import ABSTRACT
from pdlib.errors import ArgumentError, UnimplementedError

_DRIVERS = {driver.kind: name for name, driver in DRIVERS.items()} | {"gemm_api": "matmul"}
_DIRECTIONS = {
    "forward_inference": "FWD_I",
    "forward_training": "FWD_D",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}
_AUXILIARY = ("alg", "alpha", "beta", "axis", "group", "p", "eps", "flags", "direction", "activation")
_RENAMED = {"attr-acc": "attr-acc-mode", "rnn_data_qparams": "rnn-data-qparams"}
_USUAL = {("alg", "convolution_direct"), ("alg", "deconvolution_direct"), ("activation", "undef")}

# Before 3.6 an underscore follows the name, not a colon. The strides are there only if the layout has gaps.
_TENSOR = re.compile(
    r"(?P<name>[a-z_]+?)[_:](?P<type>undef|[a-z]+[0-9]\w*):(?P<properties>[apo0]*):(?P<kind>\w+):(?P<tag>\w*)"
    r"(?::(?P<strides>[-0-9x]*))?(?::|:f(?P<flags>[0-9]+)(?P<extra>:.*?)?)?(?:_mask(?P<mask>[0-9]+))?"
)


class _Tensor(NamedTuple):
    data_type: str
    layout: str  # "any" where the caller left it open
    mask: str = ""


def translate(line: Line) -> tuple[Case, list[str]]:
    """The case that replays `line`, and notes on where it has to differ."""
    if line.kind not in _DRIVERS:
        raise UnimplementedError(f"pdlib has no descriptor for {line.kind}")
    if line.engine.partition(":")[0] != "cpu":
        raise UnimplementedError(f"engine: expected cpu, got {line.engine}")
    driver, notes = _DRIVERS[line.kind], list[str]()
    options = {}
    if line.prop_kind != "undef":
        options["dir"] = _DIRECTIONS[one_of("prop_kind", line.prop_kind, _DIRECTIONS)]
    tensors = _tensors(line, notes)
    try:
        options |= _rnn_options(tensors, notes) if driver == "rnn" else _tensor_options(driver, tensors)
    except KeyError as missing:
        raise ArgumentError(f"expected the tensor {missing.args[0]}, got {line.tensors!r}") from None
    options |= _settings(line, options)
    return Case(driver, Word(line.problem), options), list(dict.fromkeys(notes))


def _tensors(line: Line, notes: list[str]) -> dict[str, _Tensor]:
    """The tensors that are present. Several sources get numbers."""
    tensors: dict[str, _Tensor] = {}
    for text in line.tensors.split():
        if not (found := _TENSOR.fullmatch(text)):
            raise ArgumentError(f"expected a tensor such as src:f32::blocked:ab::f0, got {text!r}")
        name = found["name"]
        if found["type"] != "undef" and name != "ws":
            name += f"_{len(tensors)}" if name == "src" and line.kind in ("binary", "concat", "sum") else ""
            tensors[name] = _Tensor(found["type"], _layout(line.kind, found, notes), found["mask"] or "")
    return tensors


def _layout(kind: str, found: re.Match[str], notes: list[str]) -> str:
    name, is_blocked = found["name"], not found["tag"].islower()
    if found["kind"] == "sparse" or "o" in found["properties"]:
        raise UnimplementedError(f"{name}: expected a dense tensor without padded offsets, got {found[0]}")
    if "a" in found["properties"] or found["kind"] == "any":
        return "any"
    is_private = found["kind"] != "blocked" or found["flags"] not in (None, "0")
    if "wei" in name and (is_private or (kind == "rnn" and is_blocked)):
        notes.append("the weights are left open, as their logged format is private to the logged kernel")
        return "any"
    if is_private:
        raise UnimplementedError(f"{name}: expected a format with a tag, got one private to a kernel, {found[0]}")
    if is_blocked and found["strides"]:
        raise UnimplementedError(f"{name}: expected a blocked format without gaps, got {found[0]}")
    return found["strides"] or found["tag"]


def _tensor_options(driver: str, tensors: dict[str, _Tensor]) -> dict[str, str]:
    """Where a backward pass has only the gradient of a tensor, the log has it under the tensor's name."""
    if "data" in tensors:
        tensors["src"] = tensors["dst"] = tensors.pop("data")
    if "diff" in tensors:
        tensors["diff_src"] = tensors["diff_dst"] = tensors.pop("diff")
    numbered = [name for name in tensors if re.fullmatch("src_[01]" if driver == "binary" else "src_[0-9]+", name)]
    sources = [tensors.pop(name) for name in numbered or ["src"]]
    sources += [tensors.pop("wei")] if driver == "prelu" else []
    weights, dst = tensors.pop("wei", None), tensors.pop("dst")
    main = [*sources, *([weights] if weights else []), dst]

    types = [tensor.data_type for tensor in main]
    options = {"dt": ":".join(types if len(set(types)) > 1 else types[:1])}
    if driver == "sum":
        options = {"sdt": ":".join(types[:-1]), "ddt": types[-1]}
    options |= {"stag": ":".join(tensor.layout for tensor in sources), "wtag": weights.layout if weights else "any"}
    options |= {"dtag": dst.layout}
    if "wei_fused" in tensors and ("bia" in tensors) != ("bia_fused" in tensors):
        raise UnimplementedError("dw: expected a bias in both convolutions or in neither")
    if bias := tensors.pop("bia", None):
        options |= {"bia-dt": bias.data_type} | ({"bia_mask": bias.mask} if bias.mask else {})
        options |= {"tag=bias": bias.layout} if not ABSTRACT.startswith(bias.layout) else {}
    if statistics := tensors.pop("stats", None):
        options["stat_tag"] = statistics.layout
    options = {name: value for name, value in options.items() if value != "any" and (name, value) != ("dt", "f32")}

    like = {"diff_src": sources[0], "diff_dst": dst, "diff_wei": sources[-1]}
    for name, tensor in tensors.items():
        if "fused" not in name:  # those follow from the depthwise post-op
            options |= _differences(name, tensor, like.get(name, _Tensor("f32", "a")))
    return options


def _rnn_options(tensors: dict[str, _Tensor], notes: list[str]) -> dict[str, str]:
    source = tensors["src_layer"].data_type
    options = {} if source == "f32" else {"dtype": source}
    options |= {f"dtype={name}": "undef" for name in ("src_iter", "dst_iter") if name not in tensors}
    flags = {
        "no-bias": "bias" not in tensors,
        "with-peephole": "wei_peephole" in tensors,
        "with-projection": "wei_proj" in tensors,
    }
    options |= {name: "true" for name, is_set in flags.items() if is_set}
    tensors.pop("diff_wei_proj", None)  # oneDNN prints the weights in place of their gradient
    for name, tensor in tensors.items():
        if name.startswith("diff_dst") and tensor.data_type != source:
            notes.append(f"pdlib takes the outputs' gradients in {source}, and its time includes making them f32")
            tensor = tensor._replace(data_type=source)
        is_vector = "bias" in name or "peephole" in name
        implied_type = "f32" if is_vector else "" if source in INT8 else source
        has_one_layout = tensor.layout == "abcd" and "proj" not in name
        options |= _differences(name, tensor, _Tensor(implied_type, "abcd" if has_one_layout else "any"))
    return options


def _differences(logged_name: str, tensor: _Tensor, implied: _Tensor) -> dict[str, str]:
    """The options for one argument, where it differs from what the other options imply."""
    name = logged_name.replace("wei", "weights").replace("proj", "projection")
    options = {f"dtype={name}": tensor.data_type} if tensor.data_type != implied.data_type else {}
    is_vector = name.endswith(("scale", "shift"))
    return options | ({f"tag={name}": tensor.layout} if tensor.layout != implied.layout and not is_vector else {})


def _settings(line: Line, tensor_options: dict[str, str]) -> dict[str, str]:
    """The options for the attributes and the auxiliary field."""
    options = {}
    for text in f"{line.auxiliary} {line.attributes}".replace(";", " ").split():
        name, _, value = text.partition(":")
        name = _RENAMED.get(name, name)
        if name in ("lda", "ldb"):  # the distance between the rows of a gemm's operand
            option = "stag" if name == "lda" else "wtag"
            options[option] = f"{value}x1" if tensor_options.get(option) == "ab" else f"1x{value}"
        elif name == "attr-oscale" and line.kind == "gemm_api":
            options["attr-scales"] = f"src:{value}"
        elif name == "attr-dropout":  # the log has the mask's tag and the seed's type, but no probability and no seed
            fields = (value or "any").split(":")
            fields = ["any", *fields] if fields[0] in ("s32", "s64") else fields
            options[name] = ":".join(["0.5", "0", fields[0], *fields[2:]])
        elif name not in _AUXILIARY and not name.startswith(("attr-", "rnn-", "runtime")):
            raise UnimplementedError(f"pdlib has no setting for {text}")
        elif name != "attr-scratchpad" and (name, value) not in _USUAL:
            options[name] = value or ("" if name == "flags" else "true")
    return options
