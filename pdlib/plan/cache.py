"""Keeps templates, and their instances for the sizes that were seen last. Runs functions through them."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from pdlib.cpu.caches import CLEARERS
from pdlib.cpu.registration import ON_CHANGE
from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.checks import as_shape, integer
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph.trace import Trace, current
from pdlib.plan.schedule import Sizes
from pdlib.plan.template import Template
from pdlib.tracing.recording import record_for_every_size
from pdlib.tracing.tree import call_signature, without_sizes
from pdlib.tracing.watching import unwatched

Result = TypeVar("Result")
# Traces a call, given its signature, its sizes and what to call when the trace goes stale, and returns the template.
Tracer = Callable[[Hashable, list[int], Callable[[], None]], Any]

MAX_NBYTES = 2**26  # that all entries together hold, beyond the weights and each owner's first template
_FEWEST_KEPT = 16  # however large they are, so that the plans of one loop never push each other out

tick = itertools.count(1).__next__


class CacheInfo(NamedTuple):
    """How many plans layers hold, how many they may, and how many were ever built. A plan serves one set of sizes."""

    size: int
    max_size: int
    built: int


class CachedPlan:
    """An instance in a cache. While `check` is None or gives True, what its trace read has not changed."""

    __slots__ = ("__weakref__", "check", "home", "key", "last_use", "nbytes", "run")

    def __init__(self, home: PlanCache, key: Hashable, instance: Any, nbytes: int) -> None:
        self.home, self.key, self.nbytes, self.last_use = weakref.ref(home), key, nbytes, tick()
        self.run, self.check = instance.run, instance.template.recording.watch.check


class PlanCache(dict[Hashable, CachedPlan]):
    """One owner's plans. They go when the owner does, and all owners share one limit."""

    max_size, built = 256, 0
    _entries: dict[int, weakref.ref[CachedPlan]] = {}
    _generation = 0  # of the implementation list

    def __init__(self) -> None:
        # A template lives as long as one of its instances.
        self._templates: dict[Hashable, list[weakref.ref[Any]]] = {}
        self._lock, self._process = threading.RLock(), os.getpid()

    def find(
        self, key: Hashable, form: Hashable, arrays: list[Array], tracer: Tracer, variant: Hashable = None
    ) -> CachedPlan:
        """The entry for `key`, which is built if need be, and only once however many threads ask."""
        if self._process != os.getpid():  # the thread that held the lock did not come along
            self._lock, self._process = threading.RLock(), os.getpid()
        with self._lock:
            entry = self.get(key)
            if entry is None or (entry.check and not entry.check()):
                entry = self._build(key, form, arrays, tracer, variant)
        entry.last_use = tick()
        return entry

    def _build(
        self, key: Hashable, form: Hashable, arrays: list[Array], tracer: Tracer, variant: Hashable
    ) -> CachedPlan:
        generation, family = PlanCache._generation, (without_sizes(form), variant, get_num_threads())
        sizes = [size for array in arrays for size in array.shape]
        template, variables, nbytes = *self._known_template(family, sizes), 0
        if template is None or variables is None:
            for array in arrays:
                as_shape("input.shape", array.shape or (1,))
            template = tracer(form, sizes, partial(_clear, weakref.ref(self)))
            variables = template.recording.trace.symbols.variables(sizes)
            nbytes = template.nbytes if self else 0
            self._templates = {
                kept: live for kept, known in self._templates.items() if (live := [at for at in known if at()])
            }
            self._templates.setdefault(family, []).append(weakref.ref(template))
        instance = template.instance(Sizes(variables))
        entry = self[key] = CachedPlan(self, key, instance, nbytes + instance.nbytes)
        PlanCache._entries[id(entry)] = weakref.ref(entry, partial(PlanCache._entries.pop, id(entry)))
        PlanCache.built += 1
        if template.recording.watch.is_stale or generation != PlanCache._generation:
            self.clear()  # something changed while it was being built
        _trim(PlanCache.max_size)
        return entry

    def _known_template(self, family: Hashable, sizes: list[int]) -> tuple[Any, list[int] | None]:
        for reference in reversed(self._templates.get(family, ())):
            if (template := reference()) is None or (watch := template.recording.watch).is_stale:
                continue
            variables = template.recording.trace.symbols.variables(sizes)
            if variables is not None and (watch.check is None or watch.check()):
                return template, variables
        return None, None

    def clear(self) -> None:
        """Drop every plan, also those that a running call still holds."""
        self._templates = {}
        super().clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()


def _clear(reference: weakref.ref[PlanCache]) -> None:
    if (cache := reference()) is not None:
        cache.clear()


def _live_entries() -> list[CachedPlan]:
    # A copy, made in one step, because other threads may be adding entries.
    return [entry for reference in list(PlanCache._entries.values()) if (entry := reference()) is not None]


def _trim(size: int) -> None:
    """Drop the entries that have gone unused for longest."""
    entries = _live_entries()
    excess = sum(map(attrgetter("nbytes"), entries)) - MAX_NBYTES
    if len(entries) > size or excess > 0:
        entries.sort(key=attrgetter("last_use"), reverse=True)
    while len(entries) > size or (excess > 0 and len(entries) > _FEWEST_KEPT):
        entry = entries.pop()
        excess -= entry.nbytes
        PlanCache._entries.pop(id(entry), None)  # a running call or a traceback may still hold it
        if (cache := entry.home()) is not None:
            cache.pop(entry.key, None)
            if not size:
                cache.clear()


def _forget_plans() -> None:
    PlanCache._generation += 1
    _trim(0)


CLEARERS.insert(0, _forget_plans)
ON_CHANGE.append(_forget_plans)


def plan_cache_info() -> CacheInfo:
    """The state of the cache of the layers' plans."""
    return CacheInfo(len(_live_entries()), PlanCache.max_size, PlanCache.built)


def set_plan_cache_size(size: int) -> None:
    """Let all layers together keep `size` plans. The default is 256; `clear_caches` empties the cache."""
    PlanCache.max_size = integer("size", size, error=ArgumentError)
    _trim(size)


def inference_tracer(function: Callable[..., Any]) -> Tracer:
    """What traces `function` for `PlanCache.find`."""
    return lambda form, sizes, on_stale: Template(record_for_every_size(function, form, sizes, Trace, on_stale))


def planned(function: Callable[..., Result]) -> Callable[..., Result]:
    """Outside a trace, run one of pdlib's own functions as a plan."""
    plans, tracer, traced = PlanCache(), inference_tracer(function), unwatched(function)

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        if current.get() is not None:
            return traced(*arguments, **options)
        form, arrays = call_signature(arguments, options)
        key = form, get_num_threads()
        entry = plans.get(key) or plans.find(key, form, arrays, tracer)
        entry.last_use = tick()
        return entry.run(arrays)

    return run
