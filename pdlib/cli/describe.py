"""From a problem and the command's options to a descriptor."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import field, frozen

import pdlib
from pdlib.cli.geometry import window_axes
from pdlib.cli.notation import Problem
from pdlib.desc.checks import Shape, one_of
from pdlib.desc.dtypes import INT8
from pdlib.desc.kinds.rnn.declaration import DIRECTIONS, GATES
from pdlib.desc.op import FORWARD, Descs
from pdlib.desc.primitive_desc import BackwardPD
from pdlib.desc.rnn_quantization import RnnQuantization

PASSES = (*FORWARD, "backward", "backward_data", "backward_weights")


@frozen
class Options:
    """What a problem leaves open. `dtypes` and `tags` go by argument; the type under "" is that of the data."""

    prop_kind: str = "forward_inference"
    dtypes: Mapping[str, str] = field(factory=dict)
    tags: Mapping[str, str] = field(factory=dict)
    algorithm: str | None = None
    direction: str = "left2right"
    bias: bool = True


class Call(NamedTuple):
    """The arguments of a forward descriptor: the shapes of its inputs, and all else."""

    shapes: dict[str, Shape]
    keywords: dict[str, Any]


def _src(problem: Problem) -> Shape:
    spatial = (problem.required("i" + letter) for letter in problem.axes)
    return (problem.sizes.get("mb", 2), problem.required("ic"), *spatial)


def _ip(problem: Problem, options: Options) -> Call:
    src = _src(problem)
    return Call({"src": src, "weights": (problem.required("oc"), *src[1:])}, {"bias": options.bias})


def _window(problem: Problem) -> dict[str, Any]:
    kernel, strides, dilations, padding, extra = zip(*window_axes(problem), strict=True)
    window = {"kernel": kernel, "strides": strides, "dilations": dilations, "padding": padding}
    return window | ({"output_padding": extra} if problem.driver == "deconv" else {})


def _conv(problem: Problem, options: Options) -> Call:
    src, window, groups = _src(problem), _window(problem), problem.sizes.get("g", 1)
    weights = (problem.required("oc"), src[1] // groups, *window.pop("kernel"))
    return Call({"src": src, "weights": weights}, {"bias": options.bias, "groups": groups, **window})


def _pool(problem: Problem, options: Options) -> Call:
    return Call({"src": _src(problem)}, _window(problem))


def _lrn(problem: Problem, options: Options) -> Call:
    return Call({"src": _src(problem)}, {"local_size": problem.sizes.get("ls", 5), "alpha": 1 / 8192, **problem.reals})


def _bnorm(problem: Problem, options: Options) -> Call:
    keywords = {"epsilon": problem.reals.get("eps", 1 / 16), "scale": True, "shift": options.bias}
    return Call({"src": _src(problem)}, keywords | {"use_global_stats": options.prop_kind == "forward_inference"})


def _rnn(problem: Problem, options: Options) -> Call:
    sizes, state, cell = problem.sizes, problem.required("sic"), one_of("algorithm", options.algorithm or "lstm", GATES)
    channels, hidden = sizes.get("slc", state), sizes.get("dhc", state)
    sequence, stack = (sizes.get("t", 1), sizes.get("mb", 2)), (sizes.get("l", 1), DIRECTIONS[options.direction])
    shapes: dict[str, Shape] = {
        "src_layer": (*sequence, channels),
        "weights_layer": (*stack, channels, GATES[cell], hidden),
        "weights_iter": (*stack, state, GATES[cell], hidden),
    }
    if (output := sizes.get("dic", hidden)) != state:
        raise pdlib.ShapeError(f"sic: expected the output size {output}, as the output is the next state, got {state}")
    if output != hidden:
        shapes["weights_projection"] = (*stack, hidden, output)
    if "augru" in cell:
        shapes["attention"] = (*sequence, 1)
    keywords = {"cell": cell, "direction": options.direction, "bias": options.bias}
    if _type("src_layer", options) in INT8:
        # The values of the scales change neither the kernel nor its speed.
        keywords["quantization"] = RnnQuantization(64, 128, 64, 64 if "weights_projection" in shapes else ())
    return Call(shapes, keywords | {"src_iter": True, "src_iter_c": cell == "lstm"})


def _matmul(problem: Problem, options: Options) -> Call:
    return Call(dict(zip(("src", "weights", "dst"), problem.shapes, strict=False)), {})


class Driver(NamedTuple):
    """How one of benchdnn's drivers maps to descriptor classes."""

    call: Callable[[Problem, Options], Call]
    forward: Callable[..., pdlib.PrimitiveDesc]
    backward: tuple[type[BackwardPD], ...] = ()


