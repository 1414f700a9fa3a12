"""Compiled kernels on disk."""

import os

import pytest

from pdlib.cpu.codegen import store
from tests.support import run_python

MODEL = """
    import numpy as np
    from pdlib import nn
    from pdlib.cpu.codegen import compiler

    compilations, compile_afresh = [], compiler._object
    compiler._object = lambda text: compilations.append(text) or compile_afresh(text)
    nn.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 5), nn.GroupNorm(4, 32), nn.MaxPool2d(2), nn.Flatten(2), nn.Softmax(-1))
    y = model(np.random.default_rng(0).standard_normal((8, 3, 64, 64), np.float32))
    print(len(compilations), float(np.square(y).sum()))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PDLIB_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_a_second_process_compiles_nothing_and_gives_the_same(folder):
    (first_count, first), (second_count, second) = (run_python(MODEL).split() for _ in range(2))
    assert int(first_count) == len(os.listdir(folder)) > 0
    assert (second_count, second) == ("0", first)


def test_each_source_has_its_own_code(folder):
    assert [store.stored(source, source.encode) for source in "ab"] == [b"a", b"b"]
    assert [store.stored(source, bytes) for source in "ab"] == [b"a", b"b"]


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-1], lambda content: content[::-1]])
def test_a_damaged_file_is_replaced(folder, damage):
    store.stored("source", lambda: b"first")
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert store.stored("source", lambda: b"second") == b"second"
    assert store.stored("source", lambda: b"third") == b"second"


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    store.stored("source", lambda: b"first")
    folder.chmod(0o777)
    assert store.stored("source", lambda: b"second") == b"second"


@pytest.mark.parametrize("place", ["", "file/kernels"])
def test_without_a_store_every_kernel_is_compiled(tmp_path, monkeypatch, place):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PDLIB_CACHE", place)
    assert [store.stored("source", code.encode) for code in "ab"] == [b"a", b"b"]
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("place", [None, "~/kernels", "kernels"])
def test_a_user_without_a_home_has_only_the_store_that_is_named(tmp_path, monkeypatch, place):
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_CACHE_HOME", "PDLIB_CACHE"):
        monkeypatch.delenv(variable, raising=False)
    if place:
        monkeypatch.setenv("PDLIB_CACHE", place)
    assert store.stored("source", lambda: b"code") == b"code"
    assert os.listdir(tmp_path) == ["kernels"] * (place == "kernels")


def test_the_oldest_kernels_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_FILES", 4)
    folder.mkdir(0o700)
    (folder / "notes.txt").touch()
    for source in "abcde":
        store.stored(source, source.encode)
        for file in folder.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
    assert len(os.listdir(folder)) == 4
    assert (folder / "notes.txt").exists()
    assert [store.stored(source, bytes) for source in "edcb"] == [b"e", b"d", b"c", b""]
