"""A descriptor as a contender: bound, executed, or as the bare C call."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import pdlib
from benchmarks.case import Contender
from benchmarks.measure import take_turn

try:
    from pdlib.cpu.runtime.state import runtime
    from pdlib.cpu.runtime.threads import creating, using_threads
except ModuleNotFoundError:  # under `--against` an earlier release
    from pdlib.cpu.runtime import runtime  # isort: skip
    from pdlib.cpu.threads import creating, using_threads

Values = Mapping[str, Any]


def bound(pd: pdlib.PrimitiveDesc, values: Values, results: Sequence[str] = ("dst",)) -> Contender:
    """Through `bind`, with every argument in its chosen format."""
    inputs = {name: values[name] if name == "workspace" else pd.pack(name, values[name]) for name in pd.inputs}
    outputs = {name: pdlib.Memory(md) for name, md in pd.outputs.items()}
    return Contender(pd.create_primitive().bind(**inputs, **outputs), lambda _: [outputs[name] for name in results])


def executed(pd: pdlib.PrimitiveDesc, values: Values, results: Sequence[str] = ("dst",)) -> Contender:
    """Through `execute`, with packed weights, and NumPy arrays in and out for the rest."""
    execute = pd.create_primitive().execute
    inputs = {name: pd.pack(name, values[name]) if name.startswith("weights") else values[name] for name in pd.inputs}

    def call() -> list[Any]:
        outputs = execute(**inputs)
        return [np.asarray(outputs[name]) for name in results]

    return Contender(call)


def raw(step: Contender) -> Contender:
    """The `dnnl_primitive_execute` inside a bound contender, on its memory and threads, with nothing around it."""
    (program,), execute = step.call._idle, runtime().c.dnnl_primitive_execute  # type: ignore[attr-defined]
    # The first name is that of earlier releases.
    calls = getattr(program, "_calls", None) or program._prepared or program.prepare()
    (call,) = (call for call in calls if getattr(call, "func", None) is execute)
    # The step owns the C objects, so the closure must keep it alive.
    return Contender(call, lambda _: step.read(None), partial(creating, program._first_threads))


def meeting_time() -> float:
    """The microseconds of a call that does nothing but wake the threads. It shows how far apart the cores are."""
    with using_threads(pdlib.get_num_threads(), exactly=True):
        pd = pdlib.EltwiseFwdPD((1024,), algorithm="relu")
        step = pd.create_primitive().bind(src=pdlib.Memory(pd.md("src")), dst=pdlib.Memory(pd.md("dst")))
    return 1e6 * median(take_turn(step, 0.02))
