"""benchdnn's drivers: from a problem and its options to the shapes and scalars of a forward descriptor."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pdlib
from pdlib.cli.algorithms import ELTWISE_ALIASES, with_prefix
from pdlib.cli.geometry import window_axes
from pdlib.cli.notation import Problem
from pdlib.cli.options import Options, as_number
from pdlib.cli.tensors import masked
from pdlib.desc.checks import MAX_NDIM, Shape, broadcast, expect_ndim
from pdlib.desc.kinds import pooling, reduction
from pdlib.desc.kinds.rnn.declaration import ACTIVATIONS, DIRECTIONS, GATES
from pdlib.desc.post_ops import BINARY_ALGORITHMS, ELTWISE_DEFAULTS
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.errors import ShapeError, UnimplementedError


class Call(NamedTuple):
    """The arguments of a forward descriptor: the shapes of the tensors that it cannot infer, and all else."""

    shapes: dict[str, Shape]
    keywords: dict[str, Any]


def _algorithm(options: Options, prefix: str, choices: Collection[str], default: str, **aliases: str) -> str:
    return options.choice("alg", choices, default, with_prefix(prefix, choices) | aliases)


def _src(problem: Problem) -> Shape:
    spatial = (problem.required("i" + letter) for letter in problem.axes)
    return (problem.sizes.get("mb", 2), problem.required("ic"), *spatial)


def _has_bias(options: Options, by_default: bool = True) -> bool:
    direction, data_type = options.text("dir").upper(), options.text("bia-dt")
    if options.flag("no-bias"):
        return False
    return direction in ("FWD_B", "BWD_WB") or (data_type != "undef" if data_type else by_default and not direction)


def _ip(problem: Problem, options: Options, prop_kind: str) -> Call:
    src = _src(problem)
    return Call({"src": src, "weights": (problem.required("oc"), *src[1:])}, {"bias": _has_bias(options)})


def _window(problem: Problem) -> dict[str, Any]:
    kernel, strides, dilations, padding, extra = zip(*window_axes(problem), strict=True)
    window = {"kernel": kernel, "strides": strides, "dilations": dilations, "padding": padding}
    return window | ({"output_padding": extra} if problem.driver == "deconv" else {})


def _conv(problem: Problem, options: Options, prop_kind: str) -> Call:
    src, keywords, groups = _src(problem), _window(problem), problem.sizes.get("g", 1)
    weights = (problem.required("oc"), src[1] // groups, *keywords.pop("kernel"))
    if problem.driver == "conv":
        choices = ("direct", "winograd", "auto")
        keywords["algorithm"] = _algorithm(options, "convolution", choices, "direct", wino="winograd")
    else:
        _algorithm(options, "deconvolution", ["direct"], "direct")
    return Call({"src": src, "weights": weights}, {"bias": _has_bias(options), "groups": groups, **keywords})


def _note_runtime_dims(options: Options, option: str) -> None:
    if options.text(option).strip("0:"):
        options.notes.append(f"--{option}: pdlib makes a kernel for each shape, so this is the one for these sizes")


def _matmul(problem: Problem, options: Options, prop_kind: str) -> Call:
    _note_runtime_dims(options, "runtime_dims_masks")
    src, weights, *_ = problem.shapes
    if len(src) != len(weights):
        raise ShapeError(
            f"weights: expected as many axes as src {src}, got {weights} "
            "(pdlib has no grouped matmul; to broadcast, write the axes of size 1)"
        )
    expect_ndim("src", src, 2, MAX_NDIM)
    dst = (*broadcast("weights", src[:-2], weights[:-2]), src[-2], weights[-1])
    mask = options.number("bia_mask", int, 2)
    bias = masked("--bia_mask", dst, mask) if _has_bias(options, by_default=False) else None
    return Call(dict(zip(("src", "weights", "dst"), problem.shapes, strict=False)), {"bias": bias})


def _pool(problem: Problem, options: Options, prop_kind: str) -> Call:
    aliases = {"avg_p": "avg_include_padding", "avg_np": "avg_exclude_padding"}
    algorithm = _algorithm(options, "pooling", pooling.ALGORITHMS, "max", **aliases)
    return Call({"src": _src(problem)}, _window(problem) | {"algorithm": algorithm})


def _lrn(problem: Problem, options: Options, prop_kind: str) -> Call:
    aliases = {"across": "across_channels", "within": "within_channel"}
    algorithm = _algorithm(options, "lrn", list(aliases.values()), "across_channels", **aliases)
    keywords = {"algorithm": algorithm, "local_size": problem.sizes.get("ls", 5), "alpha": 1 / 8192}
    return Call({"src": _src(problem)}, {**keywords, **problem.reals})


def _resampling(problem: Problem, options: Options, prop_kind: str) -> Call:
    src, algorithm = _src(problem), _algorithm(options, "resampling", ("nearest", "linear"), "nearest")
    dst = (*src[:2], *(problem.required("o" + letter) for letter in problem.axes))
    return Call({"src": src, "dst": dst}, {"algorithm": algorithm})


def _normalization(problem: Problem, options: Options, prop_kind: str) -> Call:
    letters = {"G": "use_global_stats", "C": "scale", "H": "shift"}
    letters |= {"bnorm": {"R": "fuse_relu"}, "lnorm": {"M": "rms_norm"}}.get(problem.driver, {})
    usual = "GCH" if problem.driver == "bnorm" and prop_kind == "forward_inference" else "CH"
    flags = options.text("flags") if options.has("flags") else usual
    flags = flags.replace("H", "") if options.flag("no-bias") else flags
    if set(flags) - set(letters):
        raise UnimplementedError(f"--flags: expected some of {''.join(letters)}, got {flags!r}")
    if options.text("dir").upper() == "BWD_D" and not options.has("pass") and set(flags) & set("CH"):
        raise UnimplementedError("--dir: expected BWD_DW, as pdlib gives scale and shift their gradients, got BWD_D")
    keywords = {"epsilon": problem.reals.get("eps", 1 / 16), **{letters[letter]: True for letter in flags}}
    keywords |= {"groups": problem.sizes.get("g", 1)} if problem.driver == "gnorm" else {}
    return Call({"src": problem.shapes[0] if problem.shapes else _src(problem)}, keywords)


def _rnn(problem: Problem, options: Options, prop_kind: str) -> Call:
    cell = _algorithm(options, "vanilla", GATES, "lstm")
    aliases = with_prefix("unidirectional", DIRECTIONS) | {way: f"bidirectional_{way}" for way in ("concat", "sum")}
    direction = options.choice("direction", DIRECTIONS, "left2right", aliases)
    activation = options.choice("activation", (*ACTIVATIONS, "undef"), "tanh", with_prefix("eltwise", ACTIVATIONS))
    if options.has("flags") and not options.choice("flags", ("", "o"), "") and prop_kind == "backward":
        options.notes.append("pdlib overwrites the gradients of the weights, where this problem adds to them")
    if options.text("trivial-strides") and not options.flag("trivial-strides"):
        options.notes.append("--trivial-strides: pdlib runs it on tensors without gaps")

    sizes, state = problem.sizes, problem.required("sic")
    channels, hidden = sizes.get("slc", state), sizes.get("dhc", state)
    sequence, stack = (sizes.get("t", 1), sizes.get("mb", 2)), (sizes.get("l", 1), DIRECTIONS[direction])
    shapes: dict[str, Shape] = {
        "src_layer": (*sequence, channels),
        "weights_layer": (*stack, channels, GATES[cell], hidden),
        "weights_iter": (*stack, state, GATES[cell], hidden),
    }
    is_one_step = sizes.get("t", 1) == 1 and cell in ("vanilla_rnn", "lstm")
    if (output := sizes.get("dic", hidden)) != state and not is_one_step:
        raise ShapeError(f"sic: expected the output size {output}, as the output is the next state, got {state}")
    if options.flag("with-projection") or output != hidden:
        shapes["weights_projection"] = (*stack, hidden, output)
    if "augru" in cell:
        shapes["attention"] = (*sequence, 1)
    keywords: dict[str, Any] = {"cell": cell, "direction": direction}
    keywords |= {"activation": activation} if cell == "vanilla_rnn" else {}
    keywords |= {"bias": not options.flag("no-bias"), "weights_peephole": options.flag("with-peephole")}
    for name in ("src_iter", "dst_iter"):
        present = options.text(f"dtype={name}") != "undef"
        keywords |= {name: present, f"{name}_c": present and cell == "lstm"}
    return Call(shapes, keywords)


def _eltwise(problem: Problem, options: Options, prop_kind: str) -> Call:
    algorithm = options.choice("alg", ELTWISE_DEFAULTS, "relu", ELTWISE_ALIASES)
    alpha, beta = ELTWISE_DEFAULTS[algorithm]
    scalars = {"alpha": options.number("alpha", float, alpha), "beta": options.number("beta", float, beta)}
    return Call({"src": problem.shapes[0]}, {"algorithm": algorithm, **scalars})


def _softmax(problem: Problem, options: Options, prop_kind: str) -> Call:
    algorithm = _algorithm(options, "softmax", ("accurate", "log"), "accurate", softmax="accurate", logsoftmax="log")
    return Call({"src": problem.shapes[0]}, {"algorithm": algorithm, "axis": options.number("axis", int, 1)})


def _shuffle(problem: Problem, options: Options, prop_kind: str) -> Call:
    keywords = {"axis": options.number("axis", int, 1), "group_size": options.number("group", int, 1)}
    return Call({"src": problem.shapes[0]}, keywords)


def _aligned(problem: Problem, *names: str) -> dict[str, Shape]:
    """The shapes by name. Unlike NumPy, benchdnn fills up a shorter shape at its end."""
    if len(problem.shapes) > len(names):
        raise ShapeError(f"expected the shapes of {', '.join(names)}, got {len(problem.shapes)} shapes")
    ndim = len(problem.shapes[0])
    return {name: shape + (1,) * (ndim - len(shape)) for name, shape in zip(names, problem.shapes, strict=False)}


def _binary(problem: Problem, options: Options, prop_kind: str) -> Call:
    algorithm = _algorithm(options, "binary", (*BINARY_ALGORITHMS, "select"), "add")
    if algorithm != "select":
        return Call(_aligned(problem, "src_0", "src_1"), {"algorithm": algorithm})
    shapes = _aligned(problem, "src_0", "src_1", "src_2")
    condition = pdlib.MemoryDesc(shapes.pop("src_2", shapes["src_0"]), "s8")
    return Call(shapes, {"algorithm": algorithm, "src_2": condition})


def _prelu(problem: Problem, options: Options, prop_kind: str) -> Call:
    return Call(_aligned(problem, "src", "weights"), {})


def _reduction(problem: Problem, options: Options, prop_kind: str) -> Call:
    algorithm = _algorithm(options, "reduction", reduction.ALGORITHMS, "sum")
    scalars = {"p": options.number("p", float, 2.0), "eps": options.number("eps", float, 0.0)}
    keywords = {"algorithm": algorithm, **(scalars if algorithm in reduction.NORMS else {})}
    return Call(_aligned(problem, "src", "dst"), keywords)


def _reorder(problem: Problem, options: Options, prop_kind: str) -> Call:
    _note_runtime_dims(options, "runtime-dim-mask")
    return Call({"src": problem.shapes[0]}, {})


def _concat(problem: Problem, options: Options, prop_kind: str) -> Call:
    shapes = {f"src_{index}": shape for index, shape in enumerate(problem.shapes)}
    return Call(shapes, {"axis": options.number("axis", int, 1)})


def _sum(problem: Problem, options: Options, prop_kind: str) -> Call:
    scales = [as_number("--scales", scale, float) for scale in options.text("scales", "1").split(":")]
    count = options.text("sdt").count(":") + 1 if options.text("sdt") else max(2, len(scales))
    shapes = {f"src_{index}": problem.shapes[0] for index in range(count)}
    return Call(shapes, {"scales": scales * count if len(scales) == 1 else scales})


def _listing_sources(pd_class: Callable[..., pdlib.PrimitiveDesc]) -> Callable[..., pdlib.PrimitiveDesc]:
    """`pd_class`, taking its sources by name as the other classes do."""

    def create(**keywords: Any) -> pdlib.PrimitiveDesc:
        count = sum(name.startswith("src_") for name in keywords)
        return pd_class([keywords.pop(f"src_{index}") for index in range(count)], **keywords)

    return create


class Driver(NamedTuple):
    """How one of benchdnn's drivers maps to a kind and its descriptor classes."""

    kind: str
    call: Callable[[Problem, Options, str], Call]
    forward: Callable[..., pdlib.PrimitiveDesc]
    backward: tuple[type[BackwardPD], ...] = ()


