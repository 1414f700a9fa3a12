"""Runs a function of all of a model's tensors as one plan, with little Python for each of them."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.dtypes import Array
from pdlib.graph.trace import Trace
from pdlib.plan.cache import PlanCache, tick
from pdlib.plan.template import Template
from pdlib.tracing.arrays import F32
from pdlib.tracing.recording import record
from pdlib.tracing.tree import call_signature

_plans = PlanCache()


def is_ready(array: Any) -> bool:
    """Whether a plan can read `array` as f32 just as it is."""
    return type(array) is np.ndarray and array.dtype is F32 and array.flags.carray


def run_as_plan(function: Callable[..., Any], arrays: list[Array], *settings: Hashable) -> Any:
    """`function(arrays, *settings)`, for aligned, C-contiguous f32 arrays.

    Weights keep their shapes, so the plan is for just these: hundreds of symbolic sizes would only slow its tracing.
    """
    key = function, settings, tuple([array.shape for array in arrays]), get_num_threads()
    if (entry := _plans.get(key)) is None:

        def tracer(form: Hashable, sizes: list[int], on_stale: Callable[[], None]) -> Template:
            return Template(record(lambda *traced: function(traced, *settings), form, Trace()))

        entry = _plans.find(key, call_signature(tuple(arrays), {})[0], arrays, tracer, key)
    entry.last_use = tick()
    return entry.run(arrays)
