"""Tells the user's code from that of libraries, which is trusted to depend only on its arguments."""

import functools
import linecache
import os
import sys
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeGuard

_PACKAGES = {"pdlib", "numpy", "attr", "attrs", "cffi", "_cffi_backend", "llvmlite", "ml_dtypes"}
_PACKAGES |= {"platformdirs", "tqdm"}
_REPORTERS = {"logging", "warnings", "_warnings", "_py_warnings", "traceback", "pprint", "pdb", "bdb"}
_REPORTERS |= {"IPython", "ipykernel", "loguru", "rich", "structlog", "tqdm"}
_IMPORTERS = {"importlib", "_frozen_importlib", "_frozen_importlib_external"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def package_of(module: object) -> str:
    """The first part of a module's name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether the module of this name belongs to pdlib, to a package that it needs, or to the standard library."""
    package = package_of(module)
    if package in sys.stdlib_module_names:  # a user's file may have such a name too
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or not path.endswith(".py") or path.startswith(_STANDARD_LIBRARY)
    return package in _PACKAGES or package.startswith("namedtuple_")


def is_quiet(module: object) -> bool:
    """Whether the module only reports or imports, so that nothing it runs bears on a result."""
    return package_of(module) in _REPORTERS or package_of(module) in _IMPORTERS


def home_of(code: CodeType, scope: dict[str, Any]) -> str | None:
    """The name of the module that code with these globals belongs to."""
    return "attrs" if code.co_filename.startswith("<attrs generated getattr") else scope.get("__name__")


def is_user_class(cls: type) -> bool:
    """Whether the user defined the class."""
    return not is_library(str(cls.__module__))


def is_user_function(value: object) -> TypeGuard[FunctionType]:
    """Whether calling `value` starts a frame of the user's code."""
    return type(value) is FunctionType and not is_library(home_of(value.__code__, value.__globals__))


def is_import(name: str, value: Any) -> bool:
    """Whether a global is a library's module, or one of its functions or classes under its own name."""
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    if not callable(value) or (not isinstance(value, type) and is_user_class(type(value))):
        return False
    module = getattr(value, "__module__", None) or type(value).__module__
    return getattr(value, "__name__", None) == name and is_library(module)


def is_user_frame(frame: FrameType) -> bool:
    """Whether the frame runs the user's code."""
    return not is_library(home_of(frame.f_code, frame.f_globals))


def user_line() -> str:
    """`file:line: source` of the innermost frame outside pdlib, NumPy and the standard library, or ""."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_user_frame(frame):
        frame = frame.f_back
    return "" if frame is None else quote(frame, frame.f_lineno)


def quote(frame: FrameType, line: int) -> str:
    """`file:line: source` for a line of the frame's code."""
    file = frame.f_code.co_filename
    return f"{file}:{line}: {linecache.getline(file, line or 0, frame.f_globals).strip()}"
