"""The distinct problems of a log, each with what the log says and what pdlib finds."""

import statistics
from typing import Any

from attrs import define, field

import pdlib
from pdlib.cli import reports
from pdlib.cli.describe import Job, describe
from pdlib.cli.logs.reader import Line, Log
from pdlib.cli.logs.translation import translate
from pdlib.cli.options import Case
from pdlib.cpu.onednn.faults import is_reference


@define
class Row:
    """One problem. A line that cannot be put as a `case` has its own fields as `text`."""

    text: str
    line: Line
    origin: str
    case: Case | None = None
    notes: list[str] = field(factory=list)
    times: dict[str, list[float]] = field(factory=dict)  # by logged kernel
    error: str = ""
    report: reports.Report | None = None
    open_report: reports.Report | None = None  # with every format open, where that changes something

    @property
    def count(self) -> int:
        """How often the log has it."""
        return sum(map(len, self.times.values()))

    @property
    def total_ms(self) -> float:
        """Its logged time."""
        return sum(map(sum, self.times.values()))

    @property
    def median_ms(self) -> float:
        """The logged time of one call."""
        return statistics.median(time for times in self.times.values() for time in times)

    @property
    def reference_ms(self) -> float:
        """The part of its logged time that went to reference kernels."""
        return sum((sum(times) for kernel, times in self.times.items() if is_reference(self.line.kind, kernel)), 0.0)

    @property
    def changes_only_layout(self) -> bool:
        """Whether it is a reorder between two layouts of the same values."""
        if self.line.kind != "reorder" or self.case is None:
            return False
        options = self.case.options
        converts = ":" in options.get("dt", "") or options.keys() & {"attr-scales", "attr-zero-points", "attr-post-ops"}
        return not converts and options.get("stag") != options.get("dtag")

    def replay(self, seconds: float | None) -> None:
        """Describe the problem as logged and with open formats, and time each for `seconds` unless that is None."""
        if self.case is None:
            return
        try:
            job = describe(self.case)
            self.notes += job.notes
            self.report = reports.on(self.text, job, seconds)
        except (pdlib.Error, MemoryError) as error:
            self.error = str(error)
            return
        try:
            if opened := _with_open_formats(self.case, job.pd):
                self.open_report = reports.on(self.text, opened, seconds)
        except (pdlib.Error, MemoryError) as error:
            self.notes.append(f"it cannot run with open formats: {error}")

    def record(self) -> dict[str, Any]:
        """Its object in JSON."""
        logged = {"impl": " ".join(self.times), "count": self.count}
        record = {"problem": self.line.problem, "command": self.text if self.case else None, "origin": self.origin}
        return {
            **record,
            "kind": self.line.kind,
            "logged": logged | {"total_ms": self.total_ms, "median_ms": self.median_ms},
            **(self.report.record if self.report else {}),
            "open": self.open_report.record if self.open_report else None,
            "notes": self.notes,
            **({"error": self.error} if self.error else {}),
        }


def _with_open_formats(case: Case, pinned: pdlib.PrimitiveDesc) -> Job | None:
    """The job with every format open, if that changes the kernel or a layout. A reorder is its formats."""
    if case.driver == "reorder" or case.with_open_formats() == case:
        return None
    job = describe(case.with_open_formats())
    return None if (job.pd.impl, job.pd.inputs, job.pd.outputs) == (pinned.impl, pinned.inputs, pinned.outputs) else job


def ranked_rows(log: Log) -> list[Row]:
    """One row for each distinct problem, the one with the most logged time first."""
    rows: dict[str, Row] = {}
    for line, (origin, times) in log.executions.items():
        row = _row(line, origin)
        rows.setdefault(row.text, row).times.setdefault(line.kernel or line.kind, []).extend(times)
    return sorted(rows.values(), key=lambda row: -row.total_ms)


def _row(line: Line, origin: str) -> Row:
    try:
        case, notes = translate(line)
    except pdlib.Error as error:
        return Row(",".join([line.engine, line.kind, *line[3:]]), line, origin, error=str(error))
    return Row(case.command, line, origin, case, notes)
