"""Every public name can be imported, has a docstring and is on the reference page."""

import inspect
import pickle
import re
from types import UnionType

import pytest

import pdlib
from tests.reference_page import COMMAND, PAGE, members, page, public_names

PUBLIC = public_names()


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


def test_the_reference_page_is_up_to_date():
    is_current = PAGE.read_text(encoding="utf-8") == page()
    assert is_current, f"docs/reference.md is out of date: run `{COMMAND}`"


def test_the_reference_page_has_every_name_and_nothing_internal():
    text = page()
    listed = {*re.findall(r"^- `(\w+)", text, re.MULTILINE), *re.findall(r"^## .*?(\w+)$", text, re.MULTILINE)}
    assert not {name.rpartition(".")[2] for name in PUBLIC} - listed
    assert not re.findall(r"pdlib\.(?:cpu|desc|graph|plan|tracing)\.\w+|<class| at 0x|typing\.", text)
