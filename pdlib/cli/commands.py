"""Running a command: its output, its messages and its exit status."""

import json
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from attrs import asdict
from tqdm import tqdm

import pdlib
from pdlib.cli import reports
from pdlib.cli.arguments import build_parser
from pdlib.cli.describe import Options, describe
from pdlib.cli.notation import Problem, parse
from pdlib.cli.source import Reader


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. The status is 1 if some problem failed, and 2 if none could be tried."""
    args = build_parser().parse_args(argv)
    try:
        # This loads oneDNN, so that a failure to do so is told once and not for each problem.
        pdlib.set_num_threads(pdlib.get_num_threads() if args.threads is None else args.threads)
        if args.command != "info":
            return _report_all(_read_problems(args), args)
        print(json.dumps(asdict(pdlib.info()), indent=2) if args.json else pdlib.info())
    except pdlib.Error as error:
        _tell(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout again on the way out, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _read_problems(args: Namespace) -> list[Problem]:
    reader = Reader()
    problems = [parse(args.driver, word) for argument in args.problems for word in reader.read(argument)]
    if not problems:
        raise pdlib.ArgumentError(f"{' '.join(args.problems)}: expected at least one problem, got none")
    if reader.skipped_options:
        _tell(f"reading only the problems from files, not their options: {' '.join(sorted(reader.skipped_options))}")
    return problems if args.mb is None else [problem.with_batch(args.mb) for problem in problems]


def _report_all(problems: list[Problem], args: Namespace) -> int:
    records, is_bench = [], args.command == "bench"
    if is_bench and not args.json:
        print(reports.BENCH_HEADER)
    for problem in tqdm(problems, unit="problem", leave=False, disable=None, delay=0 if is_bench else 1):
        record = {"problem": problem.word.text, "name": problem.name}
        try:
            report = _report(problem, args)
        except (pdlib.Error, MemoryError) as error:
            _tell(problem.word.error(str(error)))
            records.append(record | {"error": str(error)})
        else:
            records.append(record | report.record)
            if not args.json:
                tqdm.write(report.text)
    if args.json:
        print(json.dumps(records, indent=2))
    return int(any("error" in record for record in records))


def _report(problem: Problem, args: Namespace) -> reports.Report:
    options = Options(args.prop_kind, dict(args.dtype), dict(args.tag), args.algorithm, args.direction, args.bias)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pdlib.PerformanceWarning)
        pd = describe(problem, options)
    for warning in caught:
        _tell(problem.word.error(str(warning.message)))
    return reports.bench(problem, pd, args.seconds) if args.command == "bench" else reports.explain(problem, pd)


def _tell(message: object) -> None:
    tqdm.write(f"pdlib: {message}", file=sys.stderr)
