"""Turns nodes into steps: follows layouts through views, and adds copies where they differ."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping
from typing import NamedTuple

from attrs import define, frozen

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.views import Reshape, Slice, Transpose, View
from pdlib.desc.op import Op
from pdlib.graph.constants import Source, Stored, leaves
from pdlib.graph.node import Constant, Extent, Node, Value
from pdlib.graph.sizes import same
from pdlib.plan import orders
from pdlib.plan.layout import Layout, Order, c_order
from pdlib.plan.task import Task

# Besides these, a storage's base is the position of an array in the call, or a `Held`.
ARENA, TAPE, SIZES = "arena", "tape", "sizes"


@frozen
class Held:
    """A constant: in C order, or packed as the kernel of a task wants its argument `name`."""

    source: Source
    task: Task | None = None
    name: str = ""


@define(eq=False)
class Storage:
    """A run of bytes. A workspace has the task that writes it in place of a size."""

    nbytes: int | Task
    base: Hashable = ARENA


class Location(NamedTuple):
    """A tensor that lies `offset` bytes into a storage."""

    layout: Layout
    storage: Storage
    offset: int = 0


@frozen(eq=False)
class Call:
    """One step for every size: a task on its places or, without a task, a call back with the name `label`."""

    label: str
    task: Task | None
    places: Mapping[str, Location]
    notes: tuple[str, ...] = ()
    is_copy: bool = False


def _fresh(layout: Layout, base: Hashable = ARENA) -> Location:
    return Location(layout, Storage(layout.nbytes, base))


class Lowering:
    """Collects calls. A value may lie in several layouts at once; the first is the one it was made in.

    Weights that are made from an array which stays `plain` are never packed ahead of a call.
    """

    def __init__(self, wanted: Mapping[Value, Order], plain: Container[Stored]) -> None:
        self.calls: list[Call] = []
        self.copies: dict[Value, list[Location]] = {}
        self.extents: list[int] = []
        self._wanted, self._plain = wanted, plain
        self._tasks: dict[Task, Task] = {}

    def receive(self, value: Value, position: int) -> None:
        """`value` is a C-contiguous array of the call."""
        self.copies[value] = [_fresh(Layout.dense(*value.type), position)]

    def deliver(self, value: Value, position: int) -> Location:
        """Make `value` end up in an array of the call, written there directly if possible."""
        order = c_order(value.ndim)
        placed = self._in_order(value, order, "the result")
        is_whole = same(placed.storage.nbytes, placed.layout.nbytes)
        if placed.storage.base != ARENA or not is_whole or not same(placed.offset, 0):
            placed = self.copy(placed, order, "the result needs memory of its own")
        placed.storage.base = position
        return placed

    def add(self, nodes: Iterable[Node]) -> None:
        """Lower `nodes`, whose inputs have been lowered or received."""
        for node in nodes:
            op, result = node.op, node.output
            if isinstance(op, Constant):
                self.copies[result] = [_fresh(Layout.dense(*result.type), Held(op.source))]
            elif isinstance(op, Extent):
                self.copies[result] = [_fresh(Layout.dense(*result.type), SIZES)._replace(offset=8 * len(self.extents))]
                self.extents.append(op.size)
            elif isinstance(op, View):
                self.copies[result] = [self._view(op, node.inputs["src"], result)]
            elif isinstance(op, Op):
                self._add_call(node, op)

    def copy(self, placed: Location, order: Order, reason: str) -> Location:
        """Add a copy of `placed` into fresh storage."""
        layout = placed.layout
        places = {"src_0": placed, "dst_0": _fresh(Layout.dense(layout.shape, layout.data_type, order))}
        task = self._task(
            Task(Expression(1, (terms.source(0, layout.data_type),)), "forward_inference", _layouts(places))
        )
        self.calls.append(Call("", task, places, (reason,), is_copy=True))
        return places["dst_0"]

    def _in_order(self, value: Value, order: Order, user: str) -> Location:
        copies = self.copies[value]
        if not (found := next((placed for placed in copies if placed.layout.is_dense_in(order)), None)):
            copies.append(found := self.copy(copies[0], order, f"{user} wants this layout"))
        return found._replace(layout=Layout.dense(*value.type, order))

    def _view(self, op: View, value: Value, result: Value) -> Location:
        placed = self.copies[value][0]
        match op:
            case Transpose(axes):
                return placed._replace(layout=placed.layout.transposed(axes))
            case Slice():
                layout, offset = placed.layout.sliced(op, result.shape)
                return Location(layout, placed.storage, placed.offset + offset)
            case Reshape():
                if reshaped := placed.layout.reshaped(result.shape):
                    return placed._replace(layout=reshaped)
                return self._in_order(value, c_order(value.ndim), "a reshape")._replace(
                    layout=Layout.dense(*result.type)
                )
        return placed

    def _add_call(self, node: Node, op: Op) -> None:
        user, places = f"{node.label} ({op.kind})" if node.label else op.kind, dict[str, Location]()
        for name, value in node.inputs.items():
            places[name] = self.copies[value][0]
            if name != "workspace" and (order := orders.input_order(node, name, places[name].layout)) is not None:
                places[name] = self._in_order(value, order, user)
        inputs = dict(_layouts(places))
        for name, value in node.outputs.items():
            order = orders.output_order(node, name, inputs, self._wanted.get(value))
            places[name] = _fresh(Layout.dense(*value.type, order))
        packed = {
            name: source
            for name, value in node.inputs.items()
            if (source := value.source) and orders.role(op, name) == "weights"
            if not any(leaf in self._plain for leaf in leaves(source))
        }
        forward = self._forward_task(node, op, places)
        task = self._task(Task(op, node.prop_kind, _layouts(places), tuple(packed), node.attr, node.epilogue, forward))
        for name, source in packed.items():
            places[name] = _fresh(places[name].layout, Held(source, task, name))
        if "workspace" in node.outputs:
            places["workspace"].storage.nbytes = task
        self.copies |= {value: [places[name]] for name, value in node.outputs.items()}
        self.calls.append(Call(node.label, task, places, node.notes))

    def _forward_task(self, node: Node, op: Op, places: Mapping[str, Location]) -> Task | None:
        """What a backward pass takes its hint from: the task that wrote its workspace, or else one like it."""
        if node.forward is None:
            return None
        if "workspace" in places and isinstance(writer := places["workspace"].storage.nbytes, Task):
            return writer
        known = {(name.removeprefix("diff_"), at.layout.data_type): at.layout for name, at in places.items()}
        layouts = tuple(
            (
                name,
                known.get((name, data_type))
                or Layout.dense(shape, data_type, orders.required_order(node, name, len(shape))),
            )
            for name, (shape, data_type) in node.forward.items()
        )
        return self._task(Task(op, "forward_training", layouts))

    def _task(self, task: Task) -> Task:
        """Equal tasks are one, so that each is resolved once for a set of sizes."""
        return self._tasks.setdefault(task, task)


def _layouts(places: Mapping[str, Location]) -> tuple[tuple[str, Layout], ...]:
    return tuple((name, placed.layout) for name, placed in places.items() if name != "workspace")
