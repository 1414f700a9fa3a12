"""From a problem and its options to a descriptor."""

import warnings
from collections.abc import Mapping

from attrs import frozen

from pdlib import PerformanceWarning, PrimitiveDesc
from pdlib.cli.attributes import after_depthwise, read_attributes, read_rnn_quantization
from pdlib.cli.drivers import DRIVERS, Driver
from pdlib.cli.notation import Problem, parse
from pdlib.cli.options import Case, Options
from pdlib.cli.tensors import Tensors
from pdlib.desc.checks import one_of
from pdlib.desc.dtypes import INT8
from pdlib.desc.op import FORWARD
from pdlib.desc.request import backward_request
from pdlib.errors import UnimplementedError

_DIRECTIONS = {
    "FWD_I": "forward_inference",
    **dict.fromkeys(("FWD_D", "FWD_B"), "forward_training"),
    "BWD_D": "backward_data",
    **dict.fromkeys(("BWD_W", "BWD_WB"), "backward_weights"),
    "BWD_DW": "backward",
}


@frozen
class Job:
    """A descriptor and how to call it."""

    pd: PrimitiveDesc
    values: Mapping[str, float]  # of scales and zero points
    in_place: Mapping[str, str]  # for an output, the input whose buffer it shares
    notes: list[str]  # where the descriptor differs from what was asked
    advice: list[str]


def describe(case: Case) -> Job:
    """The descriptor that honours every option of `case`."""
    options = Options(case)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PerformanceWarning)
        pd, values = _descriptor(DRIVERS[case.driver], options)
    pd = _wanted_kernel(pd, options)
    in_place = _shared_buffers(pd) if options.flag("inplace") else {}
    options.expect_all_read()
    return Job(pd, values, in_place, options.notes, [str(warning.message) for warning in caught])


def _descriptor(driver: Driver, options: Options) -> tuple[PrimitiveDesc, Mapping[str, float]]:
    backward = {pd_class._pass_name: pd_class for pd_class in driver.backward}
    problem, prop_kind = _problem(options), _prop_kind(options, [*FORWARD, *backward])
    shapes, keywords = driver.call(problem, options, prop_kind)
    if backward:
        keywords["prop_kind"] = "forward_training" if prop_kind in backward else prop_kind

    # The problem in f32 with open formats comes first: it knows the arguments and their shapes.
    plain = driver.forward(**keywords | shapes).request
    tensors = Tensors(options, plain, prop_kind, has_one_group=problem.sizes.get("g") == 1)
    attr, values = read_attributes(options, plain, tensors.dst_type)
    resized = {"dst": after_depthwise(attr.depthwise, plain.mds["dst"].shape)} if attr.depthwise else {}
    keywords |= tensors.forward_pins(shapes, resized)
    if driver.kind == "rnn":
        keywords["quantization"] = read_rnn_quantization(options, plain, keywords["src_layer"].data_type in INT8)
    if prop_kind in FORWARD:
        tensors.expect_arguments(())
        return driver.forward(**keywords, attr=attr), values
    hint = driver.forward(**keywords)
    mds = backward_request(hint.request, hint.choice, prop_kind, {}).mds
    tensors.expect_arguments(mds)
    return backward[prop_kind](hint, attr=attr, **tensors.backward_pins(mds)), values


def _problem(options: Options) -> Problem:
    problem = parse(options.case.driver, options.case.word)
    options.flag("no-bias")  # it holds already where there is none
    has_batch = len(problem.shapes) < 2 or problem.driver == "matmul"
    for entry in ("mb", "l", "t") if problem.driver == "rnn" else ("mb",) if has_batch else ():
        if options.text(entry):
            problem = problem.with_size(entry, options.number(entry, int, 0))
    problem.check_ranges()
    return problem


def _prop_kind(options: Options, passes: list[str]) -> str:
    direction = options.text("prop" if options.has("prop") else "dir", "FWD_I")
    prop_kind = _DIRECTIONS[one_of("--dir", direction.upper(), _DIRECTIONS)]
    if prop_kind == "backward_data" and "backward" in passes:
        prop_kind = "backward"
    return one_of("--pass", options.text("pass", prop_kind), passes)


def _wanted_kernel(pd: PrimitiveDesc, options: Options) -> PrimitiveDesc:
    """The first kernel whose name holds one of the words in `--impl`, and none of those in `--skip-impl`."""
    wanted, unwanted = (list(filter(None, options.text(name).split(","))) for name in ("impl", "skip-impl"))

    def fits(other: PrimitiveDesc) -> bool:
        return any(word in other.impl for word in wanted or [""]) and not any(word in other.impl for word in unwanted)

    if fits(pd):
        return pd
    others = pd.alternatives()
    if not any(map(fits, others)):
        names = ", ".join(other.impl for other in (pd, *others))
        raise UnimplementedError(f"--impl, --skip-impl: expected them to leave a kernel, got none of {names}")
    return next(filter(fits, others))


def _shared_buffers(pd: PrimitiveDesc) -> dict[str, str]:
    pairs = {output: source for output, source in pd.request.op.in_place.items() if output in pd.outputs}
    if not pairs or any(pd.inputs.get(source) != pd.md(output) for output, source in pairs.items()):
        raise UnimplementedError(
            "--inplace: expected a pass that can overwrite an input of the output's type and layout"
        )
    return pairs
