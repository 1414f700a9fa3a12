"""Finding and loading libdnnl."""

import sys
from pathlib import Path

import pytest

import pdlib
from pdlib.cffi_build import library as loader
from tests.runtime.support import build, needs_compiler
from tests.support import run_python


def load_failure():
    with pytest.raises(pdlib.LibraryError) as failure:
        loader.library.__wrapped__()
    return str(failure.value)


def test_import_loads_nothing_and_first_use_reports_the_failure():
    code = """
        import pdlib
        print(pdlib.MemoryDesc((2, 3), "f32", "ba").element_strides)
        try:
            pdlib.info()
        except pdlib.LibraryError as error:
            print(error)
    """
    printed = run_python(code, PDLIB_DNNL="/missing/libdnnl.so.3")
    assert printed.startswith("(1, 2)\n")
    assert "  /missing/libdnnl.so.3: " in printed
    assert "pip install onednn-cpu-gomp" in printed


def test_the_named_library_is_used(monkeypatch, tmp_path):
    if not Path(pdlib.info().library).is_absolute():
        pytest.skip("the system's loader found the library, so its path is unknown")
    (tmp_path / "mine.so").symlink_to(pdlib.info().library)
    monkeypatch.setenv("PDLIB_DNNL", str(tmp_path / "mine.so"))
    assert loader.library.__wrapped__().path == str(tmp_path / "mine.so")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_library_is_never_unloaded():
    code = """
        import gc, os
        from pdlib.cffi_build.library import library
        name = os.path.basename(os.path.realpath(library.__wrapped__().path))
        gc.collect()
        print(name in open("/proc/self/maps").read())
    """
    assert run_python(code).strip() == "True"


def test_each_path_is_listed_once(monkeypatch):
    monkeypatch.setattr(loader, "_candidates", lambda: ["/missing/one.so", "/missing/a/../one.so", "/missing/two.so"])
    assert [line.split(":")[0].split("/")[-1] for line in load_failure().splitlines()[1:-1]] == ["one.so", "two.so"]


@needs_compiler
@pytest.mark.parametrize(
    ("version", "runtime", "message"),
    [
        ("2, 6, 3", 2, "this is oneDNN 2.6, and pdlib needs 3.2 or a later 3.x"),
        ("3, 0, 1", 2, "this is oneDNN 3.0"),
        ("3, 1, 1", 2, "this is oneDNN 3.1"),
        ("4, 2, 0", 2, "this is oneDNN 4.2"),
        ("3, 13, 0", 8, "built with the threadpool runtime"),
        ("3, 13, 0", 0, "built with no CPU engine"),
    ],
)
def test_unsupported_builds_are_refused_by_name(monkeypatch, tmp_path, version, runtime, message):
    source = f"""
        static struct {{ int number[3]; char *hash; unsigned cpu, gpu; }} version = {{{{{version}}}, 0, {runtime}}};
        void *dnnl_version(void) {{ return &version; }}
    """
    monkeypatch.setenv("PDLIB_DNNL", build(tmp_path / "libdnnl.so", source))
    assert message in load_failure()


def test_a_target_folder_gets_its_own_advice_which_then_works(monkeypatch, tmp_path):
    if not Path(real := pdlib.info().library).is_absolute():
        pytest.skip("the system's loader found the library, so its path is unknown")
    (record := tmp_path / "onednn_cpu_gomp-2023.2.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: onednn-cpu-gomp\nVersion: 2023.2.0\n")
    (record / "RECORD").write_text("../../lib/only_here.so,,\n")
    monkeypatch.delenv("PDLIB_DNNL", raising=False)
    monkeypatch.setattr(loader, "_FILE_NAME", "only_here.so")
    monkeypatch.syspath_prepend(tmp_path)
    assert f"pip install --prefix {tmp_path} --no-deps" in load_failure()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/only_here.so").symlink_to(real)
    assert loader.library.__wrapped__().path == str(tmp_path / "lib/only_here.so")


@needs_compiler
def test_another_library_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PDLIB_DNNL", build(tmp_path / "other.so", "int other;"))
    assert "dnnl_version" in load_failure()


@pytest.mark.parametrize(
    ("symptom", "cure"),
    [
        ("libgomp.so.1: cannot open shared object file", "apt install libgomp1"),
        ("libstdc++.so.6: version `CXXABI_1.3.15' not found", "newer libstdc++"),
        ("libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "newer libstdc++"),
    ],
)
def test_known_failures_come_with_their_cure(monkeypatch, symptom, cure):
    def fail(path):
        raise OSError(symptom)

    monkeypatch.setattr(loader, "_open", fail)
    assert cure in load_failure().split("Cure: ")[1]


def test_info():
    info = pdlib.info()
    assert info.version.startswith("3.")
    assert "f32" in info.dtypes
    labels = [line.split()[0] for line in str(info).splitlines()]
    assert labels == ["library", "version", "isa", "threads", "dtypes", "blas", "openmp"]
