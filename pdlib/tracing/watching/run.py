"""One watched run: decides which frames to follow, and what each brings in from outside."""

import functools
import gc
import inspect
import signal
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from pdlib.errors import TraceError
from pdlib.tracing.watching.events import Role, is_reporting, reporting
from pdlib.tracing.watching.frames import Follower
from pdlib.tracing.watching.layers import guard_layer
from pdlib.tracing.watching.observed import Watch, method_codes, this_thread
from pdlib.tracing.watching.origins import is_quiet, is_user_function
from pdlib.tracing.watching.outside import Outside, wrapped_by
from pdlib.tracing.watching.reads import Reads
from pdlib.tracing.watching.refusals import randomness_error
from pdlib.tracing.watching.snapshots import MISSING

T = TypeVar("T")

_SIGNALS = signal.valid_signals()


def watched(call: Callable[[], T], on_stale: Callable[[], None] | None = None) -> tuple[T, Watch]:
    """Run `call`, and return its result and a watch over all that it read. `on_stale` is called when that goes stale.

    Raises a `TraceError` if it draws random numbers, reads a clock, or changes something that existed before.
    """
    watch = Watch(on_stale)
    run, outer = Run(watch), this_thread.runs
    run.add_callables(call)
    try:
        with reporting():
            this_thread.runs = (*outer, run)
            try:
                result = call()
                got_all_events = is_reporting()
            finally:
                this_thread.runs = outer
        watch.check = run.finish(got_all_events)
    except Exception as error:
        if run.error is None or run.error is error:
            raise
        raise run.error from None  # the user's code caught it, and failed later
    finally:
        run.close()
    return result, watch


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _interruptions() -> set[CodeType | None]:
    """The code that Python may run between any two instructions."""
    handlers = [*gc.callbacks, weakref.finalize.__call__, *map(signal.getsignal, _SIGNALS)]
    return {getattr(handler, "__code__", None) for handler in handlers}


class Run:
    """Receives the events of one call of `watched`."""

    def __init__(self, watch: Watch) -> None:
        self.made: dict[int, object] = {}  # the Observed objects and classes that were made during the run
        self.error: TraceError | None = None  # kept, in case the user's code catches it
        self._outside = Outside(watch, self.made)
        self._reads = Reads(self._outside)
        self._followers: dict[FrameType, Follower] = {}
        self._inner_cells: dict[int, frozenset[str]] = {}  # for each function made during the run, its old cells
        self._is_complete = True
        self._interruptions = _interruptions()

    def add_callables(self, call: object) -> None:
        """Note as old the callables that `call` is made of. Other values that it passes on count as arguments."""
        pending, seen = [call], set()
        while pending:
            if callable(value := pending.pop()) and id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, functools.partial) and value is call:
                    pending += wrapped_by(value)
                elif isinstance(value, FunctionType) and not is_user_function(value):
                    pending += [*map(_contents, value.__closure__ or ()), *wrapped_by(value)]
                else:
                    self._outside.add(value)

    def start(self, frame: FrameType, role: Role) -> bool:
        """Account for a frame that starts or resumes. Returns whether its instructions are wanted."""
        if frame in self._followers:
            return True
        if role is Role.LAYER:
            guard_layer(self._outside, frame.f_locals.get(frame.f_code.co_varnames[0]), frame.f_code)
            return False
        if self._is_unwatched(frame):
            return False
        if role is Role.RANDOM:
            if frame.f_code.co_name != "seed" or frame.f_locals["a"] is None:
                self.error = randomness_error()
                raise self.error
            return False
        caller = self._followers.get(frame.f_back) if frame.f_back else None
        self._followers[frame] = Follower(frame, self._reads, self._enter(frame), self._inner_cells, caller)
        return True

    def step(self, frame: FrameType, offset: int) -> None:
        """Account for an instruction that is about to run."""
        if self.error is None and (follower := self._followers.get(frame)):
            try:
                follower.step(offset)
            except TraceError as error:
                self.error = error
                raise
            except Exception:  # an object that defies inspection, or that another thread is changing
                self._is_complete = False
                del self._followers[frame]

    def finish(self, got_all_events: bool) -> Callable[[], bool] | None:
        """The check of all that was read, which never passes if a read may be missing. Raises what was refused."""
        if self.error is not None:
            raise self.error
        self._reads.finish()
        for state, line in self._outside.generators:
            if not state.holds():
                raise randomness_error(line)
        return self._outside.guards.as_check() if got_all_events and self._is_complete else lambda: False

    def close(self) -> None:
        """Break the cycles through frames, which would keep the user's objects alive."""
        for follower in self._followers.values():
            follower.close()
        self._followers.clear()
        self.error = None

    def _is_unwatched(self, start: FrameType) -> bool:
        """Whether the frame serves printing, logging, an import, a finaliser, the collector or a signal."""
        frame: FrameType | None = start
        while frame is not None and frame.f_code is not watched.__code__:
            if follower := self._followers.get(frame):
                return follower.is_quiet
            if frame.f_code in self._interruptions:
                return True
            if is_quiet(frame.f_globals.get("__name__")) or frame.f_code.co_name == "__del__":
                return True
            frame = frame.f_back
        return False

    def _enter(self, frame: FrameType) -> frozenset[str]:
        """Guard what a user's function starts with. Returns the names of its cells that outlive the run."""
        code, values = frame.f_code, frame.f_locals
        packed = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
        if code.co_flags & inspect.CO_VARARGS:
            self._reads.use(*values[next(packed)])
        if code.co_flags & inspect.CO_VARKEYWORDS:
            self._reads.use(*values[next(packed)].values())
        if code.co_argcount:
            self._outside.has(values.get(code.co_varnames[0]))  # makes the methods of an Observed known
        functions = self._functions_of(frame)
        for function in functions:
            self._guard_function(function)
        return frozenset(code.co_freevars) if functions else self._inner_cells.get(id(code), frozenset())

    def _functions_of(self, frame: FrameType) -> list[FunctionType]:
        """The old functions that the frame may be running. A frame knows only its code."""
        code, values, known = frame.f_code, frame.f_locals, self._outside.functions
        if id(code) not in known and id(code) not in self._inner_cells and code.co_flags & inspect.CO_OPTIMIZED:
            known[id(code)] = []
            for referrer in gc.get_referrers(code):  # slow, but only a function that a library kept needs it
                if isinstance(referrer, FunctionType):
                    self._outside.add(referrer)
        candidates = known.get(id(code), [])
        matching = [
            function
            for function in candidates
            if all(
                values.get(name, MISSING) is _contents(cell)
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            )
        ]
        return matching if matching or id(code) in self._inner_cells else candidates

    def _guard_function(self, function: FunctionType) -> None:
        outside, code = self._outside, function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and _contents(cell) is not MISSING:
                outside.add(outside.guards.read(getattr, cell, "cell_contents"))
        keyword_defaults = function.__kwdefaults__ or {}
        for default in (*(function.__defaults__ or ()), *keyword_defaults.values()):
            outside.add(default)
        if id(code) not in method_codes:  # `forward(self, x, mask=None)` must stay free
            if function.__defaults__:
                outside.guards.read(getattr, function, "__defaults__")
            for name in keyword_defaults:
                outside.guards.read(getattr, function, "__kwdefaults__")
                outside.guards.read(dict.get, keyword_defaults, name)
