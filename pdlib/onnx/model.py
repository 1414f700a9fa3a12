"""An ONNX file as a module."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from attrs import asdict, field, frozen

from pdlib.desc.dtypes import DTYPES, Array, array_type
from pdlib.errors import UnimplementedError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.trace import current
from pdlib.nn.module import Module
from pdlib.onnx import reference
from pdlib.onnx.arguments import as_declared, by_name, expect_shape, traced_input
from pdlib.onnx.control import CONTROL
from pdlib.onnx.file import read_model
from pdlib.onnx.graph import Graph, Node, TensorType, printable
from pdlib.onnx.operators import RULES
from pdlib.onnx.parser import OLDEST_OPSET, Parser, declared_type
from pdlib.onnx.segments import Runner, Segments
from pdlib.onnx.tensor import F32, HELD, S64, SMALL, Boundary, Tensor
from pdlib.onnx.walk import Values, walk_nodes
from pdlib.plan.compiled import compile
from pdlib.tracing.parameter import Parameter
from pdlib.tracing.traced import Traced
from pdlib.tracing.watching import Opaque, unwatched

# The positions of inputs that are settings of an operator, and of those that are statistics. Neither is learned.
_SETTINGS = {
    **dict.fromkeys(("Resize", "Upsample", "Clip", "Pad", "Dropout", "OneHot"), (1, 2, 3)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1, 2)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), (1, 2, 4, 5, 6, 7)),
}
_TAKE_FACTORS = ("Mul", "Div", "Pow", "Where")  # exporters store the numbers in formulas as initializers
_STATISTICS = {"BatchNormalization": (3, 4)}
_STORED_AS_THEY_ARE = tuple(DTYPES[name] for name in ("bool", "s8", "u8", "s32", "s64"))
_SEGMENT = ""  # the keyword by which `forward` is asked for one segment. No input has this name


class Weights(Parameter):
    """A parameter that takes over an array without a copy. Quantised weights stay one byte each."""

    __module__ = "pdlib.onnx"

    def __init__(self, values: Array, requires_grad: bool = True) -> None:
        dtype = values.dtype if values.dtype in _STORED_AS_THEY_ARE else DTYPES[HELD[values.dtype]]
        Stored.__init__(self, np.require(values, dtype, ["C", "A"]))
        self._requires_grad = requires_grad and dtype == F32
        self.is_buffer = not self._requires_grad


@frozen(eq=False)
class _Contents(Opaque):
    """What never changes in a model. `weights` gives the attribute and the declared type of each stored array."""

    graph: Graph
    optional: dict[str, TensorType]
    constants: dict[str, Array] = field(factory=dict)
    weights: dict[str, tuple[str, Any]] = field(factory=dict)


class Model(Module):
    """What `load` returns. `inputs` and `outputs` map the file's names to their types and shapes."""

    __module__ = "pdlib.onnx"
    _pdlib_segments: Segments | None = None  # once it has turned out to need them

    def __init__(self, source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> None:
        model, folder = read_model(source)
        parser = Parser(model, folder)
        _expect_supported(parser.nodes)
        declared = {info.name: declared_type(info.type) for info in model.graph.input}
        self.inputs = {name: at for name, at in declared.items() if name not in parser.arrays}
        self.outputs = {info.name: declared_type(info.type) for info in model.graph.output}
        self._contents = _Contents(parser.graph, {name: at for name, at in declared.items() if name in parser.arrays})
        self._keep_arrays(parser)

    def _keep_arrays(self, parser: Parser) -> None:
        settings, statistics = (
            {name for node in parser.nodes for at, name in enumerate(node.inputs) if at in table.get(node.name, ())}
            for table in (_SETTINGS, _STATISTICS)
        )
        in_layers = {name for node in parser.nodes if node.name not in _TAKE_FACTORS for name in node.inputs}
        for name, array in parser.arrays.items():
            is_number = not array.ndim or (array.size == 1 and name not in in_layers)
            is_weight = name in parser.initializers and HELD.get(array.dtype) == "f32" and not is_number
            if array.dtype not in HELD or name in settings or (not is_weight and array.size <= SMALL):
                self._contents.constants[name] = array
                continue
            key = str(name)
            while key.startswith(("_", ".")) or key in vars(self) or hasattr(Model, key):
                key = f"onnx::{key}"  # a file must not replace the module's own attributes
            setattr(self, key, Weights(array, is_weight and name not in statistics))
            self._contents.weights[name] = key, array.dtype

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
        if self._pdlib_segments is None:
            try:
                return self._run_whole(given)
            except Boundary:
                # In one step, because plans are keyed by the numbers that the first thread's segments give.
                vars(self).setdefault("_pdlib_segments", self._new_segments())
        return self._run_in_segments(given, Runner(self._run_plan))

    def forward(self, /, *arguments: Any, **feeds: Any) -> Any:
        """Walks the file's nodes."""
        if _SEGMENT in feeds:
            return self._trace_segment(*feeds[_SEGMENT])
        return self._trace_whole(arguments, feeds)

    def explain(self, /, *arguments: Any, **feeds: Any) -> str:
        """The steps of a call with these inputs, segment by segment if there are several."""
        given, parts = self._checked(arguments, feeds), dict[object, str]()
        self(**given)
        if self._pdlib_segments is None:
            return (
                compile(self, *given.values()).explain()
                if given.keys() == self.inputs.keys()
                else (compile(self, **given).explain())
            )

        def run_plan(number: int, packed: list[Any]) -> Any:
            if number not in parts:
                request: dict[str, Any] = {_SEGMENT: (number, *packed)}
                parts[number] = compile(self, **request).explain()
            return self._run_plan(number, packed)

        def run_node(node: Node, inputs: list[Any]) -> list[Any]:
            parts[node] = f"{node.label}: {printable(node.name)} runs through onnx.reference, between plans"
            return reference.evaluate(node, inputs)

        self._run_in_segments(given, Runner(run_plan, run_node))
        return "\n\n".join(parts.values())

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

    def _run_whole(self, given: dict[str, Any]) -> Any:
        if any(getattr(array, "dtype", None) not in HELD for array in given.values()):
            raise Boundary
        optional = {name: given[name] for name in given if name not in self.inputs}
        results = super().__call__(*(given[name] for name in self.inputs), **optional)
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

    def _new_segments(self) -> Segments:
        contents = self._contents
        return Segments({*contents.constants, *contents.weights} - contents.optional.keys())

    def _run_in_segments(self, given: dict[str, Any], runner: Runner) -> Any:
        assert self._pdlib_segments is not None
        graph, values = self._contents.graph, Values(self._fixed)
        for name, array in given.items():
            if isinstance(array, np.ndarray):
                expect_shape(name, array.shape, self._declared(name))
            values[name] = Tensor.of(array)
        tensors = self._pdlib_segments.run(runner, values, graph, [values[name] for name in graph.inputs])
        # Copied, since a result may be an input or a constant that was passed through.
        results = [tensor.array if tensor.dtype is None else tensor.array.copy() for tensor in tensors]
        return results[0] if len(results) == 1 else tuple(results)

    def _run_plan(self, number: int, packed: list[Any]) -> Any:
        return super().__call__(**{_SEGMENT: (number, *packed)})

    @unwatched
    def _trace_segment(self, number: int, *packed: Any) -> Any:
        assert self._pdlib_segments is not None
        return self._pdlib_segments.numbered[number].trace(Values(self._fixed), packed)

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
    is_given = tensor.is_float or tensor.dtype in _STORED_AS_THEY_ARE
    return ops.cast(value, array_type(tensor.dtype)) if is_given else value


def _in_type(result: Array, dtype: Any) -> Array:
    return result.astype(dtype) if result.dtype == S64 and dtype is not None and dtype != S64 else result


def _expect_supported(nodes: Sequence[Node]) -> None:
    """One error for all the operators that nothing here computes."""
    kinds = {(node.name, node.opsets.get(node.domain)): node for node in nodes}
    missing = [f"{printable(name)} (opset {opset})" for (name, opset), node in kinds.items() if not _is_supported(node)]
    if missing:
        raise UnimplementedError(
            f"model: expected ONNX's own operators as they are from opset {OLDEST_OPSET} on, "
            f"got {len(missing)} that are not supported: {', '.join(sorted(missing))}"
        )


def _is_supported(node: Node) -> bool:
    if not reference.is_defined(node):
        return bool(node.domain) and node.domain in node.opsets and node.name in RULES
    if not node.domain and node.opset < OLDEST_OPSET:
        since = partial(onnx.defs.get_schema, node.operator)
        if not onnx.defs.has(node.operator, OLDEST_OPSET) or since(OLDEST_OPSET).since_version > node.opset:
            return False
    return node.name in RULES or node.name in CONTROL or reference.is_implemented(node)
