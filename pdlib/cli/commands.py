"""Running a command: what it is about, and its exit status."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from attrs import asdict

import pdlib
from pdlib.cli.arguments import parse_arguments
from pdlib.cli.benchdnn import names_a_driver
from pdlib.cli.console import tell
from pdlib.cli.logs.replay import report_logs
from pdlib.cli.onnx_model import names_a_model, report_model
from pdlib.cli.problems import report_problems


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. The status is 1 if some problem failed, and 2 if none could be tried."""
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        # This loads oneDNN, so that a failure to do so is told once and not for each problem.
        pdlib.set_num_threads(pdlib.get_num_threads() if args.threads is None else args.threads)
        return _dispatch(args)
    except (pdlib.Error, MemoryError) as error:
        tell(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout again on the way out, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(args: Namespace) -> int:
    """The words after `explain` or `bench` decide what is reported on. What nothing else claims is a log."""
    if args.command == "info":
        print(json.dumps(asdict(pdlib.info()), indent=2) if args.json else pdlib.info())
        return 0
    if names_a_model(args.words):
        return report_model(args)
    if args.shape or args.precision:
        raise pdlib.ArgumentError("--shape and --precision: expected a file that ends in .onnx, got none")
    if names_a_driver(args.words):
        return report_problems(args)
    return report_logs(args)
