"""A whole function as one fused, pre-bound program."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any

import numpy as np

from pdlib.cpu.arguments import may_overlap
from pdlib.desc.checks import flag, integer, one_of
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.table import Table
from pdlib.errors import ArgumentError, DTypeError, LayoutError, ShapeError
from pdlib.graph.passes.lossless import Outdated
from pdlib.graph.printer import equations
from pdlib.graph.trace import PRECISIONS, Trace, current
from pdlib.plan.report import Profile, Step, explanation, steps_of
from pdlib.plan.schedule import Sizes
from pdlib.plan.template import Instance, Template
from pdlib.plan.tuning import timing_tuner
from pdlib.plan.weights import Arrays
from pdlib.tracing.arrays import converted
from pdlib.tracing.recording import record
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.tree import call_signature, describe, expect_shape, mirrored, without_sizes


class Plan:
    """A function compiled for one set of input shapes. Safe to call from many threads. See `pdlib.compile`."""

    def __init__(self, function: Callable[..., Any], form: Hashable, trace: Trace, fuse: bool, tune: bool) -> None:
        self._form, self._recording, self._fuse, self._tune = form, record(function, form, trace), fuse, tune
        self._input_types = [(value.shape, DTYPES[value.data_type]) for value in self._recording.inputs]
        self._instance: Instance | None = None
        self._current()

    def _current(self) -> tuple[Instance, Arrays]:
        """The program and its constants. It is planned again if the weights have changed too much for it."""
        while True:
            try:
                instance = self._instance = self._instance or self._planned()
                return instance, instance.constants.held or instance.constants.arrays()
            except Outdated:
                self._instance = None

    def _planned(self) -> Instance:
        template = Template(self._recording, self._fuse)
        with timing_tuner(len(template.schedule.tasks)) if self._tune else nullcontext() as tuner:
            return template.instance(Sizes([]), tuner)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps in the order they run, each with its `pd`."""
        return steps_of(self._current()[0].executable)

    @property
    def graph(self) -> str:
        """The optimised graph, as equations."""
        return equations(self._recording.inputs, self._current()[0].template.roots)

    def __call__(self, *arguments: Any, out: Any = None, **options: Any) -> Any:
        """Run on arrays of the example's shapes. The results are fresh arrays, or `out`, which mirrors them."""
        if current.get() is not None:
            raise untraceable("it calls a compiled plan. Call the function or the module that the plan was made from")
        form, arrays = call_signature(arguments, options)
        if form != self._form:
            arrays = self._converted(form, arrays)
        instance, constants = self._current()
        if out is None:
            return instance.run(arrays, constants)
        outputs, targets = _new_outputs(instance), dict(mirrored("out", self._recording.results, out))
        for index, target in targets.items():
            _check_target(target, outputs[index], [other for at, other in targets.items() if at != index])
            if target.flags.carray and not any(np.may_share_memory(target, array) for array in arrays):
                outputs[index] = target
        instance.executable.run(arrays + outputs, constants)
        for index, target in targets.items():
            if outputs[index] is not target:
                target[...], outputs[index] = outputs[index], target
        return instance.template.build_result(outputs)

    def explain(self) -> str:
        """A table of the steps: kernels, layouts, fusions and reorders, with reasons."""
        return str(self._explanation())

    def profile(self, *arguments: Any, repeat: int = 20, **options: Any) -> Profile:
        """Time each step over `repeat` calls, on the arguments given or else on ones."""
        if arguments or options:
            arrays = self._converted(*call_signature(arguments, options))
        else:
            arrays = [np.ones(shape, dtype) for shape, dtype in self._input_types]
        instance, constants = self._current()
        executable, arrays = instance.executable, arrays + _new_outputs(instance)
        executable.run(arrays, constants)  # raises what bad arguments raise
        times = [
            executable.seconds(arrays, constants) for _ in range(integer("repeat", repeat, 1, error=ArgumentError))
        ]
        return Profile(steps_of(executable), np.median(times, axis=0).tolist())

    def _explanation(self) -> Table:
        executable = self._current()[0].executable
        return explanation(steps_of(executable), executable.arena_nbytes)

    def _converted(self, form: Hashable, arrays: list[Array]) -> list[Array]:
        is_alike = without_sizes(form, keeps_types=False) == without_sizes(self._form, keeps_types=False)
        if not is_alike or [array.shape for array in arrays] != [shape for shape, _ in self._input_types]:
            raise ShapeError(f"arguments: this plan is compiled for {describe(self._form)}, got {describe(form)}")
        return [converted("input", array, dtype) for array, (_, dtype) in zip(arrays, self._input_types, strict=True)]

    def __reduce__(self) -> Any:
        raise ArgumentError("a plan holds machine code and cannot be pickled: send the function or the model instead")

    def __repr__(self) -> str:
        return self.explain()

    def _repr_html_(self) -> str:
        return self._explanation()._repr_html_()


def compile(
    function: Callable[..., Any],
    /,
    *example: Any,
    fuse: bool = True,
    tune: bool = False,
    winograd: bool = True,
    precision: str = "f32",
    **options: Any,
) -> Plan:
    """Trace a function or a `Module` on arguments like `example` and `options`, and plan it for their shapes.

    Arrays that the function uses are copied; a module's parameters are followed when they change. `fuse=False` keeps
    one step for each operation, `tune=True` times the candidates for each step, and `winograd=False` keeps
    convolutions direct. `precision="bf16"` runs products in bf16 where the CPU has it.
    """
    if not callable(function):
        raise ArgumentError(f"function: expected a function or a Module, got {function!r}")
    trace = Trace(
        is_snapshot=True, winograd=flag("winograd", winograd), precision=one_of("precision", precision, PRECISIONS)
    )
    return Plan(function, call_signature(example, options)[0], trace, flag("fuse", fuse), flag("tune", tune))


def _new_outputs(instance: Instance) -> list[Array]:
    return [np.empty(shape, dtype) for shape, dtype in instance.output_types]


def _check_target(target: Any, result: Array, others: list[Any]) -> None:
    if not isinstance(target, np.ndarray) or target.dtype != result.dtype:
        raise DTypeError(f"out: expected a {result.dtype} array, got {getattr(target, 'dtype', type(target).__name__)}")
    expect_shape("out", target, result.shape)
    if not target.flags.writeable:
        raise ArgumentError("out: expected an array that can be written, got a read-only one")
    if any(isinstance(other, np.ndarray) and may_overlap(target, other) for other in others):
        raise LayoutError("out: expected a separate array for each result, got ones that overlap")
