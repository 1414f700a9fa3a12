"""The state of the graph that is being built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from attrs import define, field

from pdlib.errors import TraceError
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value
from pdlib.graph.sizes import Symbols

Ranges = dict[Stored, Any]  # how each product's weights are quantised: see `passes.schemes`
PRECISIONS = ("f32", "bf16")


@define(eq=False)
class Trace:
    """What a trace collects besides its nodes, and the settings of the part that is being traced."""

    has_gradients: bool = False
    is_training: bool = False  # whether batch norm and dropout act as in training
    is_snapshot: bool = False
    winograd: bool = True
    precision: str = "f32"
    label: str = ""
    labels: dict[int, str] = field(factory=dict)  # names for the callables that may be entered, by id
    symbols: Symbols = field(factory=Symbols)
    stored: dict[Stored, Value] = field(factory=dict)
    updates: dict[Stored, Value] = field(factory=dict)  # what each run stores, such as running statistics
    ranges: Ranges = field(factory=dict)


current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active() -> Trace:
    """The trace in progress."""
    if (trace := current.get()) is None:
        raise TraceError(
            "Cannot trace this: a traced value is used after its function has returned, "
            "or `forward` is called directly."
        )
    return trace


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    """Record what happens inside the block in `trace`."""
    token = current.set(trace)
    try:
        yield trace
    finally:
        current.reset(token)
