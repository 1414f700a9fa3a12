"""Every example that needs no download runs as a user would run it. tests/torch has the others."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import pdlib
from tests.support import ROOT


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    assert "PerformanceWarning" not in done.stderr
    return done.stdout


def number_after(words, output):
    return float(re.search(rf"{words} ([-+.e\d]+)", output)[1])


@pytest.mark.parametrize("name", ["01_train_digits", "06_train_cnn", "07_train_lstm"])
def test_training_reaches_95_percent(name):
    assert number_after("held-out digits:", run_example(name)) >= 95


def test_memory_formats(tmp_path):
    output = run_example("02_memory_formats", tmp_path)
    assert re.findall(r"(\d+) bytes", output) == ["144", "144", "192", "180"]
    roots = [ElementTree.parse(picture).getroot().tag for picture in tmp_path.iterdir()]
    assert [root.endswith("svg") for root in roots] == [True] * 5


def test_stream_lstm():
    assert number_after("whole sequence to", run_example("03_stream_lstm")) <= 1e-5


def test_inspect_plan():
    output = run_example("08_inspect_plan")
    assert number_after("down to", output) < number_after("Fusion takes", output)
    assert number_after("differ by", output) <= 1e-4


def test_dask():
    pytest.importorskip("distributed")
    output, share = run_example("09_dask"), max(1, pdlib.get_num_threads() // 2)
    assert f"Threads in each worker: {share} {share}\n" in output
    assert "shape (1000, 32)" in output
    assert number_after("differ by", output) <= 1e-5
