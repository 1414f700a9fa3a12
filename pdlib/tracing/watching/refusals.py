"""What a function may not do if a plan is to stand in for it, and what to write instead."""

import os
import sys
import time
from types import BuiltinFunctionType

from pdlib.errors import TraceError
from pdlib.tracing.watching.origins import user_line

_CLOCK_NAMES = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
_CLOCKS = {getattr(time, name + unit, None) for name in _CLOCK_NAMES for unit in ("", "_ns")} | {os.times}
# These read the clock when they get this number of arguments.
_NOW_BY_DEFAULT: dict[object, int] = {time.localtime: 0, time.gmtime: 0, time.ctime: 0, time.strftime: 1}
_ENTROPY = {os.urandom, getattr(os, "getrandom", None)}
_GENERATOR_CLASSES = {"_random": ("Random",), "numpy.random": ("Generator", "RandomState", "BitGenerator")}

# Library functions that are refused whoever calls them. Unseeded NumPy generators reach `getrandbits`.
RANDOM_FUNCTIONS = {
    ("pdlib.desc.array_ops.random", "generator"),
    ("random", "Random.seed"),
    ("random", "SystemRandom.getrandbits"),
    ("random", "SystemRandom.randbytes"),
    ("random", "SystemRandom.random"),
    *(("uuid", f"uuid{version}") for version in (1, 4, 6, 7, 8)),
}


def _refusal(deed: str, way: str, line: str = "") -> TraceError:
    line = line or user_line()
    quoted = f"\n  {line}\n" if line else " "
    return TraceError(f"A traced function {deed}, which later calls would not repeat.{quoted}{way}")


def write_error(what: str, line: str = "") -> TraceError:
    """The error for a change to something that outlives the call."""
    way = "Pass state in as an argument and return its new value; compute caches in __init__."
    return _refusal(f"changes {what}", way, line)


def randomness_error(line: str = "") -> TraceError:
    """The error for a random draw."""
    way = "Use F.randn_like or F.rand_like, or pass the numbers in as an array; make layers in __init__."
    return _refusal("draws random numbers", way, line)


def is_generator(value: object) -> bool:
    """Whether `value` makes random numbers. A module that is not yet imported has made no generator."""
    return any(
        issubclass(type(value), getattr(sys.modules.get(module), name, ()))
        for module, names in _GENERATOR_CLASSES.items()
        for name in names
    )


def refuse_if_unrepeatable(function: object, argument_count: int) -> None:
    """Raise if a library's function reads a clock, the system's entropy or NumPy's global generator."""
    if type(function) is BuiltinFunctionType:
        if function in _ENTROPY:
            raise randomness_error()
        is_date = isinstance(function.__self__, type) and function.__name__ in ("now", "utcnow", "today")
        if is_date or function in _CLOCKS or _NOW_BY_DEFAULT.get(function) == argument_count:
            raise _refusal("reads a clock", "Read it outside and pass the value in as an array.")
    legacy = sys.modules.get("numpy.random")
    if legacy and any(function is vars(legacy).get(name, legacy) for name in ("seed", "ranf", "sample")):
        raise randomness_error()
