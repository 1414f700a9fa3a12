"""Follows the values on the stack of a running frame, one instruction ahead of the interpreter.

Only the top of the stack is mirrored: below it everything is `UNKNOWN`. An instruction without a handler is taken to
use every mirrored value, so a new version of Python can cost precision but hides no read.
"""

from __future__ import annotations

import dis
import functools
import importlib.util
import operator
import sys
import threading
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

from pdlib.tracing.watching.calls import QUIET, follow_call, use_attributes
from pdlib.tracing.watching.observed import BOOKKEEPING, ObservedClass, is_observed
from pdlib.tracing.watching.outside import wrapped_by
from pdlib.tracing.watching.reads import CONTAINERS, UNKNOWN, UNKNOWN_WRITER, Reads, ResultOf
from pdlib.tracing.watching.refusals import write_error
from pdlib.tracing.watching.snapshots import Snapshot
from pdlib.tracing.watching.writes import change_detector, refuse_write

_NULL: Any = object()  # the interpreter's filler beside a callable
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
Handler = Callable[["Follower", dis.Instruction], None]
_handlers: dict[str, Handler] = {}


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(names, handler))
        return handler

    return register


@functools.lru_cache(maxsize=4096)
def _steps(code: CodeType) -> dict[int, tuple[Handler, dis.Instruction]]:
    """By offset. An instruction with a prefix is filed under the prefix, the only part that every Python reports."""
    steps, start = {}, None
    for instruction in dis.get_instructions(code):
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            steps[start] = _handlers.get(instruction.opname, Follower.use_all), instruction
            start = None
    return steps


