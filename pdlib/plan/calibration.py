"""Measures what reaches each layer of a model, and what each layer would lose in int8."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from attrs import define

from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.node import Node, Value, ordered
from pdlib.graph.passes.schemes import Schemes, table_of, weights_of
from pdlib.graph.rewriter import rewrite, with_inputs
from pdlib.graph.trace import Trace, active
from pdlib.plan import pipeline
from pdlib.plan.compiled import Plan
from pdlib.tracing.traced import Traced, value_of
from pdlib.tracing.tree import call_signature, map_leaves

Call = tuple[tuple[Any, ...], dict[str, Any]]  # arguments and options
_Probe = Callable[[Node, Stored], Sequence[Value]]


@define(eq=False)
class Layer:
    """All the steps that use one parameter as their weights or their table."""

    node: Node  # the first product, or else the first look-up
    is_table: bool = False
    low: float = 0.0
    high: float = 0.0
    peaks: Array | None = None  # of each channel of the source
    most_rows: int = 0


def observe(function: Callable[..., Any], calls: Sequence[Call]) -> dict[Stored, Layer]:
    """The layers of `function`, with the ranges of their sources over `calls`."""

    def extremes(node: Node, key: Stored) -> list[Value]:
        if table_of(node):
            return []
        source = node.inputs["src"]
        return [ops.reduce(extreme, source, (0, *range(2, source.ndim))) for extreme in ("min", "max")]

    layers: dict[Stored, Layer] = {}
    for node, key, found in _probed(function, calls, extremes):
        layer = layers.setdefault(key, Layer(node))
        if not found:
            layer.is_table = True
            continue
        low, high = found[0].min(), found[1].max()
        if not np.isfinite([low, high]).all():
            raise ArgumentError(f"samples: expected finite values at every layer, got a range of [{low}, {high}]")
        layer.low, layer.high, peaks = min(layer.low, float(low)), max(layer.high, float(high)), np.abs(found).max(0)
        if layer.peaks is None:
            layer.node, layer.peaks = node, peaks
        elif layer.peaks.shape == peaks.shape:
            layer.peaks = np.maximum(layer.peaks, peaks)
        layer.most_rows = max(layer.most_rows, math.prod(node.output.shape) // node.output.shape[1])
    return layers


def own_errors(function: Callable[..., Any], calls: Sequence[Call], schemes: Schemes) -> dict[Stored, float]:
    """For each layer, the relative RMS error of its result if it alone follows its scheme. All take one pass."""

    def squares(node: Node, key: Stored) -> list[Value]:
        if key not in schemes:
            return []
        exact, rounded = node.output, _alone(node, schemes)
        parts = ops.elementwise("sub", rounded, exact), exact
        return [ops.reduce("sum", ops.elementwise("mul", part, part), None) for part in parts]

    sums = {key: np.zeros(2) for key in schemes}
    for _, key, found in _probed(function, calls, squares):
        if found:
            sums[key] += np.nan_to_num(found)
    return {key: math.sqrt(error / max(size, 1e-30)) for key, (error, size) in sums.items()}


def _alone(node: Node, schemes: Schemes) -> Value:
    """The result of `node` in its scheme, on inputs that are exact."""
    stand_ins = {value: ops.new_input(*value.type) for value in node.inputs.values() if not value.source}
    originals = {stand_in: value for value, stand_in in stand_ins.items()}
    roots = pipeline.quantised([with_inputs(node, stand_ins).output], schemes)
    return rewrite(roots, lambda inner, uses: originals.get(inner.output))[0]


def _probed(
    function: Callable[..., Any], calls: Sequence[Call], probe: _Probe
) -> Iterator[tuple[Node, Stored, list[Array]]]:
    """For each call, each layer's steps with the values that `probe` asks for."""
    last_form = None
    for arguments, options in calls:
        if (form := call_signature(arguments, options)[0]) != last_form:
            last_form, (plan, steps) = form, _observer(function, form, probe)
        for (node, key), found in zip(steps, plan(*arguments, **options), strict=True):
            yield node, key, found


def _observer(function: Callable[..., Any], form: Hashable, probe: _Probe) -> tuple[Plan, list[tuple[Node, Stored]]]:
    steps: list[tuple[Node, Stored]] = []

    def probes(*arguments: Any, **options: Any) -> list[Any]:
        results: list[Value] = []
        map_leaves(lambda result: results.append(value_of(result)), function(*arguments, **options))
        active().ranges.clear()  # a model that is already quantised is observed in f32
        for node in ordered(pipeline.with_folded_weights(results)):
            if (key := weights_of(node) or table_of(node)) and all(math.prod(at.shape) for at in node.inputs.values()):
                steps.append((node, key))
        return [[Traced(value) for value in probe(*step)] for step in steps]

    return Plan(probes, form, Trace(), fuse=True, tune=False), steps
