"""A checked question for the engine: an op, a pass, its tensors and its attributes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

from attrs import evolve, field, frozen

from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.attr import NO_ATTR, Attr
from pdlib.desc.attr_arguments import reshaped, with_attr_arguments
from pdlib.desc.checks import Shape, as_shape, one_of, with_ndim
from pdlib.desc.dtypes import F8, INT4, INT8
from pdlib.desc.engine import Choice
from pdlib.desc.features import Features
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import FORWARD, Descs, Op, Shapes, as_memory_desc, expect_type
from pdlib.errors import ArgumentError, LayoutError, ShapeError

_TYPE_FEATURES = dict.fromkeys(INT4, "int4") | dict.fromkeys(F8, "f8")
_FOR_EVERY_PASS = ("fpmath_mode", "accumulation_mode", "deterministic")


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
        own = [name for name in self.op.pass_for(self.prop_kind).writes.split() if name in self.mds]
        return [*own, "dropout_mask"] if self.attr.dropout else own

    @property
    def features(self) -> Features:
        """The keys of `features.FEATURES` that an implementation has to know to serve this request."""
        found = self.op.features(self.mds, self.attr)
        for md in self.mds.values():
            if md.data_type in _TYPE_FEATURES:
                found |= {_TYPE_FEATURES[md.data_type]}
        if self.attr is NO_ATTR:
            return found
        usual_accumulator = "s32" if self.data_type in INT8 else "f32"
        if self.attr.accumulation_mode not in ("strict", "relaxed", "any", usual_accumulator):
            found |= {"accumulation_type"}
        return found | self.attr.features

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
    final = given.pop("dst", None) if attr.depthwise else None  # the op's own result is not an argument then
    try:
        shapes = inferred_shapes(op, {name: md.shape for name, md in given.items()})
    except KeyError as missing:
        name = missing.args[0]
        raise ArgumentError(f"{name}: expected a shape, an array or a MemoryDesc, got {tensors.get(name)}") from None
    given = {name: reshaped(name, md, shapes[name]) for name, md in given.items()}
    mds = {
        name: given.get(name) or MemoryDesc(as_shape(name, shapes[name]), op.default_type(name, given))
        for name in names
    }
    if attr.changes_values and "dst" in mds.keys() - given.keys() and mds["dst"].data_type == "s32":
        mds["dst"] = MemoryDesc(mds["dst"].shape)
    op.check(mds, prop_kind)
    request = Request(op, prop_kind, mds if attr is NO_ATTR else with_attr_arguments(op, mds, attr), attr)
    if final:
        if final.shape != (shape := request.mds["dst"].shape):
            raise ShapeError(f"dst: expected shape {shape} after the Depthwise post-op, got {final.shape}")
        op.check(mds | {"dst": final}, prop_kind)
        request = request.with_mds({"dst": final})
    return _checked_layouts(request)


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
            md = reshaped(name, md, request.expand(name, md.shape))
            if md.shape != mds[name].shape:
                raise ShapeError(f"{name}: expected shape {mds[name].shape} as in the hint, got {md.shape}")
            if not isinstance(tensor, tuple | list):
                gradient_types = ["f32"] if name in request.writes else []
                expect_type(name, md, dict.fromkeys([mds[name].data_type, *gradient_types]), " as in the hint")
                mds[name] = md
    op.check(mds, prop_kind)
    return _checked_layouts(request.with_mds(mds))


def tensor_names(op: Op, prop_kind: str, present: Collection[str]) -> list[str]:
    """The tensors of a forward pass that has the optional ones among `present`."""
    step = op.pass_for(prop_kind)
    every = *step.reads.split(), *step.writes.split()
    names = [name for name in every if not op.tensors[name].optional or name in present]
    if unknown := [name for name in present if name not in names]:
        raise ArgumentError(f"{unknown[0]}: this {prop_kind} {op.kind} takes only {', '.join(names)}")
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


def _checked_attr(op: Op, attr: Attr | None, honoured: Collection[str]) -> Attr:
    if attr is None:
        return NO_ATTR
    if not isinstance(attr, Attr):
        raise ArgumentError(f"attr: expected a pdlib.Attr, got {attr!r}")
    for name, value in attr.changes.items():
        if name not in honoured and name not in _FOR_EVERY_PASS:
            raise ArgumentError(f"attr: this pass of {op.kind} takes no {name}, got {value}")
    return attr
