"""Measures the range of the values that reach each linear and convolution layer."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.node import ordered
from pdlib.graph.passes.int8 import weights_of
from pdlib.graph.trace import Ranges, Trace, active
from pdlib.plan import pipeline
from pdlib.plan.compiled import Plan
from pdlib.tracing.traced import Traced, value_of
from pdlib.tracing.tree import call_signature, map_leaves


def calibrate(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Ranges:
    """For the weights of each product in `function`, the range of its source over `calls`, zero included."""
    ranges: Ranges = {}
    last_form = None
    for arguments in calls:
        form, arrays = call_signature(arguments, {})
        if arrays and not arrays[0].size:
            continue  # it says nothing about any range
        if form != last_form:
            last_form, (plan, keys) = form, _observer(function, form)
        for key, (low, high) in zip(keys, plan(*arguments), strict=True):
            if not np.isfinite([low, high]).all():
                raise ArgumentError(f"samples: expected finite values at every layer, got a range of [{low}, {high}]")
            known_low, known_high = ranges.get(key, (0.0, 0.0))
            ranges[key] = min(known_low, float(low)), max(known_high, float(high))
    if last_form is None:
        raise ArgumentError("samples: expected at least one batch with values in it, got none")
    return ranges


def _observer(function: Callable[..., Any], form: Hashable) -> tuple[Plan, list[Stored]]:
    """A plan that gives the extremes of each product's source, and the weights that each is known by."""
    keys: list[Stored] = []

    def ranges_of_sources(*arguments: Any) -> list[Any]:
        results: list[Any] = []
        map_leaves(lambda result: results.append(value_of(result)), function(*arguments))
        active().ranges.clear()  # a model that is already quantised is observed in f32
        products = [
            (key, node.inputs["src"]) for node in ordered(pipeline.simplified(results)) if (key := weights_of(node))
        ]
        keys.extend(key for key, _ in products)
        return [[Traced(ops.reduce(function, source, None)) for function in ("min", "max")] for _, source in products]

    return Plan(ranges_of_sources, form, Trace(), fuse=True, tune=False), keys
