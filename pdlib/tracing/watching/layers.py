"""Guards what pdlib's own layers read. Their frames are not followed, so the names in their code stand in."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType

from pdlib.tracing.watching.observed import is_observed
from pdlib.tracing.watching.outside import Outside
from pdlib.tracing.watching.snapshots import instance_dict


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


@functools.cache
def _names(method: CodeType) -> tuple[set[str], set[str]]:
    """The attributes that a method reads from `self`, and those it reads from anything. Private ones are left out."""
    own: set[str] = set()
    every: set[str] = set()
    for code in _with_inner(method):
        every.update(code.co_names)
        instructions = (at for at in dis.get_instructions(code) if at.opname != "EXTENDED_ARG")
        for before, at in itertools.pairwise(instructions):
            loaded = before.argval[-1:] if isinstance(before.argval, tuple) else (before.argval,)
            if at.opname in ("LOAD_ATTR", "LOAD_METHOD") and loaded == method.co_varnames[:1]:
                own.add(at.argval)
        if "getattr" in code.co_names:
            groups = (constant if isinstance(constant, tuple) else (constant,) for constant in code.co_consts)
            own.update(name for group in groups for name in group if isinstance(name, str))
    return {name for name in own if not name.startswith("_")}, {name for name in every if not name.startswith("_")}


def guard_layer(outside: Outside, layer: object, method: CodeType) -> None:
    """Guard the attributes that `method` names, in its object and in the children that it names."""
    own, every = _names(method)
    pending, seen = [(layer, own)], set()
    while pending:
        layer, names = pending.pop()
        if id(layer) not in seen and is_observed(layer) and outside.has(layer):
            seen.add(id(layer))
            fields = instance_dict(layer)
            children = {name for name in names if is_observed(fields.get(name))}
            pending += [(fields.get(name), every) for name in children]
            outside.escape_attributes(layer, names - children)
