"""Turns nodes into steps: picks descriptors, follows layouts through views, and adds reorders where they differ."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import cast

import numpy as np

from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.onednn import faults
from pdlib.cpu.runtime.program import Program
from pdlib.desc.checks import Shape
from pdlib.desc.kinds.product import Product
from pdlib.desc.kinds.reorder import Reorder
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.request import Request, backward_request, forward_request
from pdlib.desc.tags import ABSTRACT
from pdlib.graph.constants import Packed
from pdlib.graph.node import Host, Node, Reshape, Slice, Transpose, Value, View
from pdlib.graph.schedule import ARENA, Placed, Step, Storage
from pdlib.graph.selection import select

# May replace a descriptor by a faster one for the same request, and says what it found.
Tuner = Callable[[PrimitiveDesc], tuple[PrimitiveDesc, list[str]]]


def plain_md(value: Value) -> MemoryDesc:
    """`value` in C order. oneDNN has no scalars, so those get one axis."""
    return MemoryDesc(value.shape or (1,), value.data_type).plain()


def _named_after(sources: Iterable[MemoryDesc], md: MemoryDesc) -> MemoryDesc:
    """`md` or, if its axes have no names, `md` with those of a source: reports then say nhwc and not acdb."""
    named = (source.letters for source in sources if source.ndim == md.ndim and not ABSTRACT.startswith(source.letters))
    return md.spelled(letters) if ABSTRACT.startswith(md.letters) and (letters := next(named, "")) else md


def numpy_step(name: str, call: Callable[..., None], places: Sequence[Placed], shapes: Sequence[Shape]) -> Step:
    """A step that passes NumPy views of `places` to `call`. One without any calls back to the user's code."""
    named = {f"arg_{index}": placed for index, placed in enumerate(places)}
    mds = {key: placed.md for key, placed in named.items()}

    def emit(program: Program, at: Places) -> None:
        views = [(at[key].view, md, shape) for (key, md), shape in zip(mds.items(), shapes, strict=True)]
        program.add_python(
            lambda: call(*[view(md) if shape else view(md).reshape(()) for view, md, shape in views]),
            may_set_threads=not places,
        )

    return Step(name, None, Kernel(f"numpy:{call.__name__}", mds, emit), named)