class Follower:
    """Mirrors one frame. `old_cells` names its free variables that outlive the run."""

    def __init__(
        self,
        frame: FrameType,
        reads: Reads,
        old_cells: frozenset[str],
        inner_cells: dict[int, frozenset[str]],
        caller: Follower | None,
    ) -> None:
        self.is_quiet = False  # while it calls something in which nothing is watched
        self._frame, self._reads, self._caller = frame, reads, caller
        self._old_cells, self._inner_cells = old_cells, inner_cells
        self._steps = _steps(frame.f_code)
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()
        self._awaited: tuple[CodeType, int] | None = None  # a user's function, and the place for its result
        self._afterwards: Callable[[], object] | None = None

    def step(self, offset: int) -> None:
        """Account for the instruction that is about to run."""
        if step := self._steps.get(offset):
            self.is_quiet, self._awaited = False, None
            if afterwards := self._afterwards:
                self._afterwards = None
                afterwards()
            step[0](self, step[1])

    def close(self) -> None:
        """Drop what refers back to this follower."""
        self._afterwards = None

    def _pop(self, count: int) -> list[Any]:
        kept = max(len(self._stack) - count, 0)
        taken, self._stack[kept:] = self._stack[kept:], []
        return [UNKNOWN] * (count - len(taken)) + taken

    def _push(self, value: Any) -> None:
        if type(value) is ResultOf:
            self._awaited, value = (value.code, len(self._stack)), UNKNOWN
        elif value is QUIET:
            self.is_quiet, value = True, UNKNOWN
        self._stack.append(value)

    def _push_local(self, name: str) -> None:
        self._stack.append(self._frame.f_locals.get(name, UNKNOWN))

    def _expect_unchanged(self, snapshots: Iterable[list[Snapshot]]) -> None:
        """Blame the coming instruction for any change to these, and undo it."""
        self._afterwards = change_detector(snapshots, self._frame)

    def _write(self, target: Any, what: str) -> None:
        if target is UNKNOWN:
            self._expect_unchanged(self._reads.outside.snapshots.values())
        else:
            refuse_write(self._reads, target, what)

    def use_all(self, _: dis.Instruction) -> None:
        """The handler of every instruction that has no other."""
        values = self._pop(len(self._stack))
        if any(value is getattr for value in values):
            use_attributes(self._reads, values)
        self._reads.use(*values)

    @_handles("NOP", "RESUME", "PRECALL", "NOT_TAKEN", "JUMP_FORWARD", "JUMP_BACKWARD", "DELETE_FAST")
    def _skip(self, _: dis.Instruction) -> None:
        pass

    @_handles("PUSH_NULL")
    def _push_null(self, _: dis.Instruction) -> None:
        self._push(_NULL)

    @_handles("LOAD_CONST", "LOAD_SMALL_INT")
    def _load_constant(self, at: dis.Instruction) -> None:
        if isinstance(at.argval, CodeType):
            code = self._frame.f_code.co_consts[at.arg or 0]  # equal code objects share their instructions
            self._inner_cells[id(code)] = self._old_cells.intersection(code.co_freevars)
        self._push(at.argval)

    @_handles("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF")
    @_handles("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW")
    def _load_local(self, at: dis.Instruction) -> None:
        for name in at.argval if isinstance(at.argval, tuple) else [at.argval]:
            self._push_local(name)

    @_handles("STORE_FAST", "POP_TOP", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE")
    @_handles(*(f"POP_JUMP_{way}_IF_{test}" for way in ("FORWARD", "BACKWARD") for test in ("NONE", "NOT_NONE")))
    def _drop(self, _: dis.Instruction) -> None:
        self._pop(1)

    @_handles("STORE_FAST_LOAD_FAST")
    def _store_and_load(self, at: dis.Instruction) -> None:
        self._pop(1)
        self._afterwards = lambda: self._push_local(at.argval[1])

    @_handles("STORE_DEREF", "DELETE_DEREF")
    def _store_cell(self, at: dis.Instruction) -> None:
        if at.argval in self._old_cells:
            raise write_error(f"the nonlocal variable {at.argval!r}")
        self._pop(at.opname == "STORE_DEREF")

    @_handles("STORE_GLOBAL", "DELETE_GLOBAL")
    def _store_global(self, at: dis.Instruction) -> None:
        raise write_error(f"the global variable {at.argval!r}")

    @_handles("LOAD_GLOBAL")
    def _load_global(self, at: dis.Instruction) -> None:
        values = [self._reads.global_name(self._frame, at.argval), *[_NULL] * ((at.arg or 0) & 1)]
        self._stack += values if sys.version_info >= (3, 13) else reversed(values)

    @_handles("LOAD_NAME")
    def _load_name(self, at: dis.Instruction) -> None:
        frame = self._frame
        if frame.f_locals is not frame.f_globals and at.argval in frame.f_locals:
            self._push_local(at.argval)
        else:
            self._push(self._reads.global_name(frame, at.argval))

    @_handles("IMPORT_NAME")
    def _import(self, at: dis.Instruction) -> None:
        level, names = self._pop(2)
        name = at.argval if names else at.argval.partition(".")[0]
        name = importlib.util.resolve_name("." * level + name, self._frame.f_globals.get("__package__"))
        self._afterwards = lambda: self._push(sys.modules.get(name, UNKNOWN))

    @_handles("IMPORT_FROM")
    def _import_from(self, at: dis.Instruction) -> None:
        self._stack += self._pop(1)
        self._push(self._reads.attribute(self._stack[-1], at.argval))

    @_handles("LOAD_ATTR", "LOAD_METHOD")
    def _load_attribute(self, at: dis.Instruction) -> None:
        self._push(self._reads.attribute(self._pop(1)[0], at.argval))
        if dis.stack_effect(at.opcode, at.arg):
            self._push(_NULL)

    @_handles("LOAD_SUPER_ATTR")
    def _load_inherited(self, at: dis.Instruction) -> None:
        self._reads.use(self._pop(3)[2])
        self._push(self._reads.attribute(UNKNOWN, at.argval))
        self._stack += [_NULL] * ((at.arg or 0) & 1)

    @_handles("STORE_ATTR", "DELETE_ATTR")
    def _store_attribute(self, at: dis.Instruction) -> None:
        *value, owner = self._pop(2 if at.opname == "STORE_ATTR" else 1)
        if not at.argval.startswith(BOOKKEEPING):
            self._reads.use(*value)
            if not is_observed(owner) and not isinstance(owner, ObservedClass):  # those refuse by themselves
                self._write(owner, f"the attribute {at.argval!r} of")

    @_handles("BINARY_SUBSCR")
    def _load_item(self, _: dis.Instruction) -> None:
        self._push(self._reads.item(*self._pop(2)))

    @_handles("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
    def _store_item(self, at: dis.Instruction) -> None:
        operands = self._pop(-dis.stack_effect(at.opcode))
        owner = operands.pop(at.opname != "DELETE_SUBSCR")
        self._reads.use(*operands)
        self._write(owner, "an item of")

    @_handles("BINARY_OP")
    def _binary(self, at: dis.Instruction) -> None:
        if at.argrepr == "[]":
            self._load_item(at)
            return
        left, right = self._pop(2)
        if at.argrepr.endswith("=") and isinstance(left, CONTAINERS):
            self._write(left, "the contents of")
        self._reads.use(left, right)
        # Indices and names are worked out, so that `layers[i + 1]` reads one item only.
        is_simple = type(left) is type(right) and (type(left) is int or (type(left) is str and at.argrepr == "+"))
        self._push(_ARITHMETIC[at.argrepr](left, right) if is_simple and at.argrepr in _ARITHMETIC else UNKNOWN)

    @_handles("FORMAT_VALUE", "FORMAT_SIMPLE")
    def _format(self, at: dis.Instruction) -> None:
        value, *style = self._pop(1 - dis.stack_effect(at.opcode, at.arg))
        self._reads.use(value)
        self._push(str(value) if type(value) in (int, str) and not style and not at.arg else UNKNOWN)

    @_handles("BUILD_STRING")
    def _join(self, at: dis.Instruction) -> None:
        parts = self._pop(at.argval)
        self._push("".join(parts) if all(type(part) is str for part in parts) else UNKNOWN)

    @_handles("COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "BINARY_SLICE", "GET_ITER")
    @_handles("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_SLICE")
    def _combine(self, at: dis.Instruction) -> None:
        self._reads.use(*self._pop(1 - dis.stack_effect(at.opcode, at.arg)))
        self._push(UNKNOWN)

    @_handles("IS_OP")
    def _identical(self, _: dis.Instruction) -> None:
        self._pop(2)
        self._push(UNKNOWN)

    @_handles("CONTAINS_OP")
    def _contains(self, _: dis.Instruction) -> None:
        key, owner = self._pop(2)
        self._reads.membership(owner, key)
        self._push(UNKNOWN)

    @_handles("TO_BOOL", "UNARY_NOT", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE")
    @_handles(*(f"POP_JUMP_{way}_IF_{test}" for way in ("FORWARD", "BACKWARD") for test in ("TRUE", "FALSE")))
    def _test(self, at: dis.Instruction) -> None:
        self._reads.truth(*self._pop(1))
        if not at.opname.startswith("POP"):
            self._push(UNKNOWN)

    @_handles("COPY")
    def _copy(self, at: dis.Instruction) -> None:
        values = self._pop(at.argval)
        self._stack += [*values, values[0]]

    @_handles("SWAP")
    def _swap(self, at: dis.Instruction) -> None:
        first, *middle, last = self._pop(at.argval)
        self._stack += [last, *middle, first]

    @_handles("KW_NAMES")
    def _name_keywords(self, at: dis.Instruction) -> None:
        self._keywords = self._frame.f_code.co_consts[at.arg or 0]

    @_handles("CALL", "CALL_KW")
    def _call(self, at: dis.Instruction) -> None:
        keywords, self._keywords = self._pop(1)[0] if at.opname == "CALL_KW" else self._keywords, ()
        function, *arguments = [value for value in self._pop(at.argval + 2) if value is not _NULL]
        result = follow_call(self._reads, self._frame, function, arguments, keywords)
        snapshots = self._reads.outside.snapshots
        if function is UNKNOWN_WRITER:
            self._expect_unchanged(snapshots.values())
        elif result is UNKNOWN and threading.active_count() == 1:  # or a change could be another thread's
            operands = [*arguments, *wrapped_by(function)]
            self._expect_unchanged(snapshots[id(value)] for value in operands if id(value) in snapshots)
        self._push(result)

    @_handles("RETURN_VALUE")
    def _return(self, _: dis.Instruction) -> None:
        (value,) = self._pop(1)
        caller = self._caller
        if caller and caller._awaited and caller._awaited[0] is self._frame.f_code:
            caller._stack[caller._awaited[1]] = value
        else:
            self._reads.use(value)
