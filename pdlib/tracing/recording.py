"""Runs a function once on traced values, to get its graph."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import frozen

from pdlib.desc.checks import Shape
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.arithmetic import common_type
from pdlib.graph.sizes import Symbols
from pdlib.graph.trace import Trace, tracing
from pdlib.tracing.numpy.makers import symbolic_makers
from pdlib.tracing.traced import Traced, value_of
from pdlib.tracing.tree import from_signature, map_leaves
from pdlib.tracing.watching import Watch, watched


@frozen
class Recording:
    """A graph. `arguments` and `results` have the structure of the call, with positions in place of arrays."""

    trace: Trace
    inputs: list[Value]
    outputs: list[Value]
    arguments: Any
    results: Any
    watch: Watch


def record_for_every_size(
    function: Callable[..., Any],
    form: Hashable,
    sizes: Sequence[int],
    new_trace: Callable[[], Trace],
    on_stale: Callable[[], None],
) -> Recording:
    """`record` with a symbol for each of the inputs' `sizes`, or else for just those sizes."""
    trace = new_trace()
    trace.symbols = Symbols(sizes)
    # Code may need real ints, or real arrays made from them. If it is at fault itself, it fails again below.
    with suppress(Exception), symbolic_makers():
        return record(function, form, trace, on_stale)
    trace = new_trace()
    trace.symbols = Symbols(sizes)
    for variable in range(len(sizes)):
        int(trace.symbols.symbol(variable))
    return record(function, form, trace, on_stale)


def record(
    function: Callable[..., Any], form: Hashable, trace: Trace, on_stale: Callable[[], None] | None = None
) -> Recording:
    """Trace `function` for a call with the signature `form`. Its sizes are the trace's symbols, if it has any."""
    inputs: list[Value] = []
    outputs: list[Value] = []
    positions: dict[int, int] = {}
    symbols = map(trace.symbols.symbol, range(len(trace.symbols.hints)))

    def take_in(shape: Shape, data_type: str) -> Traced:
        inputs.append(ops.new_input(tuple(next(symbols, size) for size in shape), data_type))
        traced = Traced(ops.cast(inputs[-1], common_type(inputs[-1])))
        positions[id(traced)] = len(inputs) - 1
        return traced

    def give_out(result: Any) -> int:
        outputs.append(value_of(result, "result"))
        return len(outputs) - 1

    with tracing(trace):
        arguments, options = from_signature(form, take_in)
        structure = map_leaves(lambda leaf: positions.get(id(leaf)), arguments)
        returned, watch = watched(partial(function, *arguments, **options), on_stale)
        results = map_leaves(give_out, returned)
    trace.symbols.may_replace = False
    return Recording(trace, inputs, outputs, structure, results, watch)
