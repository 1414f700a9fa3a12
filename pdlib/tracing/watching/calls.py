"""Decides what a call in user code reads and writes."""

import functools
import io
import operator
import os
import sys
from collections.abc import Sequence
from types import FrameType, MethodType
from typing import Any

from pdlib.tracing.watching.observed import is_observed
from pdlib.tracing.watching.origins import is_quiet, is_user_function, package_of
from pdlib.tracing.watching.outside import BOUND
from pdlib.tracing.watching.reads import UNKNOWN, Reads, ResultOf, is_key
from pdlib.tracing.watching.refusals import refuse_if_unrepeatable
from pdlib.tracing.watching.snapshots import MISSING, class_member
from pdlib.tracing.watching.writes import refuse_writing_call

QUIET: Any = object()  # the result of a call in which nothing is watched

_READ_ANY_ATTRIBUTE = {"operator", "_operator", "copy", "dataclasses", "inspect", "pickle", "_pickle"}


def follow_call(reads: Reads, frame: FrameType, function: Any, arguments: list[Any], keywords: Sequence[str]) -> Any:
    """The result, `UNKNOWN`, `QUIET` or a `ResultOf`. `keywords` names the last of the `arguments`."""
    if type(function) is functools.partial and reads.outside.has(function):
        arguments = [*function.args, *arguments, *function.keywords.values()]
        return follow_call(reads, frame, function.func, arguments, [*keywords, *function.keywords])
    target = function.__func__ if type(function) is MethodType else function
    receiver = function.__self__ if type(function) in BOUND else None
    if _is_quiet(target, receiver, arguments):
        return QUIET
    if is_user_function(target):
        return ResultOf(target.__code__)
    is_old_object = not is_observed(function) and reads.outside.has(function)
    if is_old_object and (result := reads.special_method(function, "__call__")):
        return result
    refuse_if_unrepeatable(function, len(arguments))
    if not keywords and (result := _known_result(reads, frame, function, receiver, arguments)) is not MISSING:
        return result
    if not is_observed(target):
        refuse_writing_call(reads, target, receiver, arguments, keywords)
    if function is getattr and arguments and arguments[0] is UNKNOWN:
        reads.outside.read_anywhere("__dict__")
    elif function is operator.attrgetter:
        for path in arguments:
            reads.outside.read_anywhere(path.partition(".")[0] if type(path) is str else "__dict__")
    if function is UNKNOWN or function is getattr or package_of(_module_of(target)) in _READ_ANY_ATTRIBUTE:
        use_attributes(reads, arguments)
    reads.use(function, *arguments)
    return UNKNOWN


def use_attributes(reads: Reads, values: Sequence[Any]) -> None:
    """Note that any attribute of each `Observed` among `values` may be read."""
    for value in values:
        if is_observed(value) and reads.outside.has(value):
            reads.outside.escape_attributes(value)


def _module_of(function: Any) -> object:
    return None if is_observed(function) else getattr(function, "__module__", None)


def _is_quiet(function: Any, receiver: Any, arguments: list[Any]) -> bool:
    if function is print or function is breakpoint or is_quiet(_module_of(function)):
        return True
    if receiver is not None and (receiver is sys.stdout or receiver is sys.stderr):
        return True
    if isinstance(receiver, io.IOBase) and function.__name__ in ("write", "flush"):
        return True
    # Even with a seed, RandomState first asks the system for entropy, which it then discards.
    is_seeded = bool(arguments) and arguments[0] is not None
    return is_seeded and function is getattr(sys.modules.get("numpy.random"), "RandomState", MISSING)


def _known_result(reads: Reads, frame: FrameType, function: Any, receiver: Any, arguments: list[Any]) -> Any:
    """The result of a builtin that reads only a part of its argument, or `MISSING` for any other call."""
    first, second, *_ = *arguments, UNKNOWN, UNKNOWN
    if function is len:
        return reads.length(first)
    if function is type and len(arguments) == 1:
        return UNKNOWN if first is UNKNOWN else type(first)
    if function is isinstance or function is callable or function is id:
        return UNKNOWN
    if function is vars and arguments:
        return reads.attribute(first, "__dict__")
    if (function is locals or function is vars) and not arguments:
        reads.use(*frame.f_locals.values())
        return UNKNOWN
    if function is globals:
        return reads.outside.add(frame.f_globals)
    if function is str and type(first) is int:
        return str(first)
    if function is super and not arguments and frame.f_code.co_argcount:
        reads.use(frame.f_locals.get(frame.f_code.co_varnames[0]))
        return UNKNOWN
    if (function is getattr or function is hasattr) and type(second) is str:
        reads.use(*arguments[2:])
        found = reads.attribute(first, second)
        return found if function is getattr else UNKNOWN
    is_get = receiver is not None and function.__name__ == "get"
    if (function is os.getenv or (is_get and receiver is os.environ)) and type(first) is str:
        return reads.variable(first)
    if is_get and is_key(first) and class_member(type(receiver), "get")[1] is dict.get and reads.outside.has(receiver):
        found = reads.entry(receiver, first)
        return (second if len(arguments) > 1 else None) if found is MISSING else found
    return MISSING
