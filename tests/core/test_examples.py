import re
import runpy

import pytest

from tests.support import ROOT


def main_of(example):
    return runpy.run_path(str(ROOT / "examples" / example))["main"]


def test_digit_classifier_shows_its_formats_and_learns(capsys):
    pytest.importorskip("sklearn")
    main_of("01_train_digits.py")()
    printed = capsys.readouterr().out
    assert re.findall(r"inner_product, (\w+):", printed) == ["forward_training", "backward_data", "backward_weights"]
    assert float(re.search(r"held-out digits: ([\d.]+)%", printed)[1]) >= 95


def test_pictures_in_the_docs_are_current(tmp_path):
    main_of("02_memory_formats.py")(tmp_path)
    drawn = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert len(drawn) == 5
    assert drawn == {name: (ROOT / "docs/formats" / name).read_text() for name in drawn}
