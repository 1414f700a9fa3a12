"""Attributes in C, and the numbers of a call's arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

from pdlib.cffi_build.library import ffi
from pdlib.cpu.runtime.handle import Handle
from pdlib.cpu.runtime.state import runtime
from pdlib.desc import post_ops
from pdlib.desc.features import FEATURES
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_Call = tuple[Any, ...]  # the end of a function's name, and its arguments
_FIRST_WITH_MODES = FEATURES["accumulation_type"].since
_KINDS_THAT_RELAX = ("matmul", "softmax")  # the others have no use for it, and refuse it


def argument_numbers(request: Request) -> dict[str, int]:
    """oneDNN's number for each argument."""
    c, attr, numbers = runtime().c, request.attr, {}
    for name in request.mds:
        if declared := request.op.tensor(name):
            prefix = "DIFF_" if name.startswith("diff_") else ""
            suffix = declared.c_name or name.removeprefix("diff_").upper()
            numbers[name] = getattr(c, f"DNNL_ARG_{prefix}{suffix}") + declared.c_index
    for name, _ in attr.scales:
        numbers[f"{name}_scale"] = c.DNNL_ARG_ATTR_SCALES | numbers[name]
    for name, _ in attr.zero_points:
        numbers[f"{name}_zero_point"] = c.DNNL_ARG_ATTR_ZERO_POINTS | numbers[name]
    for position, post_op in enumerate(attr.post_ops, 1):
        if isinstance(post_op, post_ops.WithOperand):
            role = c.DNNL_ARG_SRC_1 if isinstance(post_op, post_ops.Binary) else c.DNNL_ARG_WEIGHTS
            numbers[post_op.name] = c.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE * position | role
    if attr.dropout:
        for name in ("dropout_probability", "dropout_seed", "dropout_mask"):
            numbers[name] = getattr(c, f"DNNL_ARG_ATTR_{name.upper()}")
    return numbers


def c_value(value: Any) -> Any:
    """A scalar as C takes it. A string names a constant, and a set holds flags."""
    if isinstance(value, str):
        return getattr(runtime().c, f"dnnl_{value}")
    if isinstance(value, set):
        return sum(map(c_value, value))
    return ffi.NULL if value is None else value


def c_attr(request: Request, c_mds: Mapping[str, Handle]) -> Handle:
    """oneDNN's own attributes for `request`."""
    handle, chain = Handle.create("primitive_attr", "create"), Handle.create("post_ops", "create")

    def call(function: str, target: Handle, *arguments: Any) -> None:
        if getattr(runtime().c, f"dnnl_{function}")(target.pointer, *map(c_value, arguments)):
            raise UnimplementedError(f"oneDNN refuses {function}{arguments}")

    for name, *arguments in _post_ops(request, c_mds):
        call(f"post_ops_append_{name}", chain, *arguments)
    for name, *arguments in (("post_ops", chain.pointer), *_modes(request, c_mds), *_quantization(request)):
        call(f"primitive_attr_set_{name}", handle, *arguments)
    return handle


def _post_ops(request: Request, c_mds: Mapping[str, Handle]) -> Iterator[_Call]:
    for post_op in request.attr.post_ops:
        match post_op:
            case post_ops.Eltwise(algorithm, alpha, beta):
                yield "eltwise", f"eltwise_{algorithm.removesuffix(post_ops.USE_DST)}", alpha, beta
            case post_ops.Binary(algorithm, _, name):
                yield "binary", f"binary_{algorithm}", c_mds[name].pointer
            case post_ops.Sum(scale, zero_point):
                yield "sum", scale, zero_point, 0
            case post_ops.Prelu(_, name):
                yield "prelu", sum(1 << axis for axis, size in enumerate(request.mds[name].shape) if size > 1)
            case _:
                raise UnimplementedError(f"pdlib does not hand it {post_op}")


def _modes(request: Request, c_mds: Mapping[str, Handle]) -> Iterator[_Call]:
    attr = request.attr
    # The library's own scratchpad belongs to the creating thread, and crashes on any other.
    yield "scratchpad_mode", "scratchpad_mode_user"
    if "weight_only" in request.features:
        yield "fpmath_mode_v2", f"fpmath_mode_{attr.fpmath_mode}", True  # which lets it turn integers into floats
    else:
        yield "fpmath_mode", f"fpmath_mode_{attr.fpmath_mode}"
    # Older libraries lack these modes, but are always deterministic on a CPU, and always sum in full precision.
    if attr.deterministic and runtime().version >= _FIRST_WITH_MODES:
        yield "deterministic", True
    may_relax = attr.accumulation_mode in ("relaxed", "any") and request.kind in _KINDS_THAT_RELAX
    if "accumulation_type" in request.features or (may_relax and runtime().version >= _FIRST_WITH_MODES):
        yield "accumulation_mode", f"accumulation_mode_{attr.accumulation_mode}"
    if attr.dropout:
        yield "dropout", c_mds["dropout_mask"].pointer
    yield from ((name, *arguments) for name, arguments in request.op.c_attributes().items())


def _quantization(request: Request) -> Iterator[_Call]:
    attr = request.attr
    if not (attr.scales or attr.zero_points):
        return
    numbers, groups = argument_numbers(request), dict(attr.groups)
    for what, masks, usual_type in (("scale", attr.scales, "f32"), ("zero_point", attr.zero_points, "s32")):
        for name, mask in masks:
            group, data_type = groups.get(f"{name}_{what}", ()), request.mds[f"{name}_{what}"].data_type
            if group or data_type != usual_type:
                yield f"{what}s", numbers[name], mask, len(group), group or None, data_type
            else:
                yield f"{what}s_mask", numbers[name], mask
