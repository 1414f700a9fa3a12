"""The state of the function that is being traced."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from attrs import define, field

from pdlib.errors import TraceError
from pdlib.graph.constants import Stored
from pdlib.graph.node import Value

Ranges = dict[Stored, tuple[float, float]]

_LIBRARIES = tuple(f"{folder}{os.sep}" for folder in (Path(__file__).parent.parent, Path(np.__file__).parent))


@define(eq=False)
class Trace:
    """What a trace collects besides its nodes, and the settings of the part that is being traced."""

    training: bool = False
    winograd: bool = True
    label: str = ""
    labels: dict[int, str] = field(factory=dict)  # names for the callables that may be entered, by id
    owner: Any = None  # the cache that will hold the plan
    stored: dict[Stored, Value] = field(factory=dict)
    effects: list[tuple[Callable[..., None], list[Value]]] = field(factory=list)  # called with arrays after each run
    ranges: Ranges = field(factory=dict)  # for the weights of each int8 product, the range of its source


current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active() -> Trace:
    """The trace in progress."""
    if (trace := current.get()) is None:
        raise untraceable("a traced value is used after its function has returned, or `forward` is called directly")
    return trace


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    """Record what happens inside the block in `trace`."""
    token = current.set(trace)
    try:
        yield trace
    finally:
        current.reset(token)


def untraceable(what: str) -> TraceError:
    """An error that points at the innermost line of the user's code."""
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_LIBRARIES)]
    place = f"\n  at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return TraceError(f"Cannot trace this: {what}.{place}")
