"""`python -m tests.reference_page` writes docs/reference.md from the public names and their docstrings."""

import importlib
import importlib.util
import inspect
from types import UnionType

from tests.support import ROOT

PAGE = ROOT / "docs/reference.md"
COMMAND = "python -m tests.reference_page"
_MODULES = (
    *("pdlib", "pdlib.post_ops", "pdlib.nn", "pdlib.nn.functional", "pdlib.nn.optim"),
    *("pdlib.nn.init", "pdlib.nn.utils", "pdlib.onnx"),
)
_MADE_BY_PDLIB = ("Plan", "Primitive", "PrimitiveDesc", "Request")  # users never call these constructors
_INTRODUCTION = f"""# Reference

Every public name, with its signature and the first paragraph of its docstring. `help(name)` shows the rest, and the
types. A class also has the members of its base class. `{COMMAND}` writes this page.
"""


def public_modules():
    modules = (importlib.import_module(name) for name in _MODULES if importlib.util.find_spec(name))
    return [module for module in modules if hasattr(module, "__all__")]


def public_names():
    """Each public object by its dotted name."""
    return {
        f"{module.__name__}.{name}": getattr(module, name) for module in public_modules() for name in module.__all__
    }


def members(cls):
    """The public methods and properties that `cls` has from pdlib, each with the class that defines it."""
    return {
        name: base
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("pdlib.")
        for name, member in vars(base).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    }


class _Default:
    """A default as a user would type it. Objects that have no such form show as an ellipsis."""

    def __init__(self, value):
        is_literal = value is None or type(value) in (bool, int, float, str, tuple, list, dict)
        self.text = repr(value) if is_literal and "<" not in repr(value) else getattr(value, "__name__", "...")

    def __repr__(self):
        return self.text


def _signature(function):
    """Names and defaults. Annotations would show internal types, and print differently in each version of Python."""
    parameters = [
        at.replace(annotation=at.empty, default=at.empty if at.default is at.empty else _Default(at.default))
        for at in inspect.signature(function).parameters.values()
        if at.name != "self" and not at.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def _summary(item):
    if isinstance(item, UnionType):
        return "Any of " + ", ".join(f"`{choice.__name__}`" for choice in item.__args__) + "."
    return " ".join((inspect.getdoc(item) or "").partition("\n\n")[0].split())


def _line(name, item):
    is_called = callable(item) and name not in _MADE_BY_PDLIB
    is_error = inspect.isclass(item) and issubclass(item, BaseException)
    summary = _summary(item) if callable(item) or isinstance(item, UnionType | property) else repr(item)
    return f"`{name}{_signature(item) if is_called and not is_error else ''}`: {summary}"


def _class_lines(name, cls, classes, shown):
    """`shown` has, for each member that is on the page already, the name of the class under which it stands."""
    bases = [base for base in cls.__mro__[1:] if base in classes or base.__module__ == "builtins"]
    yield f"- {_line(name, cls)}" + ("" if bases[0] is object else f" Base: `{bases[0].__name__}`.")
    elsewhere = {}
    for member, owner in sorted(members(cls).items()):
        is_override = any(hasattr(base, member) for base in bases)
        if is_override and (any(issubclass(base, owner) for base in bases) or not getattr(cls, member).__doc__):
            continue
        if (first := shown.setdefault((owner, member), name)) == name:
            yield f"  - {_line(member, getattr(cls, member))}"
        else:
            elsewhere.setdefault(first, []).append(f"`{member}`")
    yield from (f"  - As in `{first}`: {', '.join(names)}." for first, names in elsewhere.items())


def page():
    """The text of the page."""
    classes, lines, shown = set(filter(inspect.isclass, public_names().values())), [_INTRODUCTION], {}
    for module in public_modules():
        lines += [f"## {module.__name__}\n", f"{_summary(module)}\n"]
        for name in sorted(module.__all__):
            item = getattr(module, name)
            if inspect.isclass(item):
                lines += _class_lines(name, item, classes, shown)
            elif not inspect.ismodule(item):
                lines.append(f"- {_line(name, item)}")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
