"""Every public name can be imported, and has a docstring."""

import importlib
import inspect
import pickle
from types import UnionType

import pytest

import pdlib

MODULES = ["pdlib", "pdlib.post_ops", "pdlib.nn", "pdlib.nn.functional", "pdlib.nn.optim"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}


def members(cls):
    """The public methods and properties that `cls` has from pdlib."""
    return {
        name
        for base in cls.__mro__
        if base.__module__.startswith("pdlib.")
        for name, member in vars(base).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    }


def test_public_names_have_docstrings():
    assert not [name for name, item in PUBLIC.items() if not isinstance(item, UnionType) and not item.__doc__]


def test_public_methods_and_properties_have_docstrings():
    classes = {name: item for name, item in PUBLIC.items() if inspect.isclass(item)}
    found = {f"{name}.{member}": getattr(cls, member) for name, cls in classes.items() for member in members(cls)}
    assert "pdlib.Plan.explain" in found and "pdlib.RnnFwdPD.md" in found
    assert not [name for name, member in found.items() if not inspect.getdoc(member)]


@pytest.mark.parametrize("name", pdlib.nn.functional.__all__)
def test_functions_go_by_their_public_names(name):
    function = getattr(pdlib.nn.functional, name)
    assert function.__name__ == name and "rank" not in inspect.signature(function).parameters
    assert pickle.loads(pickle.dumps(function)) is function
