"""Runs a function once on traced values, to get its graph."""

from collections.abc import Callable, Hashable
from typing import Any

from attrs import frozen

from pdlib.desc.checks import Shape
from pdlib.graph.node import Input, Node, Value
from pdlib.graph.trace import Trace, tracing
from pdlib.graph.traced import Traced, value_of
from pdlib.graph.tree import from_signature, map_leaves


@frozen
class Recording:
    """A graph. `arguments` and `results` have the structure of the call, with positions in place of arrays."""

    trace: Trace
    inputs: list[Value]
    outputs: list[Value]
    arguments: Any
    results: Any


def record(function: Callable[..., Any], form: Hashable, trace: Trace) -> Recording:
    """Trace `function` for a call whose pair of positional and keyword arguments has the signature `form`."""
    inputs: list[Value] = []
    outputs: list[Value] = []

    def take_in(shape: Shape, is_bool: bool) -> Traced:
        inputs.append(Node(Input(), {}).output(shape, is_bool=is_bool))
        return Traced(inputs[-1])

    def give_out(result: Any) -> int:
        outputs.append(value_of(result, "result"))
        return len(outputs) - 1

    with tracing(trace):
        arguments, options = from_signature(form, take_in)
        index = {value: position for position, value in enumerate(inputs)}
        positions = map_leaves(lambda leaf: index[leaf.value] if isinstance(leaf, Traced) else None, arguments)
        results = map_leaves(give_out, function(*arguments, **options))
    trace.owner = None  # or the graph's garbage, which waits for the collector, would keep the owner's plans alive
    return Recording(trace, inputs, outputs, positions, results)
