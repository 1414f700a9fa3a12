"""`explain` and `bench` on the problems of a driver."""

import json
from argparse import Namespace
from typing import Any

import pdlib
from pdlib.cli import reports
from pdlib.cli.arguments import problem_options
from pdlib.cli.benchdnn import Script
from pdlib.cli.console import show, tell, with_progress
from pdlib.cli.describe import describe
from pdlib.cli.options import Case


def report_problems(args: Namespace) -> int:
    """Report on each problem under each of its sets of options. The status is 1 if any was refused."""
    script = Script(args.words, problem_options(args))
    if script.without_effect:
        tell(f"these options steer only benchdnn, and have no effect: {' '.join(sorted(script.without_effect))}")
    if args.command == "bench" and not args.json:
        show(reports.BENCH_HEADER)
    records, status = [], 0
    for case, name in with_progress(script.cases(), script.count):
        record = {"problem": case.word.text, "name": name, "driver": case.driver, "options": case.options}
        facts = _report(case, args)
        if "error" in facts:
            status = 1
        if args.json:
            records.append(record | facts)
    if args.json:
        print(json.dumps(records, indent=2))
    return status


def _report(case: Case, args: Namespace) -> dict[str, Any]:
    try:
        job = describe(case)
        for note in (*job.notes, *job.advice):
            tell(case.message(note))
        report = reports.on(case.title, job, args.seconds)
    except (pdlib.Error, MemoryError) as error:
        tell(case.message(str(error)))
        return {"error": str(error)}
    if not args.json:
        show(report.text)
    return report.record
