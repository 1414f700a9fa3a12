"""ABI mode trusts `declarations.h` blindly, so a C compiler compares it with the loaded library's own headers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import pdlib
from pdlib.cffi_build.library import ffi, library
from tests.support import header_directory

TEXT = (Path(pdlib.__file__).parent / "cffi_build/declarations.h").read_text(encoding="utf-8")
for since in re.finditer(r"/\* Since (\d+)\.(\d+) \*/", TEXT):
    if library().version < (int(since[1]), int(since[2])):
        TEXT = TEXT[: since.start()]
TEXT = re.sub(r"/\*.*?\*/", "", TEXT, flags=re.DOTALL)
CONSTANTS = re.findall(r"(\w+) = (\w+)", TEXT) + re.findall(r"#define (\w+) (\w+)", TEXT)
FUNCTIONS = re.findall(r"^([\w ]+[ *])(\w+)(\([^;]*\));", TEXT, re.MULTILINE)


def compiler_errors(lines):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    headers = ["stddef.h", "oneapi/dnnl/dnnl.h", "oneapi/dnnl/dnnl_debug.h"]
    source = "\n".join([*(f"#include <{header}>" for header in headers), *lines])
    command = ["cc", "-fsyntax-only", "-xc", "-", f"-I{header_directory()}"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def assertions(conditions):
    return [f'_Static_assert({condition}, "{condition}");' for condition in conditions]


def test_constants():
    assert len(CONSTANTS) > 150
    assert not compiler_errors(assertions(f"{name} == {value}" for name, value in CONSTANTS))


def test_the_comparison_notices_a_difference():
    assert compiler_errors(assertions(["dnnl_f32 == 4"]))
    assert compiler_errors(["int dnnl_memory_desc_equal(int, int);"])


def test_functions():
    # C refuses a second declaration of a function or a type that differs from the first.
    typedefs = re.findall(r"^typedef [^{;]*;", TEXT, re.MULTILINE)
    assert len(FUNCTIONS) == TEXT.count("(")
    assert not compiler_errors([*typedefs, *("".join(parts) + ";" for parts in FUNCTIONS)])


def test_sizes_and_offsets():
    types = re.findall(r"\} (\w+);", TEXT)
    conditions = [f"sizeof({name}) == {ffi.sizeof(name)}" for name in types]
    for name in types:
        if ffi.typeof(name).kind == "struct":
            conditions += [f"offsetof({name}, {field}) == {at.offset}" for field, at in ffi.typeof(name).fields]
    assert not compiler_errors(assertions(conditions))


def test_the_generated_module_is_current_and_the_library_has_each_function():
    c, _, version, _ = library()
    assert {name: getattr(c, name) for name, _ in CONSTANTS} == {name: int(value, 0) for name, value in CONSTANTS}
    for _, name, _ in FUNCTIONS:
        is_optional = "group_norm" in name and version < (3, 3)
        assert is_optional or callable(getattr(c, name))