class Lowering:
    """Collects steps. A value may lie in several layouts at once; the first is the one it was made in."""

    def __init__(self, tuner: Tuner | None = None, is_repeat: bool = False) -> None:
        self.is_repeat = is_repeat  # whether a backward pass has already run on the same saved values
        self.steps: list[Step] = []
        self.copies: dict[Value, list[Placed]] = {}
        self.pds: dict[Node, PrimitiveDesc] = {}
        self.workspaces: dict[Node, Placed] = {}
        self._tuner = tuner

    def receive(self, value: Value, base: Hashable) -> None:
        """`value` is the C-contiguous array `base` of a call."""
        md = plain_md(value)
        self.copies[value] = [Placed(md, Storage(md.nbytes, base))]

    def deliver(self, value: Value, base: Hashable) -> Placed:
        """Make `value` end up in the array `base` of a call, written there directly if possible."""
        md = plain_md(value)
        placed = self.placed(value, md, "the result")
        if placed.storage.base != ARENA or placed.storage.nbytes != md.nbytes:
            placed = self.copy(placed, placed.md, "the result needs memory of its own")
        placed.storage.base = base
        return placed

    def add(self, nodes: Iterable[Node]) -> None:
        """Lower `nodes`, whose inputs are constants or have been lowered."""
        for node in nodes:
            if node.request:
                self._add_primitive(node, node.request)
            elif isinstance(node.op, Host):
                self._add_host(node, node.op)
            elif isinstance(node.op, View):
                self.copies[node.outputs["dst"]] = [self._view(node.op, node.inputs["src"], node.outputs["dst"])]

    def placed(self, value: Value, md: MemoryDesc, user: str) -> Placed:
        """`value` in the layout `md`, which `user` wants."""
        if value.source is not None:
            return Placed(md, Storage(md.nbytes, Packed.of(value.source, md)))
        copies = self.copies[value]
        md = _named_after([copies[0].md], md)
        if not (found := next((placed for placed in copies if placed.md == md), None)):
            found = self.copy(copies[0], md, f"{user} wants {md.format}")
            copies.append(found)
        return found._replace(md=md)

    def copy(self, placed: Placed, md: MemoryDesc, reason: str) -> Placed:
        """Add a reorder of `placed` into fresh storage."""
        source, copy = placed._replace(md=placed.md.spelled(md.letters)), Placed(md, Storage(md.nbytes))
        pd = PrimitiveDesc.from_request(forward_request(Reorder(), "forward_inference", {"src": source.md, "dst": md}))
        self.steps.append(Step("", pd, cast(Kernel, pd.choice), {"src": source, "dst": copy}, (reason,)))
        return copy

    def _strided(self, value: Value, user: str) -> Placed:
        """`value` in any layout that NumPy can view."""
        plain = (placed for placed in self.copies.get(value, ()) if placed.md.is_plain)
        return next(plain, None) or self.placed(value, plain_md(value), user)

    def _view(self, op: View, value: Value, result: Value) -> Placed:
        placed, plain = self._strided(value, "a view"), plain_md(result)
        if not plain.size:
            return placed._replace(md=plain)
        match op:
            case Reshape():
                if md := placed.md.reshaped(plain.shape):
                    return placed._replace(md=md)
                return self.placed(value, plain_md(value), "a reshape")._replace(md=plain)
            case Transpose(axes):
                return placed._replace(md=placed.md.transposed(axes))
            case Slice(starts, shape):
                strides = placed.md.element_strides
                offset = placed.offset + int(np.dot(starts, strides)) * plain.dtype.itemsize
                return Placed(MemoryDesc(shape, value.data_type, strides=strides), placed.storage, offset)

    def _add_host(self, node: Node, op: Host) -> None:
        values, result = list(node.inputs.values()), node.outputs["dst"]
        places = [self._strided(value, "NumPy") for value in values]
        if not op.in_place:
            md = plain_md(result)
            values, places = [result, *values], [Placed(md, Storage(md.nbytes)), *places]

        def call(*arrays: object) -> None:
            op.function(*op.scalars, *arrays)

        call.__name__ = op.function.__name__
        self.steps.append(numpy_step(node.label, call, places, [value.shape for value in values]))
        self.copies[result] = places[:1]

    def _add_primitive(self, node: Node, request: Request) -> None:
        if node.forward:
            request = self._backward_request(node.forward, request, node.backward_pass)
        held = {name: self.copies[value][0].md for name, value in node.inputs.items() if value.source is None}
        pd, notes = select(request, held), list(node.notes)
        if self._tuner:
            pd, found = self._tuner(pd)
            notes += found
        user = f"{node.label} ({pd.kind})" if node.label else pd.kind
        mds = pd.inputs | pd.outputs
        if not isinstance(request.op, Product):
            mds = {name: _named_after(held.values(), md) for name, md in mds.items()}
        places = {name: self.placed(value, mds[name], user) for name, value in node.inputs.items()}
        if node.forward and "workspace" in pd.inputs:
            places["workspace"] = self._workspace_for(pd, node.forward)
        places |= {name: Placed(mds[name], Storage(mds[name].nbytes)) for name in pd.outputs}
        self.copies |= {value: [places[name]] for name, value in node.outputs.items()}
        if "workspace" in pd.outputs:
            self.workspaces[node] = places["workspace"]
        self.pds[node] = pd
        self.steps.append(Step(node.label, pd, cast(Kernel, pd.choice), places, tuple(notes)))

    def _backward_request(self, forward: Node, unfused: Request, pass_name: str) -> Request:
        hint = self.pds.get(forward)
        if hint is None or forward.request is not unfused:
            hint = select(unfused, {})
        return backward_request(hint.request, hint.choice, pass_name, {})

    def _workspace_for(self, pd: PrimitiveDesc, forward: Node) -> Placed:
        """The saved workspace or, where an earlier backward pass has spoiled that, one that is made again."""
        if self.is_repeat and faults.spoils_workspace(pd.request):
            again = self.pds[forward]
            places = {name: self.placed(value, again.md(name), again.kind) for name, value in forward.inputs.items()}
            places |= {name: Placed(md, Storage(md.nbytes)) for name, md in again.outputs.items()}
            self.steps.append(Step(forward.label, again, cast(Kernel, again.choice), places, ("for its workspace",)))
            return places["workspace"]
        return self.workspaces[forward]
