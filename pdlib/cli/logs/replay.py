"""`explain` and `bench` on logs."""

import json
from argparse import Namespace

import pdlib
from pdlib.cli.arguments import problem_options
from pdlib.cli.console import one_line, show, tell, with_progress
from pdlib.cli.logs.reader import Log, read_logs
from pdlib.cli.logs.rows import Row, ranked_rows
from pdlib.cli.logs.summary import summarize


def report_logs(args: Namespace) -> int:
    """Replay each distinct problem once. The status is 1 if one was refused, or a line could not be read."""
    options = [
        *(f"--{name}" for name in problem_options(args)),
        *(word for word in args.words if word.startswith("--")),
    ]
    if options:
        raise pdlib.ArgumentError(f"{options[0]}: expected a driver with it, as a log fixes its problems")
    log, is_timed = read_logs(args.words), args.command == "bench"
    _tell_what_is_left_out(log)
    if not (rows := ranked_rows(log)):
        raise pdlib.ArgumentError("expected the execution of at least one primitive, got none")
    for row in with_progress(rows, len(rows)):
        row.replay(args.seconds)
        for message in filter(None, [*row.notes, row.error]):
            tell(one_line(f"{row.origin}: {row.text}", message))
        if row.report and not is_timed and not args.json:
            show(row.report.text + _logged(row))
    summary, info = summarize(rows, is_timed), pdlib.info()
    here = {"version": info.version, "isa": info.isa, "threads": info.threads}
    logged = {key: int(value) if key == "threads" else value for key, value in log.header.items()}
    if args.json:
        left_out = {"unreadable": log.unreadable, "other_executions": log.other_executions}
        problems = [row.record() for row in rows]
        record = {"log": logged | left_out, "here": here, "problems": problems, "summary": summary.record}
        print(json.dumps(record, indent=2))
    else:
        for place, facts in (("log", logged), ("here", here)):
            show(f"{place:<4}  {'; '.join(f'{key} {facts[key]}' for key in here if key in facts) or 'no header'}")
        show(f"\n{summary.text}")
    return int(bool(log.unreadable or summary.record["refused"]))


def _tell_what_is_left_out(log: Log) -> None:
    for origin in log.unreadable:
        tell(f"{origin}: expected an execution with eight fields and a time, got one that is cut short or garbled")
    if log.other_executions:
        tell(f"leaving out the executions of graph partitions and microkernels: {log.other_executions}")


def _logged(row: Row) -> str:
    return f"logged: {' '.join(row.times)}; calls: {row.count}, median {row.median_ms:.4f} ms\n"