DRIVERS = {
    "ip": Driver(
        "inner_product", _ip, pdlib.InnerProductFwdPD, (pdlib.InnerProductBwdDataPD, pdlib.InnerProductBwdWeightsPD)
    ),
    "conv": Driver(
        "convolution", _conv, pdlib.ConvolutionFwdPD, (pdlib.ConvolutionBwdDataPD, pdlib.ConvolutionBwdWeightsPD)
    ),
    "deconv": Driver(
        "deconvolution",
        _conv,
        pdlib.DeconvolutionFwdPD,
        (pdlib.DeconvolutionBwdDataPD, pdlib.DeconvolutionBwdWeightsPD),
    ),
    "matmul": Driver("matmul", _matmul, pdlib.MatmulPD),
    "pool": Driver("pooling", _pool, pdlib.PoolingFwdPD, (pdlib.PoolingBwdPD,)),
    "lrn": Driver("lrn", _lrn, pdlib.LrnFwdPD, (pdlib.LrnBwdPD,)),
    "resampling": Driver("resampling", _resampling, pdlib.ResamplingFwdPD, (pdlib.ResamplingBwdPD,)),
    "bnorm": Driver("batch_normalization", _normalization, pdlib.BatchNormFwdPD, (pdlib.BatchNormBwdPD,)),
    "lnorm": Driver("layer_normalization", _normalization, pdlib.LayerNormFwdPD, (pdlib.LayerNormBwdPD,)),
    "gnorm": Driver("group_normalization", _normalization, pdlib.GroupNormFwdPD, (pdlib.GroupNormBwdPD,)),
    "rnn": Driver("rnn", _rnn, pdlib.RnnFwdPD, (pdlib.RnnBwdPD,)),
    "eltwise": Driver("eltwise", _eltwise, pdlib.EltwiseFwdPD, (pdlib.EltwiseBwdPD,)),
    "softmax": Driver("softmax", _softmax, pdlib.SoftmaxFwdPD, (pdlib.SoftmaxBwdPD,)),
    "shuffle": Driver("shuffle", _shuffle, pdlib.ShuffleFwdPD, (pdlib.ShuffleBwdPD,)),
    "prelu": Driver("prelu", _prelu, pdlib.PreluFwdPD, (pdlib.PreluBwdPD,)),
    "binary": Driver("binary", _binary, pdlib.BinaryPD),
    "reduction": Driver("reduction", _reduction, pdlib.ReductionPD),
    "reorder": Driver("reorder", _reorder, pdlib.ReorderPD),
    "concat": Driver("concat", _concat, _listing_sources(pdlib.ConcatPD)),
    "sum": Driver("sum", _sum, _listing_sources(pdlib.SumPD)),
}
