"""The training pass: a forward program that fills a tape, and a backward program that reads it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from pdlib.cpu.caches import CLEARERS
from pdlib.cpu.runtime.heap import keep_freed_arrays
from pdlib.cpu.runtime.program import allocate
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.constants import States, Stored, current_states, leaves, replace
from pdlib.graph.node import Constant, Extent, Node, Value, ordered
from pdlib.graph.trace import tracing
from pdlib.plan import pipeline
from pdlib.plan.arena import Arena
from pdlib.plan.executable import Executable
from pdlib.plan.lowering import ARENA, TAPE, Call, Held, Location, Lowering, Storage
from pdlib.plan.orders import wanted_orders
from pdlib.plan.report import explanation, steps_of
from pdlib.plan.schedule import Schedule, Sizes
from pdlib.plan.template import OutputTypes
from pdlib.tracing.arrays import as_f32
from pdlib.tracing.recording import Recording
from pdlib.tracing.tree import builder, expect_shape, mirrored

GradientCallback = Callable[[str, Array], object]
Variant = tuple[bool, bool, bool]  # with the inputs' gradients; with a call back; after another backward pass

# One tape that no pass needs, for all plans: fresh memory costs a page fault for every 4 kB.
_spare_tape: list[Array] = []
CLEARERS.append(_spare_tape.clear)


class TrainingTemplate:
    """Both passes of a function, for every size."""

    def __init__(self, recording: Recording, parameters: Mapping[str, Stored]) -> None:
        self.recording, trace = recording, recording.trace
        if trace.ranges:
            raise ArgumentError("vjp: expected an f32 model, got a quantised one, which has no gradients")
        keep_freed_arrays()
        self._changing, results = {*parameters.values(), *trace.updates}, [*recording.outputs, *trace.updates.values()]
        with tracing(trace):
            self.seeds = [ops.new_input(value.shape) for value in recording.outputs]
            # Last layer first, which is the order in which they can be ready.
            targets = [*map(ops.stored, list(parameters.values())[::-1]), *recording.inputs]
            roots = pipeline.for_training(results, self.seeds, targets, self._changing)
        self.names, self.updated = list(parameters)[::-1], list(trace.updates)
        results, self._gradients = roots[: len(results)], roots[len(results) :]
        nodes = ordered(roots)
        self.stored = {leaf for node in nodes if isinstance(node.op, Constant) for leaf in leaves(node.op.source)}
        self.result_types, self.gradient_types = OutputTypes(results), OutputTypes(self._gradients)
        self.build_result, arguments = builder(recording.results), recording.arguments
        self.build_input_gradients = builder(arguments[0] if len(arguments) == 1 else arguments)
        self._wanted = wanted_orders(nodes, roots)
        self.forward = self._lower_forward(results)
        self.nbytes = 3 * self.forward.nbytes  # the backward pass has about twice the steps
        self._backward: dict[Variant, Schedule] = {}

    def _lower_forward(self, results: Sequence[Value]) -> Schedule:
        nodes, inputs, lowering = ordered(results), self.recording.inputs, Lowering(self._wanted, self._changing)
        for position, value in enumerate(inputs):
            lowering.receive(value, position)
        lowering.add(nodes)
        self._done = {node for node in nodes if not isinstance(node.op, Constant | Extent)}
        read = [value for node in ordered(self._gradients, self._done) for value in node.inputs.values()]
        self._saved = {
            value: _kept(lowering, value) for value in dict.fromkeys(read + self._gradients) if value.node in self._done
        }
        tape: dict[Storage, None] = dict.fromkeys(at.storage for at in self._saved.values() if at.storage.base == TAPE)
        self._tape = Arena([[storage] for storage in tape])
        for position, value in enumerate(results, len(inputs)):
            lowering.deliver(value, position)
        return Schedule(lowering, len(inputs) + len(results) + 1, self._tape)

    def variant(self, with_inputs: bool, calls_back: bool, is_repeat: bool) -> Variant:
        """The backward program that such a call needs."""
        return with_inputs, calls_back, is_repeat and any(map(_spoils_workspace, self._done))

    def backward(self, variant: Variant) -> Schedule:
        """A backward program, which is lowered when it is first asked for."""
        if variant not in self._backward:
            self._backward[variant] = self._lower_backward(*variant)
        return self._backward[variant]

    def _lower_backward(self, with_inputs: bool, calls_back: bool, is_repeat: bool) -> Schedule:
        lowering, done = Lowering(self._wanted, self._changing), set(self._done)
        lowering.copies = {value: [placed] for value, placed in self._saved.items()}
        for position, seed in enumerate(self.seeds):
            lowering.receive(seed, position)
        wanted, ready = self._gradients if with_inputs else self._gradients[: len(self.names)], []
        read = {*wanted, *(value for node in ordered(wanted, done) for value in node.inputs.values())}
        for position, value in enumerate(wanted, len(self.seeds)):
            for node in ordered([value], done):
                if is_repeat and node.forward and _spoils_workspace(node):
                    _write_workspace_again(lowering, node.inputs["workspace"])
                _lower_for(lowering, node, read)
                done.add(node)
            ready.append(lowering.deliver(value, position).storage)
        if calls_back:
            # A callback may change its array, so it comes after the last call that touches that.
            calls = list(enumerate(lowering.calls))
            last_use = {at.storage: position for position, call in calls for at in call.places.values()}
            calls += [
                (last_use[storage], Call(name, None, {})) for name, storage in zip(self.names, ready, strict=False)
            ]
            lowering.calls = [call for _, call in sorted(calls, key=lambda entry: entry[0])]
        return Schedule(lowering, len(self.seeds) + len(wanted) + 1, self._tape)

    def instance(self, sizes: Sizes) -> TrainingInstance:
        """The plan for sizes that pass the guards."""
        return TrainingInstance(self, sizes)


def _kept(lowering: Lowering, value: Value) -> Location:
    """Where the backward pass finds `value`. The caller may change an input before then, so that is copied."""
    copies = lowering.copies[value]
    own = (placed for placed in copies if placed.storage.base in (ARENA, TAPE) or isinstance(placed.storage.base, Held))
    kept = next(own, None) or lowering.copy(copies[0], copies[0].layout.order, "kept for the backward pass")
    if kept.storage.base == ARENA:
        kept.storage.base = TAPE
    return kept


def _spoils_workspace(node: Node) -> bool:
    return isinstance(node.op, Rnn)


def _lower_for(lowering: Lowering, node: Node, read: Container[Value]) -> None:
    """Lower a node of the backward pass. A first recurrent layer is spared the product for its input's gradient."""
    unread = node.outputs.get("diff_src_layer")
    if unread is None or unread in read:
        lowering.add([node])
        return
    kept = {name: value for name, value in node.outputs.items() if value is not unread}
    lowering.add([lesser := node.but(types={name: value.type for name, value in kept.items()})])
    lowering.copies |= {value: lowering.copies[lesser.outputs[name]] for name, value in kept.items()}