DRIVERS = {
    "ip": Driver(_ip, pdlib.InnerProductFwdPD, (pdlib.InnerProductBwdDataPD, pdlib.InnerProductBwdWeightsPD)),
    "conv": Driver(_conv, pdlib.ConvolutionFwdPD, (pdlib.ConvolutionBwdDataPD, pdlib.ConvolutionBwdWeightsPD)),
    "deconv": Driver(_conv, pdlib.DeconvolutionFwdPD, (pdlib.DeconvolutionBwdDataPD, pdlib.DeconvolutionBwdWeightsPD)),
    "pool": Driver(_pool, pdlib.PoolingFwdPD, (pdlib.PoolingBwdPD,)),
    "lrn": Driver(_lrn, pdlib.LrnFwdPD, (pdlib.LrnBwdPD,)),
    "bnorm": Driver(_bnorm, pdlib.BatchNormFwdPD, (pdlib.BatchNormBwdPD,)),
    "rnn": Driver(_rnn, pdlib.RnnFwdPD, (pdlib.RnnBwdPD,)),
    "matmul": Driver(_matmul, pdlib.MatmulPD),
}


def describe(problem: Problem, options: Options) -> pdlib.PrimitiveDesc:
    """The descriptor of the pass that `options` names."""
    driver = DRIVERS[problem.driver]
    backward = {pd_class._pass_name: pd_class for pd_class in driver.backward}
    one_of("--pass", options.prop_kind, [*FORWARD, *backward])
    shapes, keywords = driver.call(problem, options)
    if backward:
        keywords["prop_kind"] = "forward_training" if options.prop_kind in backward else options.prop_kind
    if options.algorithm and problem.driver != "rnn":
        if problem.driver not in ("conv", "pool", "lrn"):
            raise pdlib.ArgumentError(f"--algorithm: {problem.driver} has only one, got {options.algorithm!r}")
        keywords["algorithm"] = options.algorithm

    keywords |= {name: pdlib.MemoryDesc(shape, _type(name, options)) for name, shape in shapes.items()}

    # Descriptors with open formats come first: they know the arguments, and their shapes.
    forward, backward_class = driver.forward(**keywords), backward.get(options.prop_kind)
    parameters = inspect.signature(driver.forward).parameters
    forward_mds = {name: md for name, md in forward.request.mds.items() if name in parameters}
    backward_mds = backward_class(forward).request.mds if backward_class else {}
    for name in filter(None, [*options.tags, *options.dtypes]):
        one_of("argument", name, {**forward_mds, **backward_mds})
    forward = driver.forward(**keywords | _pins(forward_mds, options))
    return backward_class(forward, **_pins(backward_mds, options)) if backward_class else forward


def _type(name: str, options: Options) -> str:
    data_type = options.dtypes.get("", "f32")
    if data_type in INT8:
        data_type = "s8" if name.startswith("weights") else "s32" if name == "dst" else data_type
    return options.dtypes.get(name, data_type)


def _pins(mds: Descs, options: Options) -> dict[str, Any]:
    return {
        name: pdlib.MemoryDesc(md.shape, options.dtypes.get(name, md.data_type), options.tags.get(name, "any"))
        for name, md in mds.items()
        if name in options.tags or name in options.dtypes
    }
