"""A whole function as one fused, pre-bound program."""

import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pdlib.cpu.arguments import may_overlap
from pdlib.desc.checks import flag, integer
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, DTypeError, LayoutError, ShapeError
from pdlib.graph import fusion
from pdlib.graph.constants import Stored, current_states
from pdlib.graph.lowering import Lowering
from pdlib.graph.node import ordered
from pdlib.graph.quantization import to_int8
from pdlib.graph.recording import record
from pdlib.graph.report import Profile, explanation
from pdlib.graph.schedule import Schedule, Step
from pdlib.graph.trace import Trace, tracing
from pdlib.graph.tree import F32, builder, describe, expect_shape, mirrored, signature, with_leading_array
from pdlib.graph.tuning import timing_tuner

_empty = np.empty


class Plan:
    """A function compiled for one set of input shapes. Safe to call from many threads. See `pdlib.compile`."""

    def __init__(
        self, function: Callable[..., Any], form: Hashable, trace: Trace, fuse: bool = True, tune: bool = False
    ) -> None:
        graph = record(function, form, trace)
        with tracing(trace):
            fusion.fold_constants(graph.outputs)
            if fuse:
                fusion.fuse(graph.outputs)
            to_int8(graph.outputs, trace.ranges)
        nodes, count = ordered(graph.outputs), len(graph.inputs)
        with timing_tuner(nodes if tune else []) as tuner:
            lowering = Lowering(tuner)
            for index, value in enumerate(graph.inputs):
                lowering.receive(value, index)
            lowering.add(nodes)
        for index, value in enumerate(graph.outputs, count):
            lowering.deliver(value, index)
        self._schedule = Schedule(lowering.steps, range(count + len(graph.outputs)))
        self._form, self._results, self._build_result = form, graph.results, builder(graph.results)
        self._input_shapes = [value.shape for value in graph.inputs]
        self._output_shapes = [value.shape for value in graph.outputs]
        self._run = self._schedule.runner.run
        self._held: tuple[int, list[Array]] = (-1, [])
        self._constants()
        self.last_use = 0

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps in the order they run, each with its `pd`."""
        return self._schedule.steps

    def __call__(self, *arguments: Any, out: Any = None, **options: Any) -> Any:
        """Run on arrays of the example's shapes. The results are fresh arrays, or `out`, which mirrors them."""
        arrays = self._arrays(arguments, options)
        if out is None:
            return self.run(arrays)
        outputs = [_empty(shape, F32) for shape in self._output_shapes]
        targets = dict(mirrored("out", self._results, out))
        for index, target in targets.items():
            _check_target(target, outputs[index].shape, [other for at, other in targets.items() if at != index])
            if target.flags.carray and not any(np.may_share_memory(target, array) for array in arrays):
                outputs[index] = target
        self._run(arrays + outputs, self._constants())
        for index, target in targets.items():
            if outputs[index] is not target:
                target[...], outputs[index] = outputs[index], target
        return self._build_result(outputs)

    def run(self, arrays: list[Array]) -> Any:
        """Run on the arrays that `signature` collected from arguments of the right form. Nothing is checked."""
        version, constants = self._held
        if version != Stored.latest_version:
            constants = self._constants()
        if self._results == 0:  # one array, which is the usual case and the one where microseconds count
            result = _empty(self._output_shapes[0], F32)
            self._run([*arrays, result], constants)
            return result
        outputs = [_empty(shape, F32) for shape in self._output_shapes]
        self._run(arrays + outputs, constants)
        return self._build_result(outputs)

    def explain(self) -> str:
        """A table of the steps: kernels, layouts, fusions and reorders, with reasons."""
        return str(explanation(self._schedule))

    def profile(self, *arguments: Any, repeat: int = 20, **options: Any) -> Profile:
        """Time each step over `repeat` calls, on the arguments given or else on ones."""
        ones = [np.ones(shape, F32) for shape in self._input_shapes]
        arrays = self._arrays(arguments, options) if arguments or options else ones
        arrays += [_empty(shape, F32) for shape in self._output_shapes]
        stamps: list[float] = []
        runner = self._schedule.make_runner(lambda: stamps.append(time.perf_counter()))
        for _ in range(1 + integer("repeat", repeat, 1, error=ArgumentError)):
            runner.run(arrays, self._constants())
        times = np.diff(np.reshape(stamps, (repeat + 1, -1))[1:])
        return Profile(self.steps, np.median(times, axis=0).tolist())

    def _arrays(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[Array]:
        form, arrays = call_signature(arguments, options)
        if form != self._form:
            raise ShapeError(f"arguments: this plan is compiled for {describe(self._form)}, got {describe(form)}")
        return arrays

    def _constants(self) -> list[Array]:
        """The packed weights, made anew where a parameter has changed."""
        version = Stored.latest_version
        if self._held[0] != version:
            self._held = version, self._schedule.constants(current_states(self._schedule.stored))
        return self._held[1]

    def __reduce__(self) -> Any:
        raise ArgumentError("a plan holds machine code and cannot be pickled: send the function or the model instead")

    def __repr__(self) -> str:
        return self.explain()

    def _repr_html_(self) -> str:
        return explanation(self._schedule)._repr_html_()


def call_signature(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Hashable, list[Array]]:
    """What a plan depends on in a call, and the call's arrays."""
    arrays: list[Array] = []
    if not arguments or type(arguments[0]) is not np.ndarray:
        arguments = with_leading_array(arguments)
    return signature((arguments, dict(sorted(options.items())) if options else options), arrays), arrays


def compile(
    function: Callable[..., Any],
    /,
    *example: Any,
    fuse: bool = True,
    tune: bool = False,
    winograd: bool = True,
    **options: Any,
) -> Plan:
    """Trace a function or a `Module` on arguments like `example` and `options`, and plan it for their shapes.

    Arrays that the function uses are copied; a module's parameters are followed when they change. `fuse=False` keeps
    one step for each operation, `tune=True` times the candidates for each step, and `winograd=False` keeps
    convolutions direct.
    """
    if not callable(function):
        raise ArgumentError(f"function: expected a function or a Module, got {function!r}")
    trace = Trace(winograd=flag("winograd", winograd))
    return Plan(function, call_signature(example, options)[0], trace, flag("fuse", fuse), flag("tune", tune))


def _check_target(target: Any, shape: tuple[int, ...], others: list[Any]) -> None:
    if not isinstance(target, np.ndarray) or target.dtype != F32:
        raise DTypeError(f"out: expected a float32 array, got {getattr(target, 'dtype', type(target).__name__)}")
    expect_shape("out", target, shape)
    if not target.flags.writeable:
        raise ArgumentError("out: expected an array that can be written, got a read-only one")
    if any(isinstance(other, np.ndarray) and may_overlap(target, other) for other in others):
        raise LayoutError("out: expected a separate array for each result, got ones that overlap")
