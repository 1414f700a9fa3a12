import json
from typing import NamedTuple

import pytest

from pdlib.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. The first argument is split at spaces, and the others are not."""

    def run(words, *more):
        return Outcome(main([*words.split(), *map(str, more)]), *capsys.readouterr())

    return run
