"""Has the interpreter report the frames that start and the instructions of user code, to this thread's runs."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

from pdlib.errors import TraceError
from pdlib.tracing.watching.observed import method_codes, this_thread
from pdlib.tracing.watching.origins import home_of, is_library
from pdlib.tracing.watching.refusals import RANDOM_FUNCTIONS

P = ParamSpec("P")
T = TypeVar("T")


class Role(Enum):
    """Why a frame is of interest."""

    USER = auto()
    LAYER = auto()  # a library's method of an Observed
    RANDOM = auto()


_library_roles: dict[int, Role | None] = {}  # by the id of the code
_library_codes: list[CodeType] = []  # keeps those ids in use


def _role(frame: FrameType) -> Role | None:
    code, module = frame.f_code, home_of(frame.f_code, frame.f_globals)
    if id(code) not in _library_roles:
        if not is_library(module):
            return Role.USER
        is_layer = id(code) in method_codes and code.co_argcount > 0
        is_random = (module, code.co_qualname) in RANDOM_FUNCTIONS
        _library_codes.append(code)
        _library_roles[id(code)] = Role.RANDOM if is_random else Role.LAYER if is_layer else None
    return _library_roles[id(code)]


def _start(frame: FrameType, role: Role) -> bool:
    wanted = [run.start(frame, role) for run in this_thread.runs]  # every run must hear of it
    return any(wanted)


def _step(frame: FrameType, offset: int) -> None:
    for run in this_thread.runs:
        run.step(frame, offset)


if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring
    _lock = threading.Lock()
    _tools: list[int] = []  # the same tool, once for each run in the process
    _followed: dict[int, CodeType] = {}

    def _on_start(code: CodeType, offset: int) -> Any:
        frame = sys._getframe(1)
        if (role := _role(frame)) is None:
            return _monitoring.DISABLE
        if not this_thread.is_paused and _start(frame, role) and id(code) not in _followed:
            _monitoring.set_local_events(_tools[0], code, _monitoring.events.INSTRUCTION)
            _followed[id(code)] = code
        return None

    def _on_instruction(code: CodeType, offset: int) -> None:
        _step(sys._getframe(1), offset)

    def _claim_tool() -> int:
        tool = next((tool for tool in (4, 3, 5, 2) if _monitoring.get_tool(tool) is None), None)
        if tool is None:
            raise TraceError("Tracing needs a free sys.monitoring tool id among 2, 3, 4 and 5; all are in use.")
        _monitoring.use_tool_id(tool, "pdlib")
        _monitoring.register_callback(tool, _monitoring.events.PY_START, _on_start)
        _monitoring.register_callback(tool, _monitoring.events.INSTRUCTION, _on_instruction)
        _monitoring.set_events(tool, _monitoring.events.PY_START)
        return tool

    def _release_tool(tool: int) -> None:
        _monitoring.set_events(tool, 0)
        while _followed:
            _monitoring.set_local_events(tool, _followed.popitem()[1], 0)
        _monitoring.free_tool_id(tool)

    @contextmanager
    def reporting() -> Iterator[None]:
        """Report events inside the block."""
        with _lock:
            _tools.append(_tools[0] if _tools else _claim_tool())
        was_paused, this_thread.is_paused = this_thread.is_paused, False
        try:
            yield
        finally:
            this_thread.is_paused = was_paused
            with _lock:
                tool = _tools.pop()
                if not _tools:
                    _release_tool(tool)

    def is_reporting() -> bool:
        """Whether this thread's events are reported."""
        return not this_thread.is_paused

    def _set_reporting(is_on: bool) -> None:
        this_thread.is_paused = not is_on

else:

    def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if _library_roles.get(id(frame.f_code), Role.USER) is None:  # the usual case, spared a call
            return None
        if (role := _role(frame)) is None or not _start(frame, role):
            return None
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return _on_event

    def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "opcode":
            _step(frame, frame.f_lasti)
        return _on_event

    @contextmanager
    def reporting() -> Iterator[None]:
        """Report events inside the block."""
        previous = sys.gettrace()
        sys.settrace(_on_call)
        try:
            yield
        finally:
            if sys.gettrace() in (_on_call, None):  # a debugger that started inside stays
                sys.settrace(previous)

    def is_reporting() -> bool:
        """Whether this thread's events are reported, which ends when a debugger takes over."""
        return sys.gettrace() is _on_call

    def _set_reporting(is_on: bool) -> None:
        sys.settrace(_on_call if is_on else None)


def unwatched(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a library function that runs no user code and no layer. Other packages that it calls go unwatched too."""

    @functools.wraps(function)
    def paused(*arguments: P.args, **options: P.kwargs) -> T:
        if not is_reporting():
            return function(*arguments, **options)
        _set_reporting(False)
        try:
            return function(*arguments, **options)
        finally:
            _set_reporting(True)

    return paused
