"""The training pass: a forward program that fills a tape, and a backward program that reads it."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from attrs import field, frozen

from pdlib.cpu.onednn import faults
from pdlib.cpu.runtime.program import aligned, allocate
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph import fusion, ops
from pdlib.graph.constants import States, current_states, leaves
from pdlib.graph.gradients import gradients
from pdlib.graph.lowering import Lowering, numpy_step
from pdlib.graph.node import Constant, Input, Node, Value, ordered
from pdlib.graph.parameter import Parameter
from pdlib.graph.recording import record
from pdlib.graph.schedule import ARENA, Placed, Schedule
from pdlib.graph.trace import Trace, tracing
from pdlib.graph.tree import F32, as_f32, builder, expect_shape, mirrored

TAPE = "tape"

GradientCallback = Callable[[str, Array], object]

# Tells the running backward program's caller that the gradient of a name is ready.
_announce: ContextVar[Callable[[str], object] | None] = ContextVar("announce")


class TrainingPlan:
    """Both passes of a function, for one set of input shapes."""

    def __init__(
        self, function: Callable[..., Any], form: Hashable, trace: Trace, parameters: Mapping[str, Parameter]
    ) -> None:
        graph = record(function, form, trace)
        if trace.ranges:
            raise ArgumentError("vjp: expected an f32 model, got a quantised one, which has no gradients")
        with tracing(trace):
            self._seeds = [Node(Input(), {}).output(value.shape) for value in graph.outputs]
            targets = [*map(ops.constant, parameters.values()), *graph.inputs]
            found = gradients(graph.outputs, self._seeds, targets)
            results = [*graph.outputs, *(value for _, values in trace.effects for value in values)]
            fusion.fold_constants(results + found)
            fusion.fuse(results + found)
        # Last layer first, which is the order in which they can be ready.
        self._of_parameters = dict(reversed(list(zip(parameters, found, strict=False))))
        self._of_inputs = found[len(parameters) :]
        self._effects = [(effect, len(values)) for effect, values in trace.effects]
        self._result_shapes, self._results = [value.shape for value in results], graph.results
        self._build_result = builder(graph.results)
        self._build_input_gradients = builder(graph.arguments[0] if len(graph.arguments) == 1 else graph.arguments)
        self._stored = {
            leaf
            for node in ordered(results + found)
            if isinstance(node.op, Constant)
            for leaf in leaves(node.op.source)
        }
        self._lower_forward(graph.inputs, results, found)
        self._backward: dict[tuple[bool, bool], Schedule] = {}
        self._threads, self._spare_tapes = get_num_threads(), list[Array]()
        self.last_use = 0

    def _lower_forward(self, inputs: list[Value], results: list[Value], found: list[Value]) -> None:
        nodes, lowering = ordered(results), Lowering()
        self._forward_nodes = {node for node in nodes if not isinstance(node.op, Constant)}
        for index, value in enumerate(inputs):
            lowering.receive(value, index)
        lowering.add(nodes)
        needed = [value for node in ordered(found, self._forward_nodes) for value in node.inputs.values()]
        self._tape_nbytes, self._saved = 0, dict[Value, Placed]()
        for value in dict.fromkeys(value for value in needed if value.node in self._forward_nodes):
            # The caller may change an input before the backward pass, so only memory of the plan's own will do.
            copies = lowering.copies[value]
            own = next((placed for placed in copies if placed.storage.base in (ARENA, TAPE)), None)
            self._saved[value] = own or lowering.copy(copies[0], copies[0].md.plain(), "kept for the backward pass")
            self._keep(self._saved[value])
        for workspace in lowering.workspaces.values():
            self._keep(workspace)
        for index, value in enumerate(results, len(inputs)):
            lowering.deliver(value, index)
        self._pds, self._workspaces = lowering.pds, lowering.workspaces
        self._spoils_tape = any(faults.spoils_workspace(pd.request) for pd in self._pds.values())
        self.forward = Schedule(lowering.steps, [*range(len(inputs) + len(results)), TAPE])

    def _keep(self, placed: Placed) -> None:
        if placed.storage.base == ARENA:
            placed.storage.base, placed.storage.offset = TAPE, self._tape_nbytes
            self._tape_nbytes += aligned(placed.storage.nbytes)

    def backward(self, with_inputs: bool, is_repeat: bool = False) -> Schedule:
        """The backward program, which is built when it is first asked for."""
        variant = with_inputs, is_repeat and self._spoils_tape
        if variant not in self._backward:
            with using_threads(self._threads):
                self._backward[variant] = self._lower_backward(*variant)
        return self._backward[variant]

    def _lower_backward(self, with_inputs: bool, is_repeat: bool) -> Schedule:
        lowering, done = Lowering(is_repeat=is_repeat), set(self._forward_nodes)
        lowering.pds, lowering.workspaces = dict(self._pds), self._workspaces
        lowering.copies = {value: [placed] for value, placed in self._saved.items()}
        for index, seed in enumerate(self._seeds):
            lowering.receive(seed, index)
        wanted = [*self._of_parameters.items(), *(("", value) for value in self._of_inputs if with_inputs)]
        ready = []
        for index, (name, value) in enumerate(wanted, len(self._seeds)):
            lowering.add(nodes := ordered([value], done))
            done.update(nodes)
            ready.append((name, lowering.deliver(value, index).storage))
        # A callback may change its array, so it comes after the last step that touches that.
        last_use = {at.storage: index for index, step in enumerate(lowering.steps) for at in step.places.values()}
        steps = list(enumerate(lowering.steps))
        steps += [(last_use[storage], numpy_step(name, _announcement(name), [], [])) for name, storage in ready if name]
        steps.sort(key=lambda entry: entry[0])
        return Schedule([step for _, step in steps], [*range(len(self._seeds) + len(wanted)), TAPE])

    def run(self, arrays: list[Array]) -> tuple[Any, "Backward"]:
        """The forward pass. See `Plan.run`."""
        states, outputs = current_states(self._stored), [np.empty(shape, F32) for shape in self._result_shapes]
        try:
            tape = self._spare_tapes.pop()
        except IndexError:
            tape = allocate(self._tape_nbytes)
        self.forward.runner.run([*arrays, *outputs, tape], self.forward.constants(states))
        extras = iter(outputs[len(self._seeds) :])
        for effect, count in self._effects:
            effect(*(next(extras) for _ in range(count)))
        return self._build_result(outputs), Backward(self, tape, states)

    def run_backward(
        self, saved: "Backward", dy: Any, on_grad: GradientCallback | None, with_inputs: bool
    ) -> tuple[Any, dict[str, Array]]:
        """The backward pass. See `Backward`."""
        given = dict(mirrored("dy", self._results, dy))
        seeds = [
            expect_shape("dy", as_f32("dy", given[index]), seed.shape) if index in given else np.zeros(seed.shape, F32)
            for index, seed in enumerate(self._seeds)
        ]
        grads = {name: np.empty(value.shape, F32) for name, value in self._of_parameters.items()}
        of_inputs = [np.empty(value.shape, F32) for value in self._of_inputs if with_inputs]
        schedule = self.backward(with_inputs, is_repeat=next(saved.calls) > 0)
        token = _announce.set(None if on_grad is None else lambda name: on_grad(name, grads[name]))
        try:
            schedule.runner.run([*seeds, *grads.values(), *of_inputs, saved.tape], schedule.constants(saved.states))
        finally:
            _announce.reset(token)
        return self._build_input_gradients(of_inputs) if with_inputs else None, dict(reversed(grads.items()))

    def recycle(self, tape: Array) -> None:
        """Keep one tape that is no longer needed: fresh memory costs a page fault for every 4 kB."""
        self._spare_tapes[:] = [tape]


@frozen(eq=False, repr=False)
class Backward:
    """The backward pass of one `vjp` call. It owns what that call saved, weights included, and may be called again."""

    plan: TrainingPlan
    tape: Array
    states: States
    calls: Iterator[int] = field(factory=itertools.count)

    def __call__(
        self, dy: Any, *, on_grad: GradientCallback | None = None, input_gradients: bool = True
    ) -> tuple[Any, dict[str, Array]]:
        """The gradients of the inputs and, by name, of the parameters. `dy` mirrors the result; None is zero.

        `on_grad(name, gradient)` is called as soon as each parameter's is ready. `input_gradients=False` saves the
        work for the inputs, and gives None in their place.
        """
        if on_grad is not None and not callable(on_grad):
            raise ArgumentError(f"on_grad: expected a function of a name and a gradient, got {on_grad!r}")
        return self.plan.run_backward(self, dy, on_grad, bool(input_gradients))

    def __del__(self) -> None:
        self.plan.recycle(self.tape)

    def __reduce__(self) -> Any:
        raise ArgumentError("a backward pass cannot be copied or pickled: call vjp again")


def _announcement(name: str) -> Callable[[], None]:
    def on_grad() -> None:
        if announce := _announce.get():
            announce(name)

    return on_grad