def _write_workspace_again(lowering: Lowering, workspace: Value) -> None:
    """Run the forward pass once more, on the inputs that its backward pass reads as well."""
    lowering.add([again := workspace.node.but("for its workspace")])
    lowering.copies[workspace] = lowering.copies[again.outputs["workspace"]]


class TrainingInstance:
    """A training template for one set of sizes."""

    def __init__(self, template: TrainingTemplate, sizes: Sizes) -> None:
        self.template, self._sizes, self._threads = template, sizes, get_num_threads()
        self._result_types, result_nbytes = template.result_types.at(sizes)
        self._gradient_types, _ = template.gradient_types.at(sizes)
        self.forward = template.forward.executable(sizes, None, result_nbytes)
        self.nbytes = 3 * self.forward.nbytes
        self._backward: dict[Variant, Executable] = {}

    def backward(self, variant: Variant) -> Executable:
        """A backward program, which is built when it is first asked for."""
        if variant not in self._backward:
            with using_threads(self._threads):
                self._backward[variant] = self.template.backward(variant).executable(self._sizes)
        return self._backward[variant]

    def run(self, arrays: list[Array]) -> tuple[Any, Backward]:
        """The forward pass. See `Instance.run`."""
        template, tape = self.template, _take_tape(self.forward.tape_nbytes)
        states, outputs = current_states(template.stored), [np.empty(*type_) for type_ in self._result_types]
        self.forward.run([*arrays, *outputs, tape], self.forward.constants.arrays(states))
        if template.updated:
            replace(dict(zip(template.updated, outputs[len(template.seeds) :], strict=True)))
        return template.build_result(outputs), Backward(self, tape, states)

    def run_backward(
        self, saved: Backward, dy: Any, on_grad: GradientCallback | None, with_inputs: bool
    ) -> tuple[Any, dict[str, Array]]:
        """The backward pass. See `Backward`."""
        template, given = self.template, dict(mirrored("dy", self.template.recording.results, dy))
        seeds = [
            expect_shape("dy", as_f32("dy", given[at]), shape) if at in given else np.zeros(shape, np.float32)
            for at, (shape, _) in enumerate(self._result_types[: len(template.seeds)])
        ]
        count = len(template.names)
        found = [np.empty(*type_) for type_ in self._gradient_types[: None if with_inputs else count]]
        grads = dict(zip(template.names, found, strict=False))
        executable = self.backward(template.variant(with_inputs, on_grad is not None, next(saved.calls) > 0))
        call_back = None if on_grad is None else lambda name: on_grad(name, grads[name])
        executable.run([*seeds, *found, saved.tape], executable.constants.arrays(saved.states), call_back)
        return template.build_input_gradients(found[count:]) if with_inputs else None, dict(reversed(grads.items()))


def _take_tape(nbytes: int) -> Array:
    try:
        tape = _spare_tape.pop()
    except IndexError:
        return allocate(nbytes)
    return tape if tape.size >= nbytes else allocate(nbytes)


@frozen(eq=False, repr=False)
class Backward:
    """The backward pass of one `vjp` call. It owns what that call saved, weights included, and may be called again."""

    plan: TrainingInstance
    tape: Array
    states: States
    calls: Iterator[int] = field(factory=itertools.count)
    _spare: list[Array] = _spare_tape  # module globals may be gone when the last pass dies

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

    def explain(self) -> str:
        """The steps of the forward and the backward pass, as `Plan.explain` shows them."""
        backward = self.plan.backward(self.plan.template.variant(True, False, False))
        passes = {"forward": self.plan.forward, "backward": backward}
        return "\n\n".join(f"{name}: {explanation(steps_of(it), it.arena_nbytes)}" for name, it in passes.items())

    def __del__(self) -> None:
        self._spare[:] = [self.tape]

    def __reduce__(self) -> Any:
        raise ArgumentError("a backward pass cannot be copied or pickled: call vjp again")
