"""Where the time of a log went, as a record for JSON and as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from pdlib.cli.logs.rows import Row
from pdlib.cli.reports import Report


def summarize(rows: Sequence[Row], is_timed: bool) -> Report:
    """The ranking of `rows` and their totals."""
    replayed = [(row, row.report) for row in rows if row.report]
    opened = [(row, report, row.open_report) for row, report in replayed if row.open_report]
    record: dict[str, Any] = {
        "problems": len(rows),
        "calls": sum(row.count for row in rows),
        "refused": sum(bool(row.error) for row in rows),
        "logged_ms": sum(row.total_ms for row in rows),
        "replayed_ms": sum(row.total_ms for row, _ in replayed),
        "reorder_ms": sum(row.total_ms for row in rows if row.line.kind == "reorder"),
        "layout_reorder_ms": sum(row.total_ms for row in rows if row.changes_only_layout),
        "reference_ms": sum(row.reference_ms for row in rows),
        "open_problems": len(opened),
        "open_logged_ms": sum(row.total_ms for row, *_ in opened),
    }
    if is_timed:
        record["pdlib_ms"] = sum(row.count * _ms(report) for row, report in replayed)
        record["open_saves_ms"] = sum(row.count * max(_ms(pinned) - _ms(free), 0) for row, pinned, free in opened)
    return Report(record, "\n".join([*_ranking(rows, record["logged_ms"], is_timed), "", *_totals(record)]))


def _ms(report: Report) -> float:
    return float(report.record["median_ms"])


def _share(part: float, whole: float) -> str:
    return f"{part / (whole or 1):.1%}"


def _ranking(rows: Sequence[Row], logged_ms: float, is_timed: bool) -> Iterator[str]:
    times = ["share", "total ms", "calls", "logged ms", *(["pdlib ms", "open ms"] if is_timed else [])]
    table = [[*times, "logged kernel", "pdlib's kernel", "with open formats", "problem"]]
    for row in rows:
        reports = (row.report, row.open_report)
        cells = [_share(row.total_ms, logged_ms), f"{row.total_ms:.3f}", str(row.count), f"{row.median_ms:.4f}"]
        cells += [f"{_ms(report):.4f}" if report else "-" for report in reports if is_timed]
        cells += [" ".join(row.times), row.report.record["impl"] if row.report else "refused"]
        table.append([*cells, row.open_report.record["impl"] if row.open_report else "-", row.text])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        aligned = (
            cell.rjust(widths[at]) if at < len(times) else cell.ljust(widths[at]) for at, cell in enumerate(cells)
        )
        yield "  ".join(aligned).rstrip()


def _totals(record: dict[str, Any]) -> Iterator[str]:
    def part(key: str) -> str:
        return f"{record[key]:.3f} ms ({_share(record[key], record['logged_ms'])})"

    yield f"logged             {record['logged_ms']:.3f} ms; problems: {record['problems']}, calls: {record['calls']}"
    yield f"reorders           {part('reorder_ms')}, of which {part('layout_reorder_ms')} only change a layout"
    yield f"reference kernels  {part('reference_ms')}"
    replayed = f"replayed           {part('replayed_ms')}"
    replayed += f", which take pdlib {record['pdlib_ms']:.3f} ms" if "pdlib_ms" in record else ""
    yield f"{replayed}; problems refused: {record['refused']}"
    if "pdlib_ms" in record:
        saved = record["open_saves_ms"]
        effect = f"save {saved:.3f} ms ({_share(saved, record['pdlib_ms'])}) of pdlib's time"
    else:
        effect = f"change the kernel or the layouts of {part('open_logged_ms')}"
    yield f"open formats       {effect}, and save up to {part('layout_reorder_ms')} of logged reorders"
