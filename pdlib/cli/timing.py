"""Timing a descriptor on made-up data, and counting its arithmetic."""

import math
import os
import time
from collections.abc import Callable, Mapping

import numpy as np

from pdlib import Memory, PrimitiveDesc, ReorderPD
from pdlib.cli.describe import Job
from pdlib.desc.dtypes import FLOATS
from pdlib.desc.engine import Memory as AnyMemory

_FEWEST_CALLS = 3
_COPIES = 3  # of each tensor: itself, the array that fills it, and a kernel's scratch
_PATTERN = 4099  # a prime, so that the values do not repeat along with any row


def time_calls(job: Job, seconds: float) -> list[float]:
    """The duration of each bound call over about `seconds`, after one to warm up."""
    pd = job.pd
    expect_room(sum(md.nbytes for md in (pd.inputs | pd.outputs).values()))
    arguments, prepare = _arguments(pd, job.values), None
    for output, source in job.in_place.items():
        arguments[output] = arguments[source] = _writable_copy(arguments[source])
    if pd.arg_usage("workspace") == "input" and pd.request.forward:
        # A backward pass may use up its workspace, so the forward pass runs before each call, off the clock.
        forward = PrimitiveDesc.from_request(pd.request.forward, pd.request.hint)
        shared = _arguments(forward, {})
        arguments["workspace"], prepare = shared["workspace"], forward.create_primitive().bind(**shared)
    step = pd.create_primitive().bind(**arguments)
    _duration(step, prepare)
    return durations_of(step, seconds, prepare)


def durations_of(step: Callable[[], None], seconds: float, prepare: Callable[[], None] | None = None) -> list[float]:
    """The duration of each call of `step` over about `seconds`. `prepare` runs before each, off the clock."""
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < _FEWEST_CALLS or time.perf_counter() < deadline:
        durations.append(_duration(step, prepare))
    return durations


def _duration(step: Callable[[], None], prepare: Callable[[], None] | None) -> float:
    if prepare:
        prepare()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def expect_room(tensor_bytes: int) -> None:
    """Refuse what would get the process killed: Linux grants memory that it does not have."""
    needed = _COPIES * tensor_bytes
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise MemoryError(f"expected at most this machine's {installed / 1e9:.0f} GB, but needs {needed / 1e9:.0f} GB")


def _writable_copy(memory: AnyMemory) -> AnyMemory:
    copy = Memory(memory.md)
    ReorderPD(memory.md, memory.md).create_primitive().execute(src=memory, dst=copy)
    return copy


def _arguments(pd: PrimitiveDesc, given: Mapping[str, float]) -> dict[str, AnyMemory]:
    arguments: dict[str, AnyMemory] = {name: Memory(md) for name, md in pd.outputs.items()}
    rng = np.random.default_rng(0)
    for name, md in pd.inputs.items():
        if name != "workspace":
            # Small even integers are exact on every CPU; small reals keep recurrent sums in range.
            values = rng.uniform(-0.1, 0.1, _PATTERN) if md.data_type in FLOATS else 2 * rng.integers(1, 4, _PATTERN)
            values = np.abs(values) if name == "variance" or name.endswith("_scale") else values
            values = np.array([given[name]]) if name in given else values
            arguments[name] = pd.pack(name, np.resize(values.astype(md.dtype), md.shape))
    return arguments


def count_operations(pd: PrimitiveDesc) -> int | None:
    """The multiplications and additions of the direct algorithm, or None for a kind without weights."""
    shapes = {name: md.shape for name, md in (pd.request.forward or pd.request).mds.items()}
    if pd.kind == "rnn":
        weights = sum(math.prod(shapes.get(f"weights_{part}", (0,))) for part in ("layer", "iter", "projection"))
        return (2 if pd.is_fwd else 4) * math.prod(shapes["src_layer"][:2]) * weights
    if pd.kind == "matmul":
        return 2 * math.prod(shapes["dst"]) * shapes["src"][-1]
    if "weights" not in shapes or pd.kind == "prelu":
        return None
    batch, _, *positions = shapes["src" if pd.kind == "deconvolution" else "dst"]
    return 2 * batch * math.prod(positions) * math.prod(shapes["weights"])
