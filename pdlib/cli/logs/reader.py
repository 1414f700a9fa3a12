"""Finding oneDNN's lines among other output, and gathering those that are alike."""

import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attrs import define, field

from pdlib.cli.drivers import DRIVERS
from pdlib.errors import ArgumentError

_MARKER = "onednn_verbose,"
# The format's version came with 3.6 and the component with 3.3. Numbers follow the locale of the program.
_EXECUTION = re.compile(r"(?:v[0-9]+,)?(?:[0-9]+[.,][0-9]+,)?(?:(?P<component>[a-z]+),)?exec(?::external)?,")
_FIELDS = re.compile(
    r"(?P<fields>(?:[^,]*,){8})(?P<further>(?:[a-z][^,]*,)*)(?P<ms>[0-9]{1,15}(?:[.,][0-9]+)?(?:e[-+]?[0-9]{1,2})?)"
    r"(?![\w.]|,[0-9])"
)
_HEADER = {
    "version": re.compile(r"info,oneDNN v([0-9.]+)"),
    "isa": re.compile(r"info,cpu,isa:([-\w./]+(?:,?\s[-\w./]+)*)", re.ASCII),
    "threads": re.compile(r"info,cpu,runtime:\w+,nthr:([0-9]{1,9})"),
}


class Line(NamedTuple):
    """The fields of one execution, its time aside."""

    engine: str
    kind: str
    kernel: str
    prop_kind: str
    tensors: str
    attributes: str
    auxiliary: str
    problem: str


class Executions(NamedTuple):
    """Where a line first came, and its time in milliseconds each time that it did."""

    origin: str
    times: list[float]


@define
class Log:
    """What one or more logs hold."""

    executions: dict[Line, Executions] = field(factory=dict)
    header: dict[str, str] = field(factory=dict)
    unreadable: list[str] = field(factory=list)  # the places of executions that are cut short or garbled
    other_executions: int = 0  # of graph partitions and microkernels, which are not primitives

    def read(self, lines: Iterable[str], name: str) -> None:
        """Add the text `lines`, which messages call `name`."""
        for number, line in enumerate(lines, 1):
            # Other output may come first on a line, and a paste may have lost its line breaks.
            for record in line.split(_MARKER)[1:]:
                self._add(record, f"{name}:{number}")

    def _add(self, record: str, origin: str) -> None:
        if not (start := _EXECUTION.match(record)):
            text = " ".join(record.split())
            self.header |= {key: found[1] for key, pattern in _HEADER.items() if (found := pattern.search(text))}
        elif start["component"] not in (None, "primitive"):
            self.other_executions += 1
        elif found := _FIELDS.match(record, start.end()):
            line = Line(*(found["fields"] + found["further"])[:-1].split(",", 7))
            self.executions.setdefault(line, Executions(origin, [])).times.append(float(found["ms"].replace(",", ".")))
        else:
            self.unreadable.append(origin)


def read_logs(words: Sequence[str]) -> Log:
    """The logs that `words` stand for: files, `-` or nothing for standard input, or pasted text."""
    log = Log()
    if any(_MARKER in word for word in words) and not all(map(os.path.exists, words)):
        log.read(" ".join(words).splitlines(), "argument")  # without quotes, the shell has split it at its spaces
    elif not words and sys.stdin.isatty():
        raise ArgumentError("expected a log, or a driver and its problems; see pdlib explain --help")
    else:
        for word in words or ["-"]:
            _read_file(log, word)
    return log


def _read_file(log: Log, name: str) -> None:
    before, shown = _size(log), "stdin" if name == "-" else name
    try:
        # Only oneDNN's own lines count, and they are ASCII.
        with io.TextIOWrapper(sys.stdin.buffer if name == "-" else open(name, "rb"), "utf-8", "replace") as lines:
            log.read(lines, shown)
    except (OSError, ValueError) as error:
        drivers = " ".join(DRIVERS)
        raise ArgumentError(f"{name}: expected a driver, a log or a line of one: {error}. Drivers: {drivers}") from None
    if _size(log) == before:
        raise ArgumentError(
            f"{shown}: expected UTF-8 text with the executions that ONEDNN_VERBOSE=1 prints, "
            "got none. A file of problems needs its driver first."
        )


def _size(log: Log) -> int:
    return sum(len(times) for _, times in log.executions.values()) + len(log.unreadable) + log.other_executions
