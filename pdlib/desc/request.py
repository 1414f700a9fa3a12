"""A checked question for the engine: an op, a pass, its tensors and its attributes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

from attrs import evolve, field, frozen

from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.attr import NO_ATTR, Attr
from pdlib.desc.checks import Shape, as_shape, expect_broadcast, one_of, with_ndim
from pdlib.desc.dtypes import FLOATS, INT8
from pdlib.desc.engine import Choice
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import FORWARD, Descs, Op, Shapes, as_memory_desc, expect_type
from pdlib.errors import ArgumentError, LayoutError, ShapeError


def _read_only(mds: Descs) -> Descs:
    return MappingProxyType(dict(mds))


def _as_key(mds: Descs) -> tuple[tuple[str, MemoryDesc], ...]:
    return tuple(mds.items())


@frozen
class Request:
    """What an implementation is asked to run. `mds` holds every argument, and formats there may be "any".

    A backward request has its `forward` request, and the engine's answer to that as its `hint`. A plan's request may
    have an `epilogue`; only implementations that say they take one get to see it.
    """

    op: Op
    prop_kind: str
    mds: Descs = field(converter=_read_only, eq=_as_key)
    attr: Attr = NO_ATTR
    forward: Request | None = None
    hint: Choice | None = None
    epilogue: Epilogue | None = None

    @property
    def kind(self) -> str:
        """The name of the primitive kind."""
        return self.op.kind

    @property
    def is_fwd(self) -> bool:
        """Whether this is a forward pass."""
        return self.prop_kind in FORWARD

    @property
    def writes(self) -> list[str]:
        """The outputs, the workspace aside."""
        return [name for name in self.op.pass_for(self.prop_kind).writes.split() if name in self.mds]

    @property
    def reads(self) -> list[str]:
        """The inputs, the workspace aside."""
        writes = self.writes
        return [name for name in self.mds if name not in writes]

    @property
    def data_type(self) -> str:
        """The type of the first input, or of the output where there is none."""
        return self.mds[(self.reads or self.writes)[0]].data_type

    def is_output(self, name: str) -> bool:
        """Whether the pass writes the argument `name`."""
        return self.is_fwd if name == "workspace" else name in self.writes

    def expand(self, name: str, shape: Shape) -> Shape:
        """The full form of a shape given for the argument `name`."""
        if self.op.tensor(name) is None:
            return with_ndim(shape, self.mds[name].ndim) if name in self.mds else shape
        shapes = {tensor: md.shape for tensor, md in (self.forward or self).mds.items()}
        return self.op.expand(name.removeprefix("diff_"), shape, shapes)

    def with_mds(self, mds: Descs) -> Request:
        """This request with some tensors described otherwise. Nothing is checked again."""
        return evolve(self, mds={**self.mds, **mds})

    def unpinned(self) -> Request:
        """This request with every format open."""
        return self.with_mds({name: md.with_format("any") for name, md in self.mds.items()})


def forward_request(op: Op, prop_kind: str, tensors: Mapping[str, Any], attr: Attr | None = None) -> Request:
    """Check what a caller described and infer the rest. A tensor is None or False if absent, True if inferred."""
    one_of("prop_kind", prop_kind, FORWARD)
    attr = _checked_attr(op, attr, op.attributes)
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None and tensor is not False}
    given = {name: as_memory_desc(name, tensor) for name, tensor in present.items() if tensor is not True}
    names = tensor_names(op, prop_kind, present)
    try:
        shapes = inferred_shapes(op, {name: md.shape for name, md in given.items()})
    except KeyError as missing:
        name = missing.args[0]
        raise ArgumentError(f"{name}: expected a shape, an array or a MemoryDesc, got {tensors.get(name)}") from None
    given = {name: _reshaped(name, md, shapes[name]) for name, md in given.items()}
    mds = {
        name: given.get(name) or MemoryDesc(as_shape(name, shapes[name]), op.default_type(name, given))
        for name in names
    }
    if attr.changes_values and "dst" in mds.keys() - given.keys() and mds["dst"].data_type == "s32":
        mds["dst"] = MemoryDesc(mds["dst"].shape)
    op.check(mds, prop_kind)
    return _checked_layouts(Request(op, prop_kind, _with_attr_arguments(op, mds, attr), attr))


def backward_request(
    forward: Request, hint: Choice, prop_kind: str, pins: Mapping[str, Any], attr: Attr | None = None
) -> Request:
    """The request for a backward pass of `forward`, with formats open except for `pins`."""
    op = forward.op
    if forward.prop_kind != "forward_training":
        raise ArgumentError(f"hint: expected prop_kind 'forward_training', got {forward.prop_kind!r}")
    if forward.attr.changes_values:
        raise ArgumentError(f"hint: expected no post-ops or quantisation, which have no gradient, got {forward.attr}")
    step = op.pass_for(prop_kind)
    mds = {
        name: forward.mds[name.removeprefix("diff_")].with_format("any")
        for name in (*step.reads.split(), *step.writes.split())
        if name.removeprefix("diff_") in forward.mds
    }
    request = Request(op, prop_kind, mds, _checked_attr(op, attr, ()), forward, hint)
    for name, tensor in pins.items():
        one_of("argument", name, mds)
        if tensor is not None:
            md = as_memory_desc(name, tensor)
            md = _reshaped(name, md, request.expand(name, md.shape))
            if md.shape != mds[name].shape:
                raise ShapeError(f"{name}: expected shape {mds[name].shape} as in the hint, got {md.shape}")
            if not isinstance(tensor, tuple | list):
                gradient_types = ["f32"] if name in request.writes else []
                expect_type(name, md, dict.fromkeys([mds[name].data_type, *gradient_types]), " as in the hint")
                mds[name] = md
    op.check(mds, prop_kind)
    return _checked_layouts(request.with_mds(mds))


def _reshaped(name: str, md: MemoryDesc, shape: Shape) -> MemoryDesc:
    if (reshaped := md.reshaped(shape)) is None:
        raise LayoutError(f"{name}: expected shape {shape} with format {md.format}, got {md.shape}")
    return reshaped


def tensor_names(op: Op, prop_kind: str, present: Collection[str]) -> list[str]:
    """The tensors of a forward pass that has the optional ones among `present`."""
    step = op.pass_for(prop_kind)
    every = *step.reads.split(), *step.writes.split()
    names = [name for name in every if not op.tensors[name].optional or name in present]
    for name in set(present).difference(names):
        raise ArgumentError(f"{name}: this {prop_kind} {op.kind} takes only {', '.join(names)}")
    return names


def inferred_shapes(op: Op, given: Shapes) -> dict[str, Shape]:
    """The full shape of every tensor, once those that are `given` are found to fit together."""
    full = {name: op.expand(name, shape, given) for name, shape in given.items()}
    inferred = op.infer(full)
    for name in full:
        if name in inferred and full[name] != inferred[name]:
            others = ", ".join(f"{other} {shape}" for other, shape in full.items() if other != name)
            raise ShapeError(f"{name}: expected shape {inferred[name]} to go with {others}, got {full[name]}")
    return inferred | full


def _checked_layouts(request: Request) -> Request:
    for name, md in request.mds.items():
        declared = request.op.tensor(name)
        if md.opaque and request.kind != "reorder" and not (declared and declared.role == "weights"):
            raise LayoutError(f"{name}: expected a plain or blocked format, got {md.format}")
    return request


def _checked_attr(op: Op, attr: Attr | None, honoured: Any) -> Attr:
    if attr is None:
        return NO_ATTR
    if not isinstance(attr, Attr):
        raise ArgumentError(f"attr: expected a pdlib.Attr, got {attr!r}")
    for name in ("post_ops", "scales", "zero_points"):
        if getattr(attr, name) and name not in honoured:
            raise ArgumentError(f"attr: this pass of {op.kind} takes no {name}, got {getattr(attr, name)}")
    return attr


def _with_attr_arguments(op: Op, mds: Descs, attr: Attr) -> Descs:
    """`mds` with the arguments that `attr` adds: scales, zero points and post-op operands."""
    extended = dict(mds)
    quantised = [name for name in mds if op.tensors[name].role != "vector"]
    for name, mask in attr.scales:
        shape = mds[one_of("scales", name, quantised)].shape
        if mask not in (allowed := op.scale_masks(name, mds)):
            raise ArgumentError(f"scales: expected a mask in {allowed} for {name}, got {mask}")
        count = math.prod(size for axis, size in enumerate(shape) if mask >> axis & 1)
        extended[f"{name}_scale"] = MemoryDesc((count,), "f32", "x")
    for name, mask in attr.zero_points:
        expect_type(name, mds[one_of("zero_points", name, quantised)], (*INT8, "s32"), " for a zero point")
        if mask:
            raise ArgumentError(f"zero_points: expected the mask 0 for {name}, got {mask}")
        extended[f"{name}_zero_point"] = MemoryDesc((1,), "s32", "x")
    for post_op in attr.operands:
        name, dst = post_op.name, mds["dst"]
        if name in extended or op.tensor(name) or name in ("workspace", "scratchpad"):
            raise ArgumentError(f"name: expected a new name for each Binary post-op's operand, got {name!r} again")
        extended[name] = _reshaped(name, post_op.operand, with_ndim(post_op.operand.shape, dst.ndim))
        expect_broadcast(name, extended[name].shape, dst.shape)
        expect_type(name, post_op.operand, FLOATS + INT8)
    return extended
