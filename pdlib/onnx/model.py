"""An ONNX file as a module."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
from attrs import asdict, field, frozen

from pdlib.desc.dtypes import Array, array_type
from pdlib.graph import ops
from pdlib.graph.trace import Trace, active, current
from pdlib.nn.module import Module, in_training
from pdlib.onnx.arguments import as_declared, by_name, expect_shape, traced_input
from pdlib.onnx.backward import ChainedBackward, TrainingCall
from pdlib.onnx.file import read_model
from pdlib.onnx.graph import Graph, TensorType, printable
from pdlib.onnx.initializers import initializers
from pdlib.onnx.parser import Parser, declared_type
from pdlib.onnx.reports import RecordedCall
from pdlib.onnx.segmented_call import SegmentedCall
from pdlib.onnx.segments import SEGMENT, Packed, Segments, is_surely_cut
from pdlib.onnx.supported import expect_supported
from pdlib.onnx.tensor import HELD, PLAIN_TYPES, S64, Boundary, Tensor
from pdlib.onnx.walk import Values, walk_nodes
from pdlib.plan.compiled import Plan, compile
from pdlib.plan.report import Profile
from pdlib.plan.training import TrainingTemplate
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.recording import record_for_every_size
from pdlib.tracing.traced import Traced
from pdlib.tracing.watching import Opaque, unwatched


@frozen(eq=False)
class _Contents(Opaque):
    """What never changes in a model. `weights` gives the attribute and the declared type of each stored array."""

    graph: Graph
    optional: dict[str, TensorType]
    is_surely_cut: bool  # which spares it the attempt to trace it whole
    constants: dict[str, Array] = field(factory=dict)
    weights: dict[str, tuple[str, Any]] = field(factory=dict)


class Model(Module):
    """What `load` returns. `inputs` and `outputs` map the file's names to their types and shapes."""

    __module__ = "pdlib.onnx"
    _pdlib_segments: Segments | None = None  # once it has turned out to need them

    def __init__(self, source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> None:
        file = read_model(source)
        model, parser = file.model, Parser(file)
        expect_supported(parser.nodes)
        declared = {info.name: declared_type(info.type) for info in model.graph.input}
        self.inputs = {name: at for name, at in declared.items() if name not in parser.arrays}
        self.outputs = {info.name: declared_type(info.type) for info in model.graph.output}
        optional = {name: at for name, at in declared.items() if name in parser.arrays}
        self._contents = _Contents(parser.graph, optional, is_surely_cut(parser.graph, self.inputs))
        self._keep_arrays(parser)

    def _keep_arrays(self, parser: Parser) -> None:
        for name, initializer in initializers(parser):
            key = str(name)
            while key.startswith(("_", ".")) or key in vars(self) or hasattr(Model, key):
                key = f"onnx::{key}"  # a file must not replace the module's own attributes
            setattr(self, key, initializer)
            self._contents.weights[name] = key, parser.arrays[name].dtype
        self._contents.constants.update(item for item in parser.arrays.items() if item[0] not in self._contents.weights)

    @property
    def optional_inputs(self) -> dict[str, TensorType]:
        """The inputs for which the file has a value. One that is passed by name wins."""
        return dict(self._contents.optional)

    def get_parameter(self, name: str) -> Parameter:
        """The parameter under its name in the file."""
        found = vars(self).get(name)
        return found if isinstance(found, Parameter) else super().get_parameter(name)

    def __call__(self, /, *arguments: Any, **feeds: Any) -> Any:
        """One array, or a tuple of them in the file's order."""
        if current.get() is not None:
            return super().__call__(*arguments, **feeds)
        given = self._checked(arguments, feeds)
        if self._pdlib_segments is None and not self._contents.is_surely_cut:
            try:
                required, optional = _split(given, len(self.inputs))
                return self._in_declared_types(super().__call__(*required, **optional))
            except Boundary:
                pass
        call = SegmentedCall(self._segments(), self._real_values(given), self._run_plan)
        return _as_arrays(self._run_graph(call))

    def forward(self, /, *arguments: Any, **feeds: Any) -> Any:
        """Walks the file's nodes."""
        if SEGMENT in feeds:
            return self._trace_segment(feeds[SEGMENT], *arguments)
        return self._trace_whole(arguments, feeds)

    def vjp(self, /, *arguments: Any, **feeds: Any) -> tuple[Any, Any]:
        """As for any module. In a model with segments, gradients follow the branches and turns that this call took."""
        given = self._checked(arguments, feeds)
        if self._pdlib_segments is None and not self._contents.is_surely_cut:
            with suppress(Boundary):
                positional, named = _split(given, len(arguments))
                results, backward = super().vjp(*positional, **named)
                return self._in_declared_types(results), backward
        keys = {name: key for name, (key, _) in self._contents.weights.items()}
        call = TrainingCall(self._segments(), self._real_values(given), self._vjp_of_plan, keys)
        inputs = [call.values[name] for name in list(given)[: len(arguments)]]
        outputs = self._run_graph(call)
        shapes = {name: parameter.shape for name, parameter in self.named_parameters() if parameter.requires_grad}
        return _as_arrays(outputs), ChainedBackward(call.passes, inputs, outputs, shapes)

    def explain(self, /, *arguments: Any, **feeds: Any) -> str:
        """The steps of a call with these inputs, segment by segment if there are several."""
        given = self._checked(arguments, feeds)
        if self._needs_segments(given):
            return self._recorded(given).explanation(self._compiled_segment)
        required, optional = _split(given, len(self.inputs))
        return compile(self, *required, **optional).explain()

    def profile(self, /, *arguments: Any, repeat: int = 20, **feeds: Any) -> Profile:
        """Time each step of a call with these inputs `repeat` times, in all segments if there are several."""
        given = self._checked(arguments, feeds)
        if self._needs_segments(given):
            return self._recorded(given).profile(self._compiled_segment, repeat)
        required, optional = _split(given, len(self.inputs))
        return compile(self, *required, **optional).profile(*required, repeat=repeat, **optional)

    def _calls_of_plans(self, calls: list[Any]) -> list[Any]:
        """The calls of one segment come together, so that they share its trace."""
        if not any(self._needs_segments(self._checked(*call)) for call in calls):
            return calls
        runs: dict[int, list[Packed]] = {}
        for call in calls:
            for number, arguments in self._recorded(self._checked(*call)).plan_runs.items():
                runs.setdefault(number, []).extend(arguments)
        return [((packed,), {SEGMENT: number}) for number in runs for packed in runs[number]]

    def _checked(self, arguments: Sequence[Any], feeds: dict[str, Any]) -> dict[str, Any]:
        given = by_name(self.inputs, self._contents.optional, arguments, feeds)
        return {name: as_declared(name, array, self._declared(name)) for name, array in given.items()}

    def _declared(self, name: str) -> TensorType:
        return self.inputs.get(name) or self._contents.optional[name]

    def _fixed(self, name: str) -> Tensor:
        if name in self._contents.constants:
            return Tensor.of(self._contents.constants[name])
        key, dtype = self._contents.weights[name]
        if current.get() is None:
            return Tensor.of(getattr(self, key).state.array.astype(dtype, copy=False))
        return Tensor(dtype, stored=getattr(self, key))

    def _in_declared_types(self, results: Any) -> Any:
        types = self._contents.graph.output_types
        if len(types) == 1:
            return _in_type(results, types[0].dtype)
        return tuple([_in_type(result, declared.dtype) for result, declared in zip(results, types, strict=True)])

    @unwatched
    def _trace_whole(self, arguments: Sequence[Any], feeds: dict[str, Any]) -> Any:
        graph, values = self._contents.graph, Values(self._fixed)
        for name, given in by_name(self.inputs, self._contents.optional, arguments, feeds).items():
            values[name] = traced_input(name, given, self._declared(name))
        walk_nodes(values, graph.nodes, range(len(graph.nodes)))
        results = [Traced(_as_result(values[name])) for name in graph.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def _needs_segments(self, given: dict[str, Any]) -> bool:
        """Found out by a call, which also makes the cuts."""
        self(**given)
        return self._pdlib_segments is not None

    def _segments(self) -> Segments:
        if self._pdlib_segments is not None:
            return self._pdlib_segments
        contents = self._contents
        fixed = {*contents.constants, *contents.weights} - contents.optional.keys()
        # In one step, because plans are keyed by the numbers that the first thread's segments give.
        segments: Segments = vars(self).setdefault("_pdlib_segments", Segments(fixed))
        return segments

    def _real_values(self, given: dict[str, Any]) -> Values:
        values = Values(self._fixed)
        for name, array in given.items():
            if isinstance(array, np.ndarray):
                expect_shape(name, array.shape, self._declared(name))
            values[name] = Tensor.of(array)
        return values

    def _run_graph(self, call: SegmentedCall) -> list[Tensor]:
        graph = self._contents.graph
        return call.run(graph, [call.values[name] for name in graph.inputs])

    def _recorded(self, given: dict[str, Any]) -> RecordedCall:
        self._run_graph(call := RecordedCall(self._segments(), self._real_values(given), self._run_plan))
        return call

    def _run_plan(self, number: int, packed: Packed) -> Any:
        return super().__call__(packed, **{SEGMENT: number})

    def _vjp_of_plan(self, number: int, packed: Packed) -> Any:
        return super().vjp(packed, **{SEGMENT: number})

    def _compiled_segment(self, number: int, packed: Packed) -> Plan:
        options: dict[str, Any] = {SEGMENT: number}
        return compile(self, packed, **options)

    @unwatched
    def _trace_segment(self, number: int, packed: Packed) -> Any:
        # Between plans, a node without a gradient is in the way only if one really reaches it.
        values = Values(self._fixed, allows_reference=not active().has_gradients)
        return self._segments().numbered[number].trace(values, packed)

    def _training_template(self, form: Hashable, sizes: list[int], on_stale: Callable[[], None]) -> TrainingTemplate:
        """A segment gives gradients only for the parameters that it reads, and not zeros for all the others."""
        if self._pdlib_segments is None:
            return super()._training_template(form, sizes, on_stale)
        in_training[id(self)] = self
        new_trace = partial(Trace, has_gradients=True, is_training=True)
        recording = record_for_every_size(self, form, sizes, new_trace, on_stale)
        read = {name: at for name, at in self.named_parameters() if at.requires_grad and at in recording.trace.stored}
        return TrainingTemplate(recording, read)

    def __getstate__(self) -> dict[str, Any]:
        contents = asdict(self._contents, recurse=False) | {"graph": self._contents.graph.as_dict()}
        return super().__getstate__() | {"_contents": contents}

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = state["_contents"] | {"graph": Graph.from_dict(state["_contents"]["graph"])}
        super().__setstate__(state | {"_contents": _Contents(**contents)})

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{printable(name)}: {declared}" for name, declared in side.items())
            for side in (self.inputs, self.outputs)
        )
        return f"Model({inputs}) -> ({outputs})"


def load(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Model:
    """The model in an ONNX file, given as a path, as bytes or as a `ModelProto`. Side files need a path."""
    return Model(source)


def _as_result(tensor: Tensor) -> Any:
    """The value in its declared type, or as s64 for the integers that a plan cannot give."""
    value = tensor.value
    is_given = tensor.is_float or tensor.dtype in PLAIN_TYPES
    return ops.cast(value, array_type(tensor.dtype)) if is_given else value


def _in_type(result: Array, dtype: Any) -> Array:
    return result.astype(dtype) if result.dtype == S64 and dtype is not None and dtype != S64 else result


def _as_arrays(tensors: Sequence[Tensor]) -> Any:
    """Copied, since a result may be an input or a constant that was passed through."""
    results = [tensor.array if tensor.dtype is None else tensor.array.copy() for tensor in tensors]
    return results[0] if len(results) == 1 else tuple(results)


def _split(given: dict[str, Any], count: int) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of one plan for the whole model: the first `count` by position, and the others by name."""
    if any(getattr(array, "dtype", None) not in HELD for array in given.values()):
        raise Boundary
    if len(given) == count:
        return list(given.values()), {}
    return list(given.values())[:count], dict(list(given.items())[count:])
