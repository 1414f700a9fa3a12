"""Keeps plans for the shapes that were seen last, and runs functions through them."""

import itertools
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from pdlib.cpu.caches import CLEARERS
from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.checks import integer
from pdlib.errors import ArgumentError
from pdlib.graph.plan import Plan, call_signature
from pdlib.graph.trace import Trace, current
from pdlib.graph.training import TrainingPlan

AnyPlan = TypeVar("AnyPlan", Plan, TrainingPlan)
Result = TypeVar("Result")

tick = itertools.count(1).__next__


class CacheInfo(NamedTuple):
    """How many plans layers hold, how many they may, and how many were ever built."""

    size: int
    max_size: int
    built: int


class PlanCache(dict[Hashable, Any]):
    """One owner's plans. They go when the owner does, and all owners share one limit."""

    max_size, built = 256, 0
    _all: "WeakValueDictionary[int, PlanCache]" = WeakValueDictionary()

    def add(self, key: Hashable, plan: AnyPlan) -> AnyPlan:
        """Keep `plan`, at the cost of the plan that has gone unused for longest."""
        plan.last_use, self[key] = tick(), plan
        PlanCache._all[id(self)] = self
        PlanCache.built += 1
        _trim(PlanCache.max_size)
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()


def _entries() -> list[tuple[int, PlanCache, Hashable]]:
    # Copies, made in single steps, because other threads may be adding plans.
    caches = [cache for reference in PlanCache._all.valuerefs() if (cache := reference()) is not None]
    return [(plan.last_use, cache, key) for cache in caches for key, plan in cache.copy().items()]


def _trim(size: int) -> None:
    for _, cache, key in sorted(_entries(), key=lambda entry: -entry[0])[size:]:
        cache.pop(key, None)
        if not cache:  # so that trimming takes time in the number of plans, however many layers there are
            PlanCache._all.pop(id(cache), None)
        if cache:  # another thread may just have added a plan
            PlanCache._all[id(cache)] = cache


def plan_cache_info() -> CacheInfo:
    """The state of the cache of the layers' plans."""
    return CacheInfo(len(_entries()), PlanCache.max_size, PlanCache.built)


def set_plan_cache_size(size: int) -> None:
    """Let all layers together keep `size` plans. The default is 256; `clear_caches` empties the cache."""
    PlanCache.max_size = integer("size", size, error=ArgumentError)
    _trim(size)


CLEARERS.insert(0, lambda: _trim(0))


def planned(function: Callable[..., Result]) -> Callable[..., Result]:
    """Outside a trace, run `function` as a plan of its own."""
    plans = PlanCache()

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        if current.get() is not None:
            return function(*arguments, **options)
        form, arrays = call_signature(arguments, options)
        key = form, get_num_threads()
        plan = plans.get(key) or plans.add(key, Plan(function, form, Trace()))
        plan.last_use = tick()
        return plan.run(arrays)

    return run
